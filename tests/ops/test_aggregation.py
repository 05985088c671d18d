"""Extrema, rectified messages and residual terms on each backend, against PyG's ``scatter`` and dense formulas."""

import pytest
import torch
from torch_geometric.utils import scatter

from semigcn.errors import InputError
from semigcn.kernels.backend import EdgeLinear, Residual
from semigcn.ops.extremum import spmm_extremum
from semigcn.ops.relu_messages import prefers_projection_kernel, sum_projected_messages, sum_relu_messages
from semigcn.ops.residual_spmm import diffuse, spmm_with_residual
from semigcn.ops.sparse_matrix import SparseMatrix

from graphs import cpu_only, make_random_edges
from oracle import assert_same_gradients

pytestmark = pytest.mark.filterwarnings("ignore:The usage of `scatter")  # PyG's advice for a maximum on CUDA

NUM_NODES = 9
NUM_CHANNELS = 21  # more than one tile on the CPU, with an overlap


def make_edges():
    """Return the sources and targets of a graph with duplicate edges, a hub in each direction and empty rows."""
    source, target = make_random_edges(NUM_NODES - 2, 60)
    source[:14] = 1
    target[-14:] = 2
    return source, target


def sample_integers(*shape):
    """Return small integers, so that ties and zeros are frequent."""
    return torch.randint(-2, 3, shape).double().requires_grad_()


def sample_normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def reduce_with_pyg(source, target, weight, x, reduce):
    return scatter(weight[:, None] * x.index_select(-2, source), target, -2, NUM_NODES, reduce)


@pytest.mark.usefixtures("any_backend", "short_segments")
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_extrema_and_gradients_match_pyg_with_ties_infinities_and_nan(reduce):
    source, target = make_edges()
    weight = sample_integers(len(source))
    x = sample_integers(NUM_NODES, NUM_CHANNELS)
    matrix = SparseMatrix.from_coo(target, source, weight, (NUM_NODES, NUM_NODES))
    actual = spmm_extremum(matrix, x, is_minimum=reduce == "min")
    assert_same_gradients(actual, reduce_with_pyg(source, target, weight, x, reduce), [x, weight])

    x.data[:, 0] = -torch.inf
    x.data[:, 1] = torch.inf
    x.data[source[-1], 2] = torch.nan
    x.data[source[-1], 3] = torch.inf
    weight = torch.ones(len(source), dtype=torch.float64)
    matrix = SparseMatrix.from_coo(target, source, weight, (NUM_NODES, NUM_NODES))
    expected = reduce_with_pyg(source, target, weight, x, reduce)
    assert expected[2, 2].isnan()
    assert_same_gradients(spmm_extremum(matrix, x, is_minimum=reduce == "min"), expected, [x], equal_nan=True)
    with torch.no_grad():
        torch.testing.assert_close(spmm_extremum(matrix, x, is_minimum=reduce == "min"), expected, equal_nan=True)


@pytest.mark.usefixtures("any_backend", "short_segments")
@pytest.mark.parametrize("root_kind", ["x", "other", None])
def test_relu_messages_match_pyg(root_kind):
    source, target = make_edges()
    pattern = SparseMatrix.from_coo(target, source, torch.ones(len(source)), (NUM_NODES, NUM_NODES)).pattern
    x = sample_integers(NUM_NODES, NUM_CHANNELS)
    edge_attr = sample_integers(len(source), NUM_CHANNELS)
    edge_attr.data[-1, 0] = torch.nan
    other = sample_normal(NUM_NODES, NUM_CHANNELS)
    eps = sample_normal(1)
    root = {"x": x, "other": other, None: None}[root_kind]

    expected = scatter((x[source] + edge_attr).relu(), target, 0, NUM_NODES)
    if root is not None:
        expected = expected + (1 + eps) * root
    actual = sum_relu_messages(pattern, x, edge_attr, root, eps)
    assert_same_gradients(actual, expected, [x, edge_attr, other, eps], equal_nan=True)


@cpu_only
@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("has_bias", [False, True])
def test_projected_messages_match_pyg(has_bias, monkeypatch):
    monkeypatch.setattr("semigcn.kernels.cpu.projected_messages.ENTRIES_PER_CHUNK", 7)
    source, target = make_edges()
    pattern = SparseMatrix.from_coo(target, source, torch.ones(len(source)), (NUM_NODES, NUM_NODES)).pattern
    x = sample_integers(NUM_NODES, NUM_CHANNELS)
    edge_attr = sample_integers(len(source), 2).detach()
    weight = sample_integers(NUM_CHANNELS, 2)
    bias = sample_integers(NUM_CHANNELS)
    eps = sample_normal(1)
    linear = EdgeLinear(weight, bias if has_bias else None)
    assert prefers_projection_kernel(pattern, x, edge_attr, linear)

    messages = (x[source] + torch.nn.functional.linear(edge_attr, *linear)).relu()
    expected = scatter(messages, target, 0, NUM_NODES) + (1 + eps) * x
    actual = sum_projected_messages(pattern, x, edge_attr, linear, x, eps)
    assert_same_gradients(actual, expected, [x, weight, bias, eps])


@pytest.mark.usefixtures("any_backend", "short_segments")
def test_residual_and_diffusion_match_the_dense_formulas():
    source, target = make_edges()
    weight = torch.rand(len(source), dtype=torch.float64) / 4
    matrix = SparseMatrix.from_coo(target, source, weight, (NUM_NODES, NUM_NODES))
    dense = weight.new_zeros(NUM_NODES, NUM_NODES).index_put((target, source), weight, accumulate=True)
    x = sample_normal(2, NUM_NODES, 3)
    other = sample_normal(2, NUM_NODES, 3)
    row = sample_normal(1, 3)
    eps = sample_normal(1)

    for residual_x in (x, other, row):
        actual = spmm_with_residual(matrix, x, Residual(residual_x, 0.3, 0.6, eps))
        assert_same_gradients(actual, 0.6 * dense @ x + (0.3 + eps) * residual_x, [x, other, row, eps])
    step = 0.8 * dense
    assert_same_gradients(diffuse(matrix, x, 2, teleport=0.2), step @ step @ x + 0.2 * step @ x + 0.2 * x, [x])


def test_higher_derivatives_forward_mode_and_batched_gradients():
    source, target = make_random_edges(4, 7)
    constant_matrix = SparseMatrix.from_coo(target, source, torch.rand(7, dtype=torch.float64), (4, 4))

    def apply_operations(x, weight, edge_attr, eps):
        matrix = SparseMatrix.from_coo(target, source, weight, (4, 4))
        return (
            spmm_extremum(matrix, x, is_minimum=False),
            sum_relu_messages(matrix.pattern, x, edge_attr, x, eps),
            sum_relu_messages(matrix.pattern, x, edge_attr, x.square(), eps),
            spmm_with_residual(constant_matrix, x, Residual(x, eps=eps)),
            spmm_with_residual(constant_matrix, x, Residual(x.square(), 0.5, 2.0, eps)),
            diffuse(constant_matrix, x, 2, teleport=0.1),
        )

    inputs = (sample_normal(4, 3), sample_normal(7), sample_normal(7, 3), sample_normal(1))
    assert torch.autograd.gradcheck(
        apply_operations, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(apply_operations, inputs, fast_mode=True)


def test_results_do_not_depend_on_the_number_of_threads(set_num_threads):
    source, target = make_edges()
    weight = sample_normal(len(source))
    x = sample_normal(NUM_NODES, NUM_CHANNELS)
    edge_attr = sample_normal(len(source), NUM_CHANNELS)
    results = []
    for num_threads in (1, 2):
        set_num_threads(num_threads)
        matrix = SparseMatrix.from_coo(target, source, weight, (NUM_NODES, NUM_NODES))
        out = spmm_extremum(matrix, x, is_minimum=False) * sum_relu_messages(matrix.pattern, x, edge_attr)
        results.append((out, *torch.autograd.grad(out.sum(), [x, weight, edge_attr])))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_mismatched_operands_are_rejected_before_a_kernel_runs():
    source, target = make_edges()
    matrix = SparseMatrix.from_coo(target, source, torch.ones(len(source)), (NUM_NODES, NUM_NODES))
    x = torch.ones(NUM_NODES, 3)
    with pytest.raises(InputError, match=r"\[\.\.\., 9, num_channels\]"):
        spmm_extremum(matrix, x[1:], is_minimum=False)
    with pytest.raises(InputError, match=r"\[\.\.\., 9, num_channels\]"):
        spmm_with_residual(matrix, x[1:], Residual(x))
    with pytest.raises(InputError, match=r"\[60, num_channels\]"):
        sum_relu_messages(matrix.pattern, x, torch.ones(59, 3))
