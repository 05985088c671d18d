"""The dense kernels of each backend: matrix products, transposes, the loss and Adam."""

import ctypes
import mmap

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from semigcn.kernels import reference
from semigcn.kernels.backend import AdamState
from semigcn.ops.linear import linear

from graphs import cpu_only
from oracle import assert_same_gradients

PROT_NONE = 0


def to_column_major(matrices):
    return matrices.mT.contiguous().mT


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (5, 16, 7), (37, 3, 18), (6, 0, 4), (0, 3, 2), (70, 50, 40), (7, 5000, 70)]
)
@pytest.mark.parametrize(("num_left_runs", "num_right_runs"), [(1, 1), (1, 3), (3, 1), (3, 3)])
def test_matmul_matches_torch_in_every_layout(any_backend, set_num_threads, shape, num_left_runs, num_right_runs):
    set_num_threads(3)
    num_rows, k_size, num_columns = shape
    left = torch.randn(num_left_runs, num_rows, k_size).double()
    right = torch.randn(num_right_runs, k_size, num_columns).double()
    expected = left @ right
    for left_operand in (left, to_column_major(left)):
        for right_operand in (right, to_column_major(right)):
            actual = any_backend.matmul(left_operand, right_operand, bias=None, relu=False)
            assert_close(actual, expected)

            bias = torch.randn(max(num_left_runs, num_right_runs), num_columns).double()
            actual = any_backend.matmul(left_operand, right_operand, bias, relu=True)
            assert_close(actual, (expected + bias[:, None]).relu())


@cpu_only
@pytest.mark.parametrize("num_columns", [1, 3, 7, 17, 40])
def test_matmul_does_not_read_out_of_bounds_or_mix_columns(backend, num_columns):
    """``right`` is followed by an unreadable guard page, and the NaNs in its first column must not spread."""
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    numel = 20 * num_columns
    num_bytes = 4 * numel
    right = torch.frombuffer(memory, dtype=torch.float32, count=numel, offset=mmap.PAGESIZE - num_bytes)
    right = right.view(20, num_columns)
    guard_page = ctypes.c_void_p(right.data_ptr() + num_bytes)
    assert ctypes.CDLL(None).mprotect(guard_page, mmap.PAGESIZE, PROT_NONE) == 0
    right.normal_()
    right[:, 0] = torch.nan

    for left in (torch.randn(9, 20), torch.randn(20, 9).T):
        actual = backend.matmul(left, right, bias=None, relu=False)
        expected = (left[..., None] * right).sum(1)
        assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (300, 19), (3, 19, 300), (2, 0, 9)], ids=str)
def test_transpose_dense_matches_torch(backend, set_num_threads, shape, dtype):
    set_num_threads(3)
    matrices = torch.randn(shape).to(dtype)
    assert_close(backend.transpose_dense(matrices), matrices.mT.contiguous(), rtol=0, atol=0, check_stride=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("num_nodes", "num_classes", "logit_std"), [(1, 1, 1), (9, 3, 1), (700, 7, 0.1), (40, 210, 5), (9, 4, 300)]
)
def test_cross_entropy_and_its_gradient_match_torch(any_backend, dtype, num_nodes, num_classes, logit_std):
    logits = (logit_std * torch.randn(3, num_nodes, num_classes, dtype=dtype)).requires_grad_()
    target = torch.randint(num_classes, (num_nodes,))

    expected_loss = torch.stack([cross_entropy(run_logits.double(), target) for run_logits in logits])
    [expected_grad] = torch.autograd.grad(expected_loss.sum(), logits)
    actual_loss, actual_grad = any_backend.cross_entropy(logits.detach(), target, compute_grad=True)
    assert_close(actual_loss, expected_loss.detach().to(dtype))
    assert_close(actual_grad, expected_grad)
    assert_close(any_backend.cross_entropy(logits.detach(), target, compute_grad=False), (actual_loss, None))

    # About 30% of the sample weights are zero.
    sample_weight = torch.rand(3, num_nodes, dtype=dtype) * (torch.rand(3, num_nodes) < 0.7) / num_nodes
    node_losses = cross_entropy(logits.double().mT, target.expand(3, -1), reduction="none")
    expected_loss = (node_losses * sample_weight).sum(1)
    [expected_grad] = torch.autograd.grad(expected_loss.sum(), logits)
    actual = any_backend.cross_entropy(logits.detach(), target, compute_grad=True, sample_weight=sample_weight)
    assert_close(actual, (expected_loss.detach().to(dtype), expected_grad))


@pytest.mark.parametrize("non_finite_value", [float("nan"), float("inf")])
@pytest.mark.parametrize("class_index", [0, 2])
def test_non_finite_logit_makes_the_loss_of_its_run_non_finite(any_backend, non_finite_value, class_index):
    logits = torch.randn(2, 5, 3)
    logits[1, 2, class_index] = non_finite_value
    target = torch.ones(5, dtype=torch.long)
    loss, _ = any_backend.cross_entropy(logits, target, compute_grad=False)
    assert loss.isfinite().tolist() == [True, False]


@pytest.mark.parametrize("numel", [1, 37, 70_000])
def test_adam_step_matches_torch(any_backend, numel):
    expected_param = torch.randn(2, numel, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([expected_param], lr=0.01, weight_decay=0.1)
    state = AdamState(
        param=expected_param.detach().clone(),
        exp_avg=torch.zeros_like(expected_param),
        exp_avg_sq=torch.zeros_like(expected_param),
    )
    for step in range(1, 8):
        expected_param.grad = torch.randn_like(expected_param)
        steps = torch.tensor([step, step], dtype=torch.int32)
        squared_norm = any_backend.adam_step(state, expected_param.grad, steps, lr=0.01, weight_decay=0.1)
        optimizer.step()
    assert_close(state.param, expected_param.detach())
    assert_close(squared_norm.sum(1), expected_param.detach().square().sum(1))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (513, 19), (300_000, 2), (4, 40_000), (2, 600, 5)], ids=str)
def test_sum_rows_matches_float64_for_any_thread_count(backend, set_num_threads, shape):
    x = torch.rand(shape)
    sums = []
    for thread_count in (1, 3):
        set_num_threads(thread_count)
        sums.append(backend.sum_rows(x))
    assert_close(sums, [x.double().sum(-2).float()] * 2)
    assert sums[0].equal(sums[1]) or backend is reference
    assert_close(backend.sum_rows(to_column_major(x)), sums[0])


def test_output_of_a_split_reduction_allows_in_place_operations():
    x = to_column_major(torch.randn(5, 4000, dtype=torch.float64))
    weight = torch.randn(3, 4000, dtype=torch.float64, requires_grad=True)
    assert_same_gradients(linear(x, weight).relu_(), (x @ weight.T).relu(), [weight])
