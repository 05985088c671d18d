"""The specializations of SpMM and SDDMM to compile: each tile, dtype, dropout target and kind of schedule."""

import torch

from semigcn.kernels.backend import Csr
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget


def launch_kernels():
    from semigcn.kernels import cuda
    from semigcn.kernels.cuda.schedule import build_schedule

    indptr = torch.tensor([0, 5, 5], dtype=torch.int32)
    indices = torch.zeros(5, dtype=torch.int32)
    csr = Csr(indptr, indices)
    split_csr = Csr(indptr, indices, build_schedule(indptr, nnz=5, segment_size=2))
    steps = torch.tensor([0, 5], dtype=torch.int32)
    dropout = Dropout(0.5, seeds=steps, steps=steps)

    for dtype, num_channels, dropout_target in [
        (torch.float32, 16, DropoutTarget.VALUES),
        (torch.float64, 1, DropoutTarget.OUTPUT),
        (torch.float16, 130, DropoutTarget.INPUT),
        (torch.bfloat16, 7, DropoutTarget.OUTPUT),
    ]:
        x = torch.ones(2, 2, num_channels, dtype=dtype)
        values = torch.ones(5, dtype=torch.promote_types(dtype, torch.float32))
        mask = DropoutMask(dropout, dropout_target, rng_offsets=indices)
        cuda.spmm(split_csr, values, x, mask, bias=x[0].to(values), relu=True)
        cuda.sddmm(csr, x, x)

    cuda.spmm(csr, torch.ones(5), torch.ones(2, 40), mask=None, bias=None, relu=False)
    cuda.spmm(split_csr, torch.ones(5), torch.ones(2, 128), mask=None, bias=None, relu=False)
