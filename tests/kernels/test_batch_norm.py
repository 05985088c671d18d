"""The fused batch normalization of each backend, against torch's operators and autograd."""

import pytest
import torch
from torch.nn.functional import batch_norm
from torch.testing import assert_close

from semigcn.kernels.batch_norm import ChannelNorm
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets, materialize_mask


@pytest.mark.parametrize("shape", [(1, 2, 1), (2, 77, 21), (3, 1500, 32)])
@pytest.mark.parametrize("p", [0.0, 0.3])
@pytest.mark.parametrize("uses_batch_statistics", [True, False])
def test_output_and_gradients_match_torch(backend, set_num_threads, shape, p, uses_batch_statistics):
    set_num_threads(3)
    num_runs, num_nodes, num_channels = shape
    x, residual, grad_out = torch.randn(3, *shape).double()
    weight, bias, mean = torch.randn(3, num_runs, num_channels).double()
    variance = torch.rand_like(mean) + 0.5
    if uses_batch_statistics:
        mean, variance = backend.compute_moments(x)
    norm = ChannelNorm(mean, (variance + 1e-5).rsqrt(), weight, bias)
    mask = None
    if p:
        dropout = Dropout(p, torch.arange(num_runs).int(), torch.arange(num_runs).int() + 5, layer=2)
        mask = DropoutMask(dropout, DropoutTarget.OUTPUT, compute_rng_offsets(torch.randperm(num_nodes)))

    leaves = [tensor.clone().requires_grad_() for tensor in (x, weight, bias)]
    normalized = [
        batch_norm(run_x, mean[run].clone(), variance[run].clone(), run_weight, run_bias, uses_batch_statistics)
        for run, (run_x, run_weight, run_bias) in enumerate(zip(*leaves, strict=True))
    ]
    expected = residual + torch.stack(normalized).relu() * (materialize_mask(mask, x) if mask else 1)
    assert_close(backend.batch_norm_relu(x, norm, mask, residual), expected)
    actual_grads = backend.batch_norm_relu_backward(grad_out, x, norm, mask, uses_batch_statistics)
    assert_close(tuple(actual_grads), torch.autograd.grad(expected, leaves, grad_out))


def test_variance_is_accurate_for_a_large_mean(backend):
    x = torch.randn(1, 5000, 3) + 1e4
    _, variance = backend.compute_moments(x)
    assert_close(variance.double(), x.double().var(1, correction=0), rtol=1e-3, atol=0)
