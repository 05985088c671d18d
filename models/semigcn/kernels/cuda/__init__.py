"""The CUDA backend: Triton kernels, and the launchers that allocate their outputs.

Sorting, batch normalization and ungrouped dense products use the reference backend. Tile sizes depend only on the
number of channels: autotuning them for the size of a graph would start again on every mini-batch.

:class:`~semigcn.kernels.backend.Backend` documents the arguments and the shapes of the launchers.
"""

from ..reference import (
    batch_norm_relu,
    batch_norm_relu_backward,
    build_adjacency,
    compute_moments,
    coo_to_csr,
    edge_list_kernels,
    indptr_to_index,
    interleave_identity,
    matmul,
    normalize_adjacency,
    relu_backward,
    sum_projected_messages,
    sum_projected_messages_backward,
    sum_rows,
    transpose_csr,
    transpose_dense,
)
from . import attention_stages
from .dense import adam_step, cross_entropy
from .extremum import spmm_extremum, spmm_extremum_backward
from .fingerprint import compute_fingerprint
from .fused_attention import attention, attention_backward
from .relu_messages import sum_relu_messages, sum_relu_messages_backward
from .schedule import create_csr
from .segment_products import segment_matmul, segment_outer_product
from .sparse import sddmm, spmm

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
