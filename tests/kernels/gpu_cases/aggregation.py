"""The specializations of the extremum, rectified-message and residual kernels to compile: each tile and dtype."""

import torch

from semigcn.kernels.backend import Csr, Residual


def launch_kernels():
    from semigcn.kernels import cuda
    from semigcn.kernels.cuda.schedule import build_schedule

    indptr = torch.tensor([0, 5, 5], dtype=torch.int32)
    indices = torch.zeros(5, dtype=torch.int32)
    split_csr = Csr(indptr, indices, build_schedule(indptr, nnz=5, segment_size=2))

    for csr, dtype, num_channels in [(split_csr, torch.float32, 128), (Csr(indptr, indices), torch.float64, 7)]:
        x = torch.ones(2, num_channels, dtype=dtype)
        values = x.new_ones(5)
        edge_attr = x.new_ones(5, num_channels)
        residual = Residual(x, eps=x.new_ones(1))
        extrema = cuda.spmm_extremum(csr, values, x, is_minimum=dtype is torch.float64, count_ties=True)
        cuda.spmm_extremum_backward(csr, values, x, extrema, grad_out=x, compute_grad_values=True)
        cuda.sum_relu_messages(csr, indices, x, edge_attr, residual)
        cuda.sum_relu_messages_backward(csr, indices, x, edge_attr, x, residual, compute_grad_edge_attr=True)

    x = torch.ones(2, 40, dtype=torch.float16)
    cuda.spmm(Csr(indptr, indices), torch.ones(5), x, None, None, False, Residual(x, eps=x.new_ones(1)))
