"""The attention kernels: inference and training, in each dtype, with and without split rows and dropout."""

import torch

from semigcn.kernels import cuda
from semigcn.kernels.attention import AdditiveScore, AttentionInputs, AttentionMask
from semigcn.kernels.backend import Csr
from semigcn.kernels.cuda.schedule import build_schedule
from semigcn.kernels.dropout import Dropout


def launch_attention(csr, dtype, num_heads, num_channels, mask=None, is_training=True):
    x = torch.ones(2, num_heads * num_channels, dtype=dtype)
    values = torch.ones(5, dtype=torch.promote_types(dtype, torch.float32))
    alpha_src, alpha_dst = values.new_ones(2, 2 * num_heads).chunk(2, dim=1)
    inputs = AttentionInputs(AdditiveScore(alpha_dst, alpha_src, negative_slope=0.2), x, mask)
    bias = x[0].to(values) if is_training else None
    out, state = cuda.attention(csr, values, inputs, bias, save_state=is_training)
    if is_training:
        cuda.attention_backward(csr, values, csr, values, inputs, state, grad_out=out)


def launch_kernels():
    indptr = torch.tensor([0, 5, 5], dtype=torch.int32)
    indices = torch.zeros(5, dtype=torch.int32)
    csr = Csr(indptr, indices)
    split_csr = Csr(indptr, indices, build_schedule(indptr, nnz=5, segment_size=2))
    dropout = Dropout(0.5, seeds=indices[:1], steps=indices[:1])

    launch_attention(split_csr, torch.float32, 4, 32, AttentionMask(dropout, dst_ids=indptr, src_ids=indptr))
    launch_attention(csr, torch.bfloat16, 1, 3, AttentionMask(dropout, dst_ids=None, src_ids=None))
    launch_attention(split_csr, torch.float64, 1, 130, is_training=False)
