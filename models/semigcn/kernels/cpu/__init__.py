"""The CPU backend: Numba kernels, and the launchers that allocate their outputs.

:class:`~semigcn.kernels.backend.Backend` documents the arguments and the shapes of the launchers.
"""

from . import attention_stages
from . import edge_list as edge_list_kernels
from .adjacency import build_adjacency
from .batch_norm import batch_norm_relu, batch_norm_relu_backward, compute_moments
from .csr_construction import (
    coo_to_csr,
    indptr_to_index,
    interleave_identity,
    normalize_adjacency,
    transpose_csr,
)
from .dense import adam_step, cross_entropy, relu_backward
from .extremum import spmm_extremum, spmm_extremum_backward
from .fingerprint import compute_fingerprint
from .fused_attention import attention, attention_backward
from .gemm import matmul, segment_matmul, segment_outer_product, transpose_dense
from .projected_messages import sum_projected_messages, sum_projected_messages_backward
from .relu_messages import sum_relu_messages, sum_relu_messages_backward
from .row_sums import sum_rows
from .sparse import create_csr, sddmm, spmm

# segment_matmul and segment_outer_product take an index of rows, which they gather or scatter in the same pass.
FUSES_SEGMENT_INDEX = True

__all__ = [
    "adam_step",
    "attention",
    "attention_backward",
    "attention_stages",
    "batch_norm_relu",
    "batch_norm_relu_backward",
    "build_adjacency",
    "compute_fingerprint",
    "compute_moments",
    "coo_to_csr",
    "create_csr",
    "cross_entropy",
    "edge_list_kernels",
    "indptr_to_index",
    "interleave_identity",
    "matmul",
    "normalize_adjacency",
    "relu_backward",
    "sddmm",
    "segment_matmul",
    "segment_outer_product",
    "spmm",
    "spmm_extremum",
    "spmm_extremum_backward",
    "sum_projected_messages",
    "sum_projected_messages_backward",
    "sum_relu_messages",
    "sum_relu_messages_backward",
    "sum_rows",
    "transpose_csr",
    "transpose_dense",
]
