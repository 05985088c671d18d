"""The grouped product and its derivatives, compared with one weight matrix gathered for each row."""

import pytest
import torch
from torch.testing import assert_close

from semigcn.errors import InputError
from semigcn.kernels.matmul_segments import MatmulSegments
from semigcn.ops.segment_matmul import segment_matmul

import oracle


def make_operands(sizes, in_channels, out_channels, dtype=torch.float64):
    x = torch.randn(sum(sizes), in_channels, dtype=dtype, requires_grad=True)
    weights = torch.randn(len(sizes), in_channels, out_channels, dtype=dtype, requires_grad=True)
    return x, weights


def compute_expected(x, weights, sizes):
    row_weights = weights.double().repeat_interleave(torch.tensor(sizes), 0)
    return (x.double()[:, :, None] * row_weights).sum(1)


@pytest.mark.parametrize(
    ("sizes", "in_channels", "out_channels", "dtype"),
    [
        ([0, 3, 0, 65, 1, 0], 5, 3, torch.float64),
        ([257, 0, 2], 1, 2, torch.float64),  # the weight gradient splits the first segment
        ([2, 17], 33, 65, torch.float64),
        ([3, 5], 65, 17, torch.float32),
        ([0, 0], 3, 2, torch.float32),
    ],
    ids=str,
)
def test_output_and_gradients(any_backend, sizes, in_channels, out_channels, dtype):
    x, weights = make_operands(sizes, in_channels, out_channels, dtype)
    actual = segment_matmul(x, weights, MatmulSegments(sizes))
    oracle.assert_same_gradients(actual, compute_expected(x, weights, sizes), [x, weights])


def test_double_backward_with_strided_operands(any_backend):
    sizes = [2, 0, 4]
    x, weights = make_operands(sizes, 6, 4)

    def compute_gradient_penalty(out):
        grads = torch.autograd.grad(out.square().sum() + out.sum(), [x, weights], create_graph=True)
        return sum(grad.square().sum() for grad in grads)

    actual = compute_gradient_penalty(segment_matmul(x[:, ::2], weights[:, ::2], MatmulSegments(sizes)))
    expected = compute_gradient_penalty(compute_expected(x[:, ::2], weights[:, ::2], sizes))
    oracle.assert_same_gradients(actual, expected, [x, weights])


def test_batched_backward():
    sizes = [2, 4]
    inputs = make_operands(sizes, 3, 2)
    out = segment_matmul(*inputs, MatmulSegments(sizes))
    grad_outs = torch.randn(3, *out.shape, dtype=out.dtype)
    expected = torch.autograd.grad(compute_expected(*inputs, sizes), inputs, grad_outs, is_grads_batched=True)
    assert_close(torch.autograd.grad(out, inputs, grad_outs, is_grads_batched=True, retain_graph=True), expected)
    assert_close(torch.func.vmap(lambda grad_out: torch.autograd.grad(out, inputs, grad_out))(grad_outs), expected)


def test_mismatched_operands_raise():
    x, weights = make_operands([2, 4], 3, 2)
    for operands in [(x[1:], weights), (x, weights[1:]), (x[:, 1:], weights), (x.float(), weights)]:
        with pytest.raises(InputError, match="does not match the weight"):
            segment_matmul(*operands, MatmulSegments([2, 4]))
    with pytest.raises(InputError, match="the weight is on meta"):
        segment_matmul(x, weights.to("meta"), MatmulSegments([2, 4]))


def test_tiles_partition_each_segment_and_are_cached():
    segments = MatmulSegments([5, 0, 2])
    device = torch.get_default_device()
    tiles = segments.get_tiles(2, device)
    assert tiles.bounds.tolist() == [[0, 0, 2], [0, 2, 4], [0, 4, 5], [1, 5, 5], [2, 5, 7]]
    assert tiles.tile_ptr.tolist() == [0, 3, 4, 5]
    assert segments.get_tiles(2, device) is tiles


@pytest.mark.parametrize(
    "enable_tf32",
    [
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
    ids=["allow_tf32", "set_float32_matmul_precision", "matmul.fp32_precision", "backends.fp32_precision"],
)
def test_precision_follows_torch(enable_tf32):
    pytest.importorskip("triton")
    from semigcn.kernels.cuda.segment_products import get_dot_precision

    assert get_dot_precision(torch.float32) == "ieee"
    try:
        enable_tf32()
        assert get_dot_precision(torch.float32) == "tf32"
        assert get_dot_precision(torch.float64) == "ieee"
    finally:
        torch.set_float32_matmul_precision("highest")
        for settings in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            settings.fp32_precision = "none"
