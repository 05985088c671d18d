"""Exported programs store the operators' schemas and string arguments, so neither may change."""

import torch

from semigcn.graph import norm_kinds, traced_graph  # noqa: F401 (traced_graph registers the operators)
from semigcn.nn import traced_relational  # noqa: F401


def test_operator_schemas_are_stable():
    assert str(torch.ops.semigcn.propagate.default._schema) == (
        "semigcn::propagate(Tensor x, Tensor? bias, bool transposed, Tensor? edge_weight, Tensor? lambda_max, "
        "Tensor edge_index, Tensor? batch, str flow, str kind, str option, float loop_weight, "
        "SymInt? num_rows=None) -> Tensor"
    )
    assert str(torch.ops.semigcn.edge_products.default._schema) == (
        "semigcn::edge_products(Tensor left, Tensor right, Tensor edge_index, str flow, bool diagonal) -> Tensor"
    )
    assert str(torch.ops.semigcn.relational_messages.default._schema) == (
        "semigcn::relational_messages(Tensor x, Tensor weight, Tensor edge_index, Tensor edge_type, SymInt num_dst, "
        "bool use_mean) -> Tensor"
    )


def test_kind_and_option_strings_are_stable():
    expected = {
        "ADJACENCY": "adjacency",
        "BINARY": "pattern",
        "MEAN": "mean",
        "SYMMETRIC": "symmetric",
        "IDENTITY_PLUS_SYMMETRIC": "identity+symmetric",
        "RENORMALIZED": "renormalised",
        "LAPLACIAN": "laplacian",
        "DEFAULT_OPTION": "",
        "WITH_SELF_LOOPS": "loops",
        "ADD_SELF_LOOPS": "add",
        "REPLACE_SELF_LOOPS": "replace",
        "KEEP_LAST_SELF_LOOP": "last",
        "SYMMETRIC_LAPLACIAN": "sym",
        "RANDOM_WALK_LAPLACIAN": "rw",
    }
    actual = {name: getattr(norm_kinds, name) for name in expected}
    assert actual == expected
