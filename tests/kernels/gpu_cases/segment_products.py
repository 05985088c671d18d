"""The specializations of the grouped product to compile."""

import torch

from semigcn.kernels import cuda
from semigcn.kernels.matmul_segments import MatmulSegments

SHARED_MEMORY_KERNELS = {"segment_matmul_kernel", "segment_outer_product_kernel"}


def launch_kernels():
    segments = MatmulSegments([300, 0])
    original_precision = torch.backends.cuda.matmul.fp32_precision
    cases = [(torch.float32, "ieee", 64, 64), (torch.float32, "tf32", 70, 1), (torch.float64, "ieee", 7, 40)]
    for dtype, precision, in_channels, out_channels in cases:
        torch.backends.cuda.matmul.fp32_precision = precision
        x = torch.ones(300, in_channels, dtype=dtype)
        weights = torch.ones(2, in_channels, out_channels, dtype=dtype)
        out = cuda.segment_matmul(x, weights, segments)
        cuda.segment_outer_product(x, out, segments)
        if dtype is torch.float32 and precision == "ieee":
            cuda.segment_matmul(out, weights.mT, segments)
    torch.backends.cuda.matmul.fp32_precision = original_precision
