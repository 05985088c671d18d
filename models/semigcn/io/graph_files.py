"""Read the file formats and directories that contain an entire graph."""

import hashlib
import re
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..data.planetoid import NAMES as PLANETOID_NAMES
from ..data.planetoid import load_planetoid
from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .column_names import format_names
from .delimited import read_delimited
from .edge_table import read_edge_table
from .files import LINQS_LABEL_COLUMN, get_format_suffix, name_linqs_columns, open_file, read_text, report_read_errors
from .gml import parse_gml
from .graph_records import GraphRecords, convert_graph_records
from .joins import add_columns, add_nodes
from .json_documents import convert_json_graph, parse_json
from .matrix_files import read_matrix_graph, read_npz_graph
from .networkx_text import parse_adjlist
from .node_graph import NodeGraph
from .node_table import drop_duplicate_rows, match_node_ids
from .objects import convert_pyg_data
from .options import ReadOptions
from .pajek import is_pajek, parse_pajek
from .store import is_store, read_store
from .table import Table
from .xml_graphs import parse_gexf, parse_graphml

LINQS_SUFFIXES = (".cites", ".content")
# The id of a longer RDF literal is its prefix and a hash.
MAX_LITERAL_CHARACTERS = 80


def _read_graph_records(path: Path) -> GraphRecords | None:
    """Parse a file that lists nodes and edges with their attributes. Return ``None`` for any other file."""
    source_name = str(path)
    match get_format_suffix(path):
        case ".gml":
            return parse_gml(source_name, read_text(path))
        case ".graphml":
            with open_file(path) as file:
                return parse_graphml(source_name, file)
        case ".gexf":
            with open_file(path) as file:
                return parse_gexf(source_name, file)
        case ".adjlist":
            return parse_adjlist(source_name, read_text(path))
        case ".net" | ".paj" | ".pajek":
            text = read_text(path)
            return parse_pajek(source_name, text) if is_pajek(text) else None
        case ".json":
            text = read_text(path)
            return convert_json_graph(source_name, parse_json(text)) if re.match(r"\s*\{", text) else None
        case _:
            return None


def _read_linqs_files(
    path: Path, text_by_file_name: dict[str, str], options: ReadOptions, spill: SpillContext
) -> NodeGraph:
    """Read a citation graph from the ``.cites`` and the ``.content`` file in the directory or archive ``path``."""
    file_names = sorted(text_by_file_name, key=lambda name: get_format_suffix(Path(name)))
    if tuple(get_format_suffix(Path(name)) for name in file_names) != LINQS_SUFFIXES:
        raise InputError(
            f"{path} is not a store or a Planetoid directory, and does not contain exactly one .cites and one .content "
            f"file; pass the edge file as {format_argument('graph')}"
        )
    edge_table, node_table = (next(read_delimited(f"{path}/{name}", [text_by_file_name[name]])) for name in file_names)
    graph = read_edge_table(edge_table, replace(options, header=False), spill)
    graph = replace(graph.declare_direction(directed=True), builtin_label_name=LINQS_LABEL_COLUMN)

    graph, keyed_table = match_node_ids(graph, name_linqs_columns(node_table), replace(options, id="id"), spill)
    keyed_table = drop_duplicate_rows(keyed_table, None, spill)
    graph, table_rows = add_nodes(graph, keyed_table.ids, spill, use_table_order=True)
    return add_columns(graph, keyed_table.table, table_rows, spill)


def _read_linqs_archive(path: Path, options: ReadOptions, spill: SpillContext) -> NodeGraph:
    """Read a tar archive that contains a ``.cites`` and a ``.content`` file, without extracting it to disk."""
    text_by_file_name = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(LINQS_SUFFIXES) and member.isfile():
                file = archive.extractfile(member)
                assert file is not None  # it is None only for a member that is not a file
                text_by_file_name[member.name] = file.read().decode("utf-8-sig")
    return _read_linqs_files(path, text_by_file_name, options, spill)


def _read_planetoid(directory: Path, dataset_name: str, spill: SpillContext) -> NodeGraph:
    """Read a Planetoid dataset with all of its labels, ignoring the public split."""
    data = load_planetoid(dataset_name, directory).data
    del data.train_mask, data.val_mask, data.test_mask
    return convert_pyg_data(data, spill)


def _read_directory(path: Path, options: ReadOptions, spill: SpillContext) -> NodeGraph:
    """Read a store, a Planetoid directory, or a directory with a ``.cites`` and a ``.content`` file."""
    if is_store(path):
        return read_store(path)

    planetoid_directory = path / "raw" if (path / "raw").is_dir() else path
    file_by_dataset = {}
    for name in PLANETOID_NAMES:
        graph_file = next(planetoid_directory.glob(f"ind.{name}*.graph"), None)
        if graph_file is not None:
            file_by_dataset[name] = graph_file
    dataset_names = list(file_by_dataset)
    if len(dataset_names) > 1:
        example = format_argument("graph", str(file_by_dataset[dataset_names[0]]))
        raise InputError(f"{path} contains the datasets {format_names(dataset_names)}; pass a file of one: {example}")
    if dataset_names:
        return _read_planetoid(planetoid_directory, dataset_names[0], spill)

    linqs_paths = (file_path for file_path in path.iterdir() if get_format_suffix(file_path) in LINQS_SUFFIXES)
    return _read_linqs_files(path, {file_path.name: read_text(file_path) for file_path in linqs_paths}, options, spill)


class _TripleSink:
    """Collects the triples that rdflib's N-Triples parser emits."""

    def __init__(self) -> None:
        self.triples: list[tuple[Any, ...]] = []

    def triple(self, *terms: Any) -> None:
        """Store a subject, a predicate and an object. rdflib requires this method name."""
        self.triples.append(terms)


def _read_ntriples(path: Path, options: ReadOptions, spill: SpillContext) -> NodeGraph:
    """Read an N-Triples file as a directed graph with the predicates as edge types. Literals are nodes."""
    from rdflib import BNode, URIRef
    from rdflib.plugins.parsers.ntriples import W3CNTriplesParser, r_wspace, r_wspaces

    class Parser(W3CNTriplesParser):
        def eat(self, pattern: re.Pattern[str]) -> re.Match[str]:
            """Consume a token. rdflib requires whitespace between terms, which is optional in N-Triples 1.1."""
            return super().eat(r_wspace if pattern is r_wspaces else pattern)

    sink: Any = _TripleSink()
    blank_node_by_label: dict[str, BNode] = {}
    Parser(sink).parsestring(read_text(path), bnode_context=blank_node_by_label)
    id_by_blank_node: dict[Any, str] = {node: f"_:{label}" for label, node in blank_node_by_label.items()}

    def format_term(term: Any) -> str:
        if isinstance(term, URIRef | BNode):
            return id_by_blank_node.get(term) or str(term)
        literal = term.n3()
        if len(literal) <= MAX_LITERAL_CHARACTERS:
            return literal
        return f"{literal[:60]}…{hashlib.sha256(literal.encode()).hexdigest()[:16]}"

    arrays = [pa.array([format_term(triple[index]) for triple in sink.triples], pa.string()) for index in range(3)]
    graph = read_edge_table(Table(str(path), arrays, ["subject", "predicate", "object"]), options, spill)
    return graph.declare_direction(directed=True)


def read_graph_file(
    path: Path, options: ReadOptions, spill: SpillContext, known_ids: Sequence[pa.Array] = ()
) -> NodeGraph | None:
    """Read a directory, or a file in a graph or matrix format. Return ``None`` for any other file, which is a table.

    ``known_ids`` are the columns of a node table. They decide whether nodes are identified by their ids or their names.
    """
    suffix = get_format_suffix(path)
    with report_read_errors(path, suffix[1:] or "a graph"):
        planetoid_match = re.match(rf"ind\.({'|'.join(PLANETOID_NAMES)})\b", path.name)
        if planetoid_match:
            return _read_planetoid(path.parent, planetoid_match[1], spill)
        if path.is_dir():
            return _read_directory(path, options, spill)
        match suffix:
            case ".mtx" | ".npy":
                return read_matrix_graph(path, spill)
            case ".npz":
                return read_npz_graph(path, options, spill)
            case ".tgz" | ".tar":
                return _read_linqs_archive(path, options, spill)
            case ".nt":
                return _read_ntriples(path, options, spill)
            case _:
                records = _read_graph_records(path)
                return None if records is None else convert_graph_records(records, options, known_ids)
