"""Parse GraphML and GEXF, in any version of their namespaces.

networkx's parsers drop default values and nested graphs, and reject mixed edge directions. Expat, which ElementTree
uses, limits the expansion of entities, and loads no external ones.
"""

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..errors import InputError
from .graph_records import Attributes, EdgeRecord, GraphRecords

_INTEGER_TYPES = ("int", "integer", "long", "short", "byte")
_FLOAT_TYPES = ("float", "double")
_BOOLEAN_BY_TEXT = {"true": True, "1": True, "false": False, "0": False}


class _AttributeDeclaration(NamedTuple):
    """The name and the type of an attribute, and the text of its default value if it has one."""

    name: str
    type_name: str
    default: str | None


def _parse_xml(source_name: str, file: IO[bytes], root_tag: str) -> Element:
    """Parse a document whose root is ``root_tag``, and remove the namespace from each tag."""
    root = ElementTree.parse(file).getroot()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != root_tag or root.find("graph") is None:
        raise InputError(f"{source_name} has no <graph> in a <{root_tag}> element; give it the suffix of its format")
    return root


def _get_required(source_name: str, element: Element, name: str) -> str:
    """Return the value of an XML attribute that the format requires."""
    value = element.get(name)
    if value is None:
        raise InputError(f"a <{element.tag}> in {source_name} has no '{name}'; export the file again")
    return value


def _parse_value(text: str | None, type_name: str) -> Any:
    """Convert the text of a value to its declared type. An invalid value stays text, like one in a CSV file."""
    text = (text or "").strip()
    if not text:
        return None
    if type_name.startswith("list"):
        return [item.strip() for item in re.split(r"[|,;]", text.strip("[]")) if item.strip()]
    try:
        if type_name in _INTEGER_TYPES:
            return int(text)
        if type_name in _FLOAT_TYPES:
            return float(text)
    except ValueError:
        return text
    return _BOOLEAN_BY_TEXT.get(text.lower(), text) if type_name == "boolean" else text


class _AttributeSchema:
    """The attributes that a file declares for its nodes or for its edges, by key."""

    def __init__(self, declarations: dict[str, _AttributeDeclaration]) -> None:
        self._declarations = declarations
        self._defaults = {
            name: _parse_value(default, type_name)
            for name, type_name, default in declarations.values()
            if default is not None
        }

    def parse_values(self, text_by_key: dict[str, str | None]) -> Attributes:
        """Convert the values of one node or edge, and add the defaults of the attributes that it lacks."""
        attributes = dict(self._defaults)
        for key, text in text_by_key.items():
            name, type_name, _ = self._declarations.get(key) or (key, "string", None)
            attributes[name] = _parse_value(text, type_name)
        return attributes


def _read_graphml_schema(root: Element, domain: str) -> _AttributeSchema:
    """Read the ``<key>`` elements that apply to ``domain``, which is ``"node"`` or ``"edge"``."""
    declarations = {}
    for key in root.iterfind("key"):
        if key.get("for", "all") in (domain, "all"):
            key_id = key.get("id", "")
            name = key.get("attr.name", key_id)
            declarations[key_id] = _AttributeDeclaration(name, key.get("attr.type", "string"), key.findtext("default"))
    return _AttributeSchema(declarations)


def _read_graphml_attributes(element: Element, schema: _AttributeSchema) -> Attributes:
    """Read the ``<data>`` of a node or an edge. Of yEd's drawing instructions, only the label is read."""
    data_elements = element.findall("data")
    attributes = schema.parse_values({data.get("key", ""): data.text for data in data_elements if len(data) == 0})
    for data in data_elements:
        label = data.findtext(f".//{element.tag.title()}Label") if len(data) else None
        if label is not None:
            attributes.setdefault("label", label)
    return attributes


def _iter_graphml_edges(root: Element) -> Iterator[tuple[Element, bool]]:
    """Yield each edge of each graph, including the nested graphs, and whether it is directed."""
    for graph in root.iter("graph"):
        is_directed_by_default = graph.get("edgedefault") == "directed"
        for edge in graph.iterfind("edge"):
            yield edge, _BOOLEAN_BY_TEXT.get(edge.get("directed", "").lower(), is_directed_by_default)


def parse_graphml(source_name: str, file: IO[bytes]) -> GraphRecords:
    """Parse a GraphML file. The nodes and edges of all of its graphs, including nested ones, form one graph."""
    root = _parse_xml(source_name, file, "graphml")
    if root.find(".//hyperedge") is not None:
        raise InputError(f"{source_name} contains hyperedges; replace each by a node with an edge to each endpoint")
    node_schema = _read_graphml_schema(root, "node")
    edge_schema = _read_graphml_schema(root, "edge")

    records = GraphRecords(source_name, directed=root.find("graph[@edgedefault='directed']") is not None)
    for node in root.iter("node"):
        records.add_node(_get_required(source_name, node, "id"), _read_graphml_attributes(node, node_schema))
    for edge, directed in _iter_graphml_edges(root):
        source, target = (_get_required(source_name, edge, name) for name in ("source", "target"))
        records.edges.append(EdgeRecord(source, target, _read_graphml_attributes(edge, edge_schema), directed))
    return records


def _read_gexf_schema(root: Element, domain: str) -> _AttributeSchema:
    """Read the ``<attribute>`` elements of the class ``domain``, which is ``"node"`` or ``"edge"``."""
    declarations = {}
    for attribute in root.iterfind(f"graph/attributes[@class='{domain}']/attribute"):
        key = attribute.get("id", "")
        name = attribute.get("title", key)
        declarations[key] = _AttributeDeclaration(name, attribute.get("type", "string"), attribute.findtext("default"))
    return _AttributeSchema(declarations)


def _read_gexf_attributes(element: Element, schema: _AttributeSchema) -> Attributes:
    """Read the ``<attvalue>`` elements of a node or an edge. Of values that change over time, the last is read."""
    return schema.parse_values(
        {
            value.get("for") or value.get("id", ""): value.get("value")  # GEXF 1.0 has "id" in place of "for"
            for values in element.findall("attvalues")
            for value in values
        }
    )


def _add_gexf_display_names(records: GraphRecords, display_names: dict[str, str]) -> None:
    """Add the nodes' XML attribute ``label`` as a column, which is called ``name`` if ``label`` is declared too."""
    if all(node_id == display_name for node_id, display_name in display_names.items()):
        return
    declared_names = {name.lower() for attributes in records.nodes.values() for name in attributes}
    column_name = next((name for name in ("label", "name") if name not in declared_names), "display name")
    for node_id, display_name in display_names.items():
        records.nodes[node_id][column_name] = display_name


def parse_gexf(source_name: str, file: IO[bytes]) -> GraphRecords:
    """Parse a GEXF file, including its nested nodes."""
    root = _parse_xml(source_name, file, "gexf")
    node_schema = _read_gexf_schema(root, "node")
    edge_schema = _read_gexf_schema(root, "edge")

    records = GraphRecords(source_name, directed=root.find("graph[@defaultedgetype='directed']") is not None)
    display_names = {}
    for node in root.iter("node"):
        node_id = _get_required(source_name, node, "id")
        records.add_node(node_id, _read_gexf_attributes(node, node_schema))
        if "label" in node.attrib:
            display_names[node_id] = node.attrib["label"]
    _add_gexf_display_names(records, display_names)

    for edge in root.iter("edge"):
        source, target = (_get_required(source_name, edge, name) for name in ("source", "target"))
        attributes = _read_gexf_attributes(edge, edge_schema)
        for name, type_name in (("weight", "double"), ("kind", "string"), ("label", "string")):
            if name in edge.attrib:
                attributes.setdefault(name, _parse_value(edge.attrib[name], type_name))
        direction = edge.get("type")
        if direction == "mutual":
            records.edges.append(EdgeRecord(target, source, attributes, directed=True))
        directed = None if direction is None else direction != "undirected"
        records.edges.append(EdgeRecord(source, target, attributes, directed))
    return records
