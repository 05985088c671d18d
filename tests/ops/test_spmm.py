"""SpMM and its gradients against dense matrix multiplication, on every backend."""

import pytest
import torch
from torch.testing import assert_close

from semigcn.errors import InputError
from semigcn.kernels import reference
from semigcn.kernels.cpu.row_padding import choose_padded_width
from semigcn.kernels.dropout import Dropout
from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.ops.spmm import spmm

from graphs import cpu_only, make_random_edges
from oracle import assert_same_gradients

NUM_ROWS = 23
NUM_COLUMNS = 31
SHAPE = (NUM_ROWS, NUM_COLUMNS)
NNZ = 150
NUM_RUNS = 3
ROWS = make_random_edges(NUM_ROWS, NNZ)[0]
COLUMNS = make_random_edges(NUM_COLUMNS, NNZ, seed=1)[0]
DROPOUT = Dropout(
    p=0.4, seeds=torch.tensor([1, 2, 3], dtype=torch.int32), steps=torch.tensor([5, 5, 9], dtype=torch.int32)
)


def make_sparse_matrix(values, rows=ROWS, columns=COLUMNS):
    return SparseMatrix.from_coo(rows, columns, values, SHAPE)


def make_dense_matrix(values, rows=ROWS, columns=COLUMNS):
    return torch.zeros(SHAPE, dtype=torch.float64).index_put((rows, columns), values.double(), accumulate=True)


def make_dropout_mask(num_nodes, num_channels):
    """Return the scaled mask of ``DROPOUT``, by applying it to a matrix of ones."""
    identity = SparseMatrix.create_identity(torch.arange(num_nodes, dtype=torch.int32), torch.float64)
    return spmm(identity, torch.ones(num_nodes, num_channels, dtype=torch.float64), input_dropout=DROPOUT)


def make_inputs(num_channels, dtype=torch.float64, run_shape=(NUM_RUNS,)):
    """Return random matrix values, features and a bias that require gradients."""
    values = torch.randn(NNZ, dtype=dtype, requires_grad=True)
    x = torch.randn(*run_shape, NUM_COLUMNS, num_channels, dtype=dtype, requires_grad=True)
    bias = torch.randn(*run_shape, num_channels, dtype=dtype, requires_grad=True)
    return values, x, bias


def multiply_with_dropout(dense_matrix, x, dropout_argument):
    """Return ``dense_matrix @ x`` with the mask that ``spmm`` applies for this keyword argument."""
    if dropout_argument == "input_dropout":
        x = x * make_dropout_mask(NUM_COLUMNS, x.size(-1))
    if dropout_argument == "value_dropout":
        dense_matrix = dense_matrix * make_dropout_mask(NUM_ROWS, NUM_COLUMNS)
    return dense_matrix @ x


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("num_channels", [0, 1, 7, 16, 24, 32, 64, 130, 256])
def test_matches_dense_matmul_for_each_channel_count(any_backend, dtype, num_channels):
    values, x, bias = make_inputs(num_channels, dtype)
    actual = spmm(make_sparse_matrix(values), x, bias=bias, relu=True)
    expected = (make_dense_matrix(values) @ x.double() + bias[:, None]).relu()
    tolerance = {"atol": 1e-4, "rtol": 1e-5} if dtype is torch.float32 else {}  # sums of 768 terms of magnitude 1
    assert_same_gradients(actual, expected, [values, x, bias], **tolerance)


@pytest.mark.parametrize("run_shape", [(), (NUM_RUNS,)], ids=["shared-x", "x-per-run"])
@pytest.mark.parametrize("num_channels", [7, 130])
@pytest.mark.parametrize("dropout_argument", ["input_dropout", "value_dropout"])
def test_fused_dropout_matches_materialized_mask(any_backend, dropout_argument, num_channels, run_shape):
    values, x, bias = make_inputs(num_channels, run_shape=run_shape)
    actual = spmm(make_sparse_matrix(values), x, bias=bias, relu=True, **{dropout_argument: DROPOUT})
    product = multiply_with_dropout(make_dense_matrix(values), x, dropout_argument)
    expected = (product + bias.unsqueeze(-2)).relu()
    assert_same_gradients(actual, expected, [values, x, bias])


@pytest.mark.parametrize("dropout_argument", [None, "input_dropout", "value_dropout"])
def test_second_derivatives_pass_gradgradcheck(any_backend, dropout_argument):
    options = {dropout_argument: DROPOUT} if dropout_argument else {}

    def compute_output(values, x, bias):
        return spmm(make_sparse_matrix(values), x, bias=bias, relu=True, **options)

    assert torch.autograd.gradgradcheck(compute_output, make_inputs(3), fast_mode=True)


def test_code_paths_for_large_operands_match_dense_matmul(any_backend, monkeypatch):
    monkeypatch.setattr("semigcn.kernels.cpu.sparse._get_max_cached_rows", lambda row_bytes: 0)
    monkeypatch.setattr("semigcn.kernels.cpu.buffer_pool.MIN_POOLED_BYTES", 1)
    monkeypatch.setattr("semigcn.kernels.entry_chunks.MAX_CHUNK_NUMEL", 500)
    values, x, _ = make_inputs(7)
    actual = spmm(make_sparse_matrix(values), x).mul_(2)  # a pooled output must allow in-place operations
    expected = 2 * make_dense_matrix(values) @ x
    assert_same_gradients(actual, expected, [values, x])


@cpu_only
@pytest.mark.parametrize(("num_channels", "dropout_argument"), [(13, None), (13, "input_dropout"), (27, None)])
def test_padded_rows_match_dense_matmul(monkeypatch, set_num_threads, short_segments, num_channels, dropout_argument):
    set_num_threads(3)
    monkeypatch.setattr("semigcn.kernels.cpu.row_padding.MIN_PADDED_BYTES", 0)
    monkeypatch.setattr("semigcn.kernels.cpu.row_padding.COPY_COST", 0)
    values, x, bias = make_inputs(num_channels)
    assert choose_padded_width(x.detach().numpy(), NNZ) == {13: 16, 27: 32}[num_channels]
    rows = ROWS.clone()
    rows[::2] = 5
    options = {dropout_argument: DROPOUT} if dropout_argument else {}
    actual = spmm(make_sparse_matrix(values, rows), x, bias=bias, **options)
    expected = multiply_with_dropout(make_dense_matrix(values, rows), x, dropout_argument) + bias[:, None]
    assert_same_gradients(actual, expected, [values, x, bias])


@pytest.mark.parametrize("num_channels", [7, 130])
@pytest.mark.parametrize("dropout_argument", [None, "input_dropout", "value_dropout"])
def test_split_rows_and_columns_match_dense_matmul(
    any_backend, set_num_threads, short_segments, dropout_argument, num_channels
):
    set_num_threads(3)
    rows = ROWS.clone()
    rows[::2] = 5
    rows[1:37:2] = 22
    columns = COLUMNS.clone()
    columns[::3] = 30
    values, x, bias = make_inputs(num_channels)
    matrix = make_sparse_matrix(values, rows, columns)
    assert matrix.pattern.csr.schedule is not None or any_backend is reference

    options = {dropout_argument: DROPOUT} if dropout_argument else {}
    actual = spmm(matrix, x[0], bias=bias, **options)
    expected = multiply_with_dropout(make_dense_matrix(values, rows, columns), x[0], dropout_argument) + bias[:, None]
    assert_same_gradients(actual, expected, [values, x, bias])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_accumulates_in_float32(any_backend, dtype):
    values, x, bias = make_inputs(24, torch.float32)
    x = x.detach().to(dtype).requires_grad_()
    bias = bias.detach().to(dtype).requires_grad_()
    grad_out = torch.randn(NUM_RUNS, NUM_ROWS, 24, dtype=dtype)
    actual = spmm(make_sparse_matrix(values), x, bias=bias)
    expected = make_dense_matrix(values) @ x.double() + bias[:, None]
    actual_grads = torch.autograd.grad(actual, [values, x, bias], grad_out)
    expected_grads = torch.autograd.grad(expected, [values, x, bias], grad_out)

    tolerance = {"rtol": torch.finfo(dtype).eps, "atol": 1e-4}  # one rounding to half precision
    assert actual.dtype is dtype
    assert_close(actual, expected.to(dtype), **tolerance)
    assert_close(actual_grads, expected_grads, **tolerance)


def test_results_are_bitwise_independent_of_thread_count(set_num_threads):
    values, x, bias = make_inputs(7, torch.float32)

    def compute_output_and_gradients(num_threads):
        set_num_threads(num_threads)
        out = spmm(make_sparse_matrix(values), x, bias=bias, value_dropout=DROPOUT)
        return [out, *torch.autograd.grad(out, [values, x], out)]

    expected = compute_output_and_gradients(num_threads=1)
    for num_threads in (2, 5):
        assert_close(compute_output_and_gradients(num_threads), expected, rtol=0, atol=0)


def test_nan_propagates_only_to_neighbors(any_backend):
    values = torch.ones(NNZ)
    x = torch.ones(NUM_COLUMNS, 7)
    x[4, 2] = torch.nan
    actual = spmm(make_sparse_matrix(values), x, relu=True).isnan()
    expected = (make_dense_matrix(values)[:, 4, None] != 0) & (torch.arange(7) == 2)
    assert torch.equal(actual, expected)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        pytest.param(torch.ones(NUM_COLUMNS - 1, 4), {}, id="too few rows"),
        pytest.param(torch.ones(NUM_COLUMNS, 4, dtype=torch.long), {}, id="integer x"),
        pytest.param(torch.ones(NUM_COLUMNS, 4), {"bias": torch.ones(3)}, id="bias channels"),
        pytest.param(torch.ones(2, NUM_COLUMNS, 4), {"bias": torch.ones(3, 4)}, id="bias runs"),
        pytest.param(torch.ones(2, NUM_COLUMNS, 4), {"input_dropout": DROPOUT}, id="dropout runs"),
        pytest.param(
            torch.ones(NUM_COLUMNS, 4), {"input_dropout": DROPOUT._replace(steps=DROPOUT.steps[:1])}, id="dropout steps"
        ),
    ],
)
def test_operands_that_a_kernel_would_read_out_of_bounds_are_rejected(x, options):
    matrix = make_sparse_matrix(torch.ones(NNZ))
    with pytest.raises(InputError):
        spmm(matrix, x, **options)
