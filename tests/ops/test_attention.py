"""Fused attention on every backend, compared with a dense softmax."""

from typing import NamedTuple

import pytest
import torch
from torch.testing import assert_close

from semigcn.errors import InputError
from semigcn.kernels.attention import AdditiveScore
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets, materialize_mask
from semigcn.kernels.replay import Replay
from semigcn.ops.attention import attend
from semigcn.ops.sparse_matrix import SparseMatrix

NUM_NODES = 7
NEGATIVE_SLOPE = 0.3


class Entries(NamedTuple):
    rows: torch.Tensor
    columns: torch.Tensor
    values: torch.Tensor


def make_entries():
    """Return entries with duplicates and zeros, in which nodes 1 and 5 are hubs and node 3 is isolated.

    The first 11 entries of row 1, and all of row 4, are zero.
    """
    rows = torch.tensor([0, 0, 2, 6, 6] + [1] * 24 + [4] * 11 + [5] * 11 + [0, 2, 6] * 4)
    columns = torch.tensor([0, 2, 2, 4, 4] + [0, 1, 2, 4, 5, 6] * 4 + [0] * 11 + [1] * 11 + [5] * 12)
    values = torch.ones(len(rows))
    values[5:16] = 0
    values[rows == 4] = 0
    return Entries(rows, columns, values)


def make_matrix(entries, dtype=torch.float64, num_nodes=NUM_NODES):
    return SparseMatrix.from_coo(entries.rows, entries.columns, entries.values.to(dtype), (num_nodes, num_nodes))


def make_operands(num_heads, num_channels, shape=(NUM_NODES, NUM_NODES), dtype=torch.float64):
    """Return ``x``, ``alpha_dst``, ``alpha_src`` and ``bias``."""
    num_dst, num_src = shape
    width = num_heads * num_channels
    shapes = [(num_src, width), (num_dst, num_heads), (num_src, num_heads), (width,)]
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def make_dropout(p=0.4):
    seeds, steps = torch.tensor([[11], [5]], dtype=torch.int32)
    return Dropout(p, seeds, steps, layer=-2)


def attend_fused(matrix, x, alpha_dst, alpha_src, bias=None, dropout=None):
    return attend(matrix, AdditiveScore(alpha_dst, alpha_src, NEGATIVE_SLOPE), x, dropout=dropout, bias=bias)


def attend_dense(entries, x, alpha_dst, alpha_src, bias, mask=1.0):
    """Compute attention in float64, with the number of attended entries of each pair of nodes as a prior weight."""
    counts = torch.zeros(NUM_NODES, NUM_NODES, 1, dtype=torch.float64)
    counts.index_put_((entries.rows, entries.columns), entries.values.double()[:, None], accumulate=True)
    counts = counts[: len(alpha_dst), : len(alpha_src)]
    is_empty = counts.sum(1, keepdim=True) == 0
    scores = torch.nn.functional.leaky_relu(alpha_dst.double()[:, None] + alpha_src.double(), NEGATIVE_SLOPE)
    coefficients = (scores + (counts + is_empty).log()).softmax(1) * ~is_empty * mask
    out = torch.einsum("ijh,jhc->ihc", coefficients, x.double().unflatten(1, (alpha_src.size(1), -1)))
    return out.flatten(1) + bias.double()


def append_gradients(out, operands):
    """Return ``out`` and the gradients of ``operands`` for a ``grad_out`` that is exact in every dtype."""
    grad_out = (torch.arange(out.numel()).view_as(out) % 7 - 3).to(out.dtype)
    return out, *torch.autograd.grad(out, operands, grad_out)


def compute_dense_mask(dropout, node_ids, num_heads):
    """Return the mask of value dropout on a matrix with a row and a column for each pair of a node and a head."""
    ids = node_ids[:, None] * num_heads + torch.arange(num_heads, dtype=torch.int32)
    counters = compute_rng_offsets(ids)[:, None] + ids
    mask = DropoutMask(dropout, DropoutTarget.VALUES, counters.flatten())
    return materialize_mask(mask, like=torch.ones(1, dtype=torch.float64)).view(counters.shape)


@pytest.fixture
def small_blocks(monkeypatch, request, short_segments):
    """Split the rows of the hubs, and use several chunks in the reference and several blocks of channels in Triton."""
    monkeypatch.setattr("semigcn.kernels.reference_attention.MAX_CHUNK_NUMEL", 200)
    if "triton" in request.node.callspec.params.values():
        module = pytest.importorskip("semigcn.kernels.cuda.fused_attention")
        monkeypatch.setattr(module, "MAX_BLOCK_CHANNELS", 4)
        monkeypatch.setattr(module, "SLOTS_PER_ITERATION", 2)
        monkeypatch.setattr(module, "ENTRIES_PER_ITERATION", 3)
        monkeypatch.setattr(module, "_bind_kernels", module._bind_kernels.__wrapped__)


def assert_matches_dense(entries, operands):
    expected = append_gradients(attend_dense(entries, *operands), operands)
    assert_close(append_gradients(attend_fused(make_matrix(entries), *operands), operands), expected)


@pytest.mark.parametrize(("num_heads", "num_channels", "shape"), [(1, 1, (7, 5)), (2, 5, (5, 7))], ids=str)
def test_output_and_gradients_match_a_dense_softmax(any_backend, small_blocks, num_heads, num_channels, shape):
    assert_matches_dense(make_entries(), make_operands(num_heads, num_channels, shape))


@pytest.mark.parametrize(("num_heads", "num_channels"), [(9, 2), (8, 8), (2, 130)])
def test_many_heads_and_wide_heads(backend, num_heads, num_channels):
    assert_matches_dense(make_entries(), make_operands(num_heads, num_channels))


def test_inference_saves_no_state(any_backend, small_blocks, monkeypatch):
    entries = make_entries()
    operands = make_operands(2, 3)
    compute_attention = any_backend.attention
    states = []

    def record_state(*args, **kwargs):
        out, state = compute_attention(*args, **kwargs)
        states.append(state)
        return out, state

    monkeypatch.setattr(any_backend, "attention", record_state)
    with torch.no_grad():
        assert_close(attend_fused(make_matrix(entries), *operands), attend_dense(entries, *operands))
    assert states == [()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_lower_precision_is_accumulated_in_float32(any_backend, small_blocks, dtype):
    entries = make_entries()
    operands = make_operands(1, 3, dtype=dtype)
    out, *expected_grads = append_gradients(attend_dense(entries, *operands), operands)
    actual = append_gradients(attend_fused(make_matrix(entries, torch.float32), *operands), operands)
    assert_close(actual, (out.to(dtype), *expected_grads))


@pytest.mark.parametrize("has_global_ids", [False, True])
def test_dropout_mask_is_that_of_a_matrix_of_nodes_and_heads(any_backend, small_blocks, has_global_ids):
    entries = make_entries()
    matrix = make_matrix(entries)
    node_ids = torch.arange(NUM_NODES, dtype=torch.int32)
    if has_global_ids:
        node_ids = 2**30 - 1000 * node_ids
        indptr, indices, _ = matrix.pattern.csr
        matrix = SparseMatrix.from_csr(indptr, indices, matrix.values, (node_ids, node_ids))
    operands = make_operands(2, 2)
    mask = compute_dense_mask(make_dropout(), node_ids, num_heads=2)
    expected = append_gradients(attend_dense(entries, *operands, mask=mask), operands)
    assert_close(append_gradients(attend_fused(matrix, *operands, dropout=make_dropout()), operands), expected)


def test_dropout_with_probability_one_gives_the_bias(backend):
    *operands, bias = make_operands(2, 3)
    out = attend_fused(make_matrix(make_entries()), *operands, bias, dropout=make_dropout(p=1.0))
    assert_close(out, bias.expand_as(out))


def test_scores_of_very_different_magnitudes(any_backend, small_blocks):
    x, alpha_dst, alpha_src, bias = make_operands(1, 2)
    alpha_dst = alpha_dst + torch.tensor([-1e3, 0, 25, 0, 0, -60, 0])[:, None]
    alpha_src = alpha_src + torch.tensor([0, 0, 19, 0, 21, 0, -1e3])[:, None]
    assert_matches_dense(make_entries(), [x, alpha_dst, alpha_src, bias])


@pytest.mark.parametrize("offset", [1e30, -1e37])
def test_huge_equal_scores_give_the_mean(any_backend, small_blocks, offset):
    entries = make_entries()
    x, alpha_dst, alpha_src, bias = make_operands(1, 2, dtype=torch.float32)
    out, grad_x = append_gradients(attend_dense(entries, x, 0 * alpha_dst, 0 * alpha_src, bias), [x])
    actual = attend_fused(make_matrix(entries, torch.float32), x, alpha_dst + offset, alpha_src, bias)
    assert_close(append_gradients(actual, [x]), (out.float(), grad_x))


@pytest.mark.filterwarnings("ignore:All-NaN slice")  # the interpreter of Triton 3.6 computes `tl.max` with `np.nanmax`
@pytest.mark.parametrize("value", [-torch.inf, torch.inf, torch.nan])
def test_score_that_is_not_finite_affects_only_the_rows_that_attend_to_it(any_backend, small_blocks, value):
    entries = make_entries()
    x, alpha_dst, alpha_src, bias = (operand.detach() for operand in make_operands(1, 2))
    expected = attend_dense(
        entries._replace(values=entries.values * (entries.columns != 1)), x, alpha_dst, alpha_src, bias
    )
    expected[5] = torch.nan  # all its entries are in column 1
    if value != -torch.inf:
        expected[1] = torch.nan
    alpha_src[1] = value
    assert_close(attend_fused(make_matrix(entries), x, alpha_dst, alpha_src, bias), expected, equal_nan=True)


@pytest.mark.parametrize("shape", [(0, 7), (7, 0), (0, 0)], ids=str)
def test_empty_node_set(any_backend, small_blocks, shape):
    operands = make_operands(1, 2, shape)
    out, *grads, _ = append_gradients(attend_fused(make_matrix(make_entries()), *operands), operands)
    assert_close(out, operands[-1].expand(shape[0], -1))
    assert_close(grads, [torch.zeros_like(operand) for operand in operands[:-1]])


def test_second_derivatives_and_batched_gradients(backend):
    matrix = make_matrix(make_entries())
    operands = make_operands(2, 2, shape=(6, 7))

    def compute_output(*operands):
        return attend_fused(matrix, *operands, dropout=make_dropout())

    assert torch.autograd.gradcheck(compute_output, operands, check_batched_grad=True, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(compute_output, operands, fast_mode=True, nondet_tol=1e-12)


def test_output_can_be_modified_in_place(any_backend):
    entries = make_entries()
    operands = make_operands(1, 2)
    expected = append_gradients(attend_dense(entries, *operands).relu(), operands)
    assert_close(append_gradients(attend_fused(make_matrix(entries), *operands).relu_(), operands), expected)


def test_replay_reads_the_current_operands_and_dropout_step(short_segments):
    matrix = make_matrix(make_entries())
    operands = make_operands(2, 3)
    dropout = make_dropout()
    call_count = 0

    def compute_results():
        nonlocal call_count
        call_count += 1
        results = append_gradients(attend_fused(matrix, *operands, dropout=dropout), operands)
        return torch.cat([result.detach().flatten() for result in results])

    replay = Replay(matrix.values.device)
    for _ in range(2):
        replay(compute_results)
    dropout.steps.add_(1)
    for operand in operands:
        operand.data.normal_()
    previous_call_count = call_count
    actual = replay(compute_results)
    assert call_count == previous_call_count
    assert_close(actual, compute_results(), rtol=0, atol=0)


def test_results_do_not_depend_on_the_thread_count(set_num_threads, short_segments):
    with torch.device("cpu"):
        rows, columns = (torch.rand(2, 3000) ** 3 * 700).long()
        matrix = make_matrix(Entries(rows, columns, torch.ones(3000)), torch.float32, num_nodes=700)
        operands = make_operands(3, 5, shape=(700, 700), dtype=torch.float32)
        operands[1].data[::200] *= 100  # only some blocks of rows have large scores
        results = []
        for num_threads in (1, 2, 3):
            set_num_threads(num_threads)
            results.append(append_gradients(attend_fused(matrix, *operands, dropout=make_dropout()), operands))
    assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("index", "shape"), [(0, (6, 6)), (0, (7, 5)), (1, (8, 2)), (1, (7, 3)), (2, (7,)), (3, (5,))], ids=str
)
def test_operand_of_the_wrong_shape_is_rejected(index, shape):
    operands = make_operands(2, 3)
    operands[index] = torch.zeros(shape, dtype=torch.float64)
    with pytest.raises(InputError, match="attention on a matrix of shape"):
        attend_fused(make_matrix(make_entries()), *operands)


def test_wrong_dtype_device_or_dropout_is_rejected():
    matrix = make_matrix(make_entries())
    x, *operands = make_operands(2, 3)
    with pytest.raises(InputError, match=r"x has dtype torch\.float32"):
        attend_fused(matrix, x.float(), *operands)
    with pytest.raises(InputError, match="got meta"):
        attend_fused(matrix, x.to("meta"), *operands)
    with pytest.raises(InputError, match=r"p=1\.5"):
        attend_fused(matrix, x, *operands, dropout=make_dropout(p=1.5))
