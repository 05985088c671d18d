"""Each test fails if torch removes or changes a private name that ``_compat.torch_dispatch`` uses."""

import torch
from torch import Tensor

from semigcn._compat import torch_dispatch

aten = torch.ops.aten


def test_dispatch_mode_receives_operator_overloads():
    operators = []

    class RecordingMode(torch_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            operators.append(func)
            return func(*args, **(kwargs or {}))

    x = torch.ones(2)
    with RecordingMode():
        x + x
    assert operators == [aten.add.Tensor]
    assert isinstance(operators[0], torch_dispatch.OpOverload)


def test_pytree_functions_traverse_nested_containers():
    tree = ([torch.ones(2), 7], {"key": torch.ones(3)})
    sizes = torch_dispatch.tree_map_only(Tensor, len, tree)
    assert sizes == ([2, 7], {"key": 3})
    assert torch_dispatch.tree_leaves(sizes) == [2, 7, 3]


def test_find_out_variant_matches_the_input_arguments():
    assert torch_dispatch.find_out_variant(aten.add.Tensor) == (aten.add.out, ["out"])
    assert torch_dispatch.find_out_variant(aten.sort.stable) == (aten.sort.values_stable, ["values", "indices"])
    assert torch_dispatch.find_out_variant(aten.view.default) is None


def test_is_mutating_operator_reads_the_schema():
    assert torch_dispatch.is_mutating_operator(aten.add_.Tensor)
    assert torch_dispatch.is_mutating_operator(aten.add.out)
    assert not torch_dispatch.is_mutating_operator(aten.add.Tensor)


def test_is_view_operator_includes_in_place_and_unsafe_views():
    assert torch_dispatch.is_view_operator(aten.view.default)
    assert torch_dispatch.is_view_operator(aten.squeeze_.default)
    assert torch_dispatch.is_view_operator(aten._unsafe_view.default)
    assert not torch_dispatch.is_view_operator(aten.clone.default)
