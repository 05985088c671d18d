"""Attention with each score function, edge features and returned coefficients, compared with a loop over the rows."""

import pytest
import torch
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

from semigcn.errors import InputError
from semigcn.kernels.attention import AdditiveScore, DotProductScore, DynamicScore, EdgeFeatures
from semigcn.kernels.dropout import Dropout
from semigcn.ops.attention import attend, attend_with_weights
from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.ops.staged_attention import AttentionOperands, WeightsOutput

NUM_DST = 6
NUM_SRC = 7
NUM_HEADS = 2
NEGATIVE_SLOPE = 0.3
parametrize_scores = pytest.mark.parametrize("score_class", [AdditiveScore, DynamicScore, DotProductScore])


def make_entries(num_repeats=1):
    """Return shuffled rows, columns and values. Row 1 and column 5 are hubs, and rows 3 and 4 attend to nothing."""
    rows = torch.tensor([0, 0, 2, 5, 5] + [1] * 12 + [4] * 2 + [0, 2, 5] * 3).repeat(num_repeats)
    columns = torch.tensor([0, 2, 2, 4, 4] + [0, 1, 2, 4, 5, 6] * 2 + [0] * 2 + [5] * 9).repeat(num_repeats)
    order = torch.randperm(len(rows))
    return rows[order], columns[order], (rows[order] != 4).double()


def make_operands(score_class, nnz, num_channels, edge_dim, shape=(NUM_DST, NUM_SRC)):
    def make_tensor(*shape):
        return torch.randn(shape, dtype=torch.float64, requires_grad=True)

    num_dst, num_src = shape
    width = NUM_HEADS * num_channels
    if score_class is AdditiveScore:
        score = AdditiveScore(make_tensor(num_dst, NUM_HEADS), make_tensor(num_src, NUM_HEADS), NEGATIVE_SLOPE)
    elif score_class is DynamicScore:
        score = DynamicScore(make_tensor(num_dst, width), make_tensor(1, NUM_HEADS, num_channels), NEGATIVE_SLOPE)
    else:
        score = DotProductScore(make_tensor(num_dst, width), make_tensor(num_src, width), NUM_HEADS)
    edges = None
    if edge_dim is not None:
        projected_width = NUM_HEADS if score_class is AdditiveScore else width
        edges = EdgeFeatures(make_tensor(nnz, edge_dim), make_tensor(projected_width, edge_dim))
    return AttentionOperands(score, make_tensor(num_src, width), edges, make_tensor(width))


def attend_row_by_row(entries, operands, mask=1.0):
    rows, columns, values = entries
    score, x, edges, bias = operands
    edge_terms = 0 if edges is None else edges.edge_attr @ edges.weight.T
    messages = x[columns]
    if isinstance(score, AdditiveScore):
        scores = leaky_relu(score.alpha_dst[rows] + score.alpha_src[columns] + edge_terms, NEGATIVE_SLOPE)
    elif isinstance(score, DynamicScore):
        activations = leaky_relu(score.x_dst[rows] + messages + edge_terms, NEGATIVE_SLOPE)
        scores = (activations.unflatten(1, (NUM_HEADS, -1)) * score.att).sum(2)
    else:
        products = (score.query[rows] * (score.key[columns] + edge_terms)).unflatten(1, (NUM_HEADS, -1))
        scores = products.sum(2) / products.size(2) ** 0.5
        messages = messages + edge_terms

    weights = torch.zeros_like(scores)
    for row in range(NUM_DST):
        is_attended = (rows == row) & (values != 0)
        weights[is_attended] = scores[is_attended].softmax(0)
    weights = weights * mask
    messages = (weights[:, :, None] * messages.unflatten(1, (NUM_HEADS, -1))).flatten(1)
    return bias.repeat(NUM_DST, 1).index_add(0, rows, messages), weights


def attend_fused(entries, operands, dropout=None, shape=(NUM_DST, NUM_SRC)):
    return attend_with_weights(SparseMatrix.from_coo(*entries, shape), operands, dropout, WeightsOutput.AFTER_DROPOUT)


def append_gradients(outputs, operands):
    grad_outputs = [torch.arange(out.numel(), dtype=out.dtype).view_as(out).cos() for out in outputs]
    inputs = [tensor for tensor in operands.get_tensors() if tensor is not None]
    return *outputs, *torch.autograd.grad(outputs, inputs, grad_outputs)


def make_dropout():
    seeds, steps = torch.tensor([[11], [5]], dtype=torch.int32)
    return Dropout(0.4, seeds, steps, layer=-2)


@pytest.fixture
def small_blocks(monkeypatch, request, short_segments):
    """Split the rows of the hubs, and use several chunks in the reference and several blocks of channels in Triton."""
    monkeypatch.setattr("semigcn.kernels.reference_attention.MAX_CHUNK_NUMEL", 150)
    if "triton" in request.node.callspec.params.values():
        stages = pytest.importorskip("semigcn.kernels.cuda.attention_stages")
        monkeypatch.setattr("semigcn.kernels.cuda.fused_attention.MAX_BLOCK_CHANNELS", 2)
        for name in ("_bind_pair_kernel", "_bind_segment_kernel"):
            monkeypatch.setattr(stages, name, getattr(stages, name).__wrapped__)


@pytest.mark.parametrize(
    ("score_class", "edge_dim"), [(AdditiveScore, 2), (DynamicScore, None), (DynamicScore, 2), (DotProductScore, 2)]
)
def test_results_and_gradients_match_a_loop_over_the_rows(any_backend, small_blocks, score_class, edge_dim):
    entries = make_entries()
    operands = make_operands(score_class, len(entries[0]), num_channels=3, edge_dim=edge_dim)
    expected = append_gradients(attend_row_by_row(entries, operands), operands)
    assert_close(append_gradients(attend_fused(entries, operands), operands), expected)


@pytest.mark.parametrize("score_class", [DynamicScore, DotProductScore])
def test_wide_heads_long_rows_and_many_edge_channels(score_class):
    entries = make_entries(num_repeats=25)
    operands = make_operands(score_class, len(entries[0]), num_channels=61, edge_dim=67)
    expected = append_gradients(attend_row_by_row(entries, operands), operands)
    assert_close(append_gradients(attend_fused(entries, operands), operands), expected)


def test_dropout_mask_is_that_of_the_recomputing_kernels(any_backend):
    entries = make_entries()
    operands = make_operands(AdditiveScore, len(entries[0]), num_channels=3, edge_dim=None)
    out, weights = attend_fused(entries, operands, make_dropout())
    assert_close((out, weights), attend_row_by_row(entries, operands, mask=(weights != 0).double() / 0.6))
    matrix = SparseMatrix.from_coo(*entries, (NUM_DST, NUM_SRC))
    with torch.no_grad():
        assert_close(attend(matrix, operands.score, operands.x, dropout=make_dropout(), bias=operands.bias), out)


def test_parallel_edges_with_features_are_dropped_independently():
    entries = (torch.zeros(500, dtype=torch.long), torch.zeros(500, dtype=torch.long), torch.ones(500).double())
    _, weights = attend_fused(entries, make_operands(AdditiveScore, 500, 3, edge_dim=1), make_dropout())
    assert ((weights == 0).double().mean(0) - 0.4).abs().max() < 0.07


def test_huge_scores_do_not_overflow(any_backend, small_blocks):
    entries = make_entries()
    operands = make_operands(DotProductScore, len(entries[0]), num_channels=2, edge_dim=None)
    operands.score.query.data *= 1e6
    with torch.no_grad():
        assert_close(attend_fused(entries, operands), attend_row_by_row(entries, operands))


@parametrize_scores
def test_results_do_not_depend_on_the_thread_count(set_num_threads, score_class):
    with torch.device("cpu"):
        entries = (*(torch.rand(2, 3000) ** 3 * 700).long(), torch.ones(3000, dtype=torch.float64))
        operands = make_operands(score_class, 3000, num_channels=3, edge_dim=2, shape=(700, 700))
        results = []
        for num_threads in (1, 2, 3):
            set_num_threads(num_threads)
            results.append(append_gradients(attend_fused(entries, operands, make_dropout(), (700, 700)), operands))
    for out, weights, *grads in results[1:]:
        assert_close((out, weights), results[0][:2], rtol=0, atol=0)
        assert_close(grads, list(results[0][2:]), rtol=1e-12, atol=1e-12)  # torch's reductions take part in these


@parametrize_scores
def test_operand_of_the_wrong_shape_is_rejected(score_class):
    entries = make_entries()
    operands = make_operands(score_class, len(entries[0]), num_channels=3, edge_dim=2)
    for index, tensor in enumerate(operands.get_tensors()):
        tensors = list(operands.get_tensors())
        tensors[index] = tensor[1:]
        with pytest.raises(InputError, match="attention on a matrix of shape"):
            attend_fused(entries, AttentionOperands.from_tensors(score_class, operands.score[2], tensors))
