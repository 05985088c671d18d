"""The schemas of a graph store's manifest. docs/large-graphs.md describes the store's other files."""

from .schema import Schema

FORMAT_NAME = "semigcn-graph-store"
VERSION = 3
READABLE_VERSIONS = (1, 2, 3)

MANIFEST = Schema(
    "manifest",
    "format",
    "version",
    "graph",
    "checksum",
    "edge_attributes",
    renamed={
        "semigcn": "package_version",
        "reading": "read_options",
        "types": "edge_type_names",
        "links": "adjacency",
        "features": "feature_names",
        "files": "file_checksums",
    },
)
GRAPH = Schema(
    "graph",
    "directed",
    "notes",
    "has_integer_ids",
    "weight_name",
    "edge_type_name",
    "ignored_edge_columns",
    "is_direction_declared",
    renamed={
        "own_label": "builtin_label_name",
        "numbered": "has_implicit_ids",
        "only_in_edges": "num_edge_only_nodes",
    },
)
# The values of the keys of GRAPH that format version 1 lacks.
VERSION_1_GRAPH_DEFAULTS = {
    "has_integer_ids": False,
    "weight_name": None,
    "edge_type_name": None,
    "ignored_edge_columns": (),
}
# Those that versions 1 and 2 lack. They do not record whether a graph file declared its edges undirected.
VERSION_2_GRAPH_DEFAULTS = {"is_direction_declared": True}
VERSION_2_MANIFEST_DEFAULTS: dict[str, list[object]] = {"edge_attributes": []}
EDGE_ATTRIBUTE = Schema("edge attribute", "name", "is_date")
ADJACENCY = Schema(
    "adjacency",
    renamed={
        "weighted": "is_weighted",
        "unit": "weight_scale",
        "loops": "num_self_loops",
        "repeats": "num_duplicate_edges",
    },
)
# A classifier's model file uses this schema too.
READ_OPTIONS = Schema(
    "read options",
    "label",
    "id",
    "source",
    "target",
    "weight",
    "edge_type",
    "directed",
    "header",
    "node_header",
    "duplicates",
    "unlabelled",
    "first_id",
    "split",
    "bipartite",
    "exact_ids",
    "row_order",
    "edge_attributes",
    partial=True,
)
