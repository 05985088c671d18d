"""The reference backend: torch operators only, on any device.

:class:`~semigcn.kernels.backend.Backend` documents the arguments and the shapes.
"""

import torch
from torch import Tensor

from . import reference_attention_stages
from .adjacency import AdjacencyRecipe
from .backend import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON, AdamState, Csr, Residual, Scaling
from .batch_norm import batch_norm_relu as batch_norm_relu
from .batch_norm import batch_norm_relu_backward as batch_norm_relu_backward
from .batch_norm import compute_moments as compute_moments
from .dropout import DropoutMask, DropoutTarget, materialize_mask
from .entry_chunks import indptr_to_index as indptr_to_index
from .entry_chunks import iterate_entry_chunks
from .fingerprint import TensorFingerprint
from .matmul_segments import MatmulSegments
from .reference_aggregation import add_residual
from .reference_aggregation import spmm_extremum as spmm_extremum
from .reference_aggregation import spmm_extremum_backward as spmm_extremum_backward
from .reference_aggregation import sum_projected_messages as sum_projected_messages
from .reference_aggregation import sum_projected_messages_backward as sum_projected_messages_backward
from .reference_aggregation import sum_relu_messages as sum_relu_messages
from .reference_aggregation import sum_relu_messages_backward as sum_relu_messages_backward
from .reference_attention import attention as attention
from .reference_attention import attention_backward as attention_backward

attention_stages = reference_attention_stages
edge_list_kernels = None


def create_csr(indptr: Tensor, indices: Tensor) -> Csr:
    """Wrap CSR index arrays. Torch's operators need no schedule."""
    return Csr(indptr, indices)


def coo_to_csr(rows: Tensor, columns: Tensor, num_rows: int, add_diagonal: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Convert COO indices to CSR with a stable sort. Return ``indptr``, ``indices`` and the permutation."""
    rows = rows.int()
    columns = columns.int()
    row_range = torch.arange(num_rows + 1, dtype=torch.int32, device=rows.device)
    if add_diagonal:
        rows = torch.cat([rows, row_range[:-1]])
        columns = torch.cat([columns, row_range[:-1]])
    sorted_rows, permutation = rows.sort(stable=True)
    indptr = torch.searchsorted(sorted_rows, row_range, out_int32=True)
    return indptr, columns.index_select(0, permutation), permutation.int()


def build_adjacency(
    edge_index: Tensor, edge_weight: Tensor | None, shape: tuple[int, int], dtype: torch.dtype, recipe: AdjacencyRecipe
) -> None:
    """Return ``None``: only the CPU backend has such a kernel."""
    return None


def transpose_csr(csr: Csr, num_columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the ``indptr``, ``indices`` and permutation of the transpose."""
    return coo_to_csr(csr.indices, indptr_to_index(csr), num_columns, False)


def interleave_identity(csr: Csr, values: Tensor, row_stride: int, column_stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Interleave the rows or the columns of a CSR matrix with those of the identity."""
    num_rows = len(csr.indptr) - 1
    diagonal = torch.arange(num_rows, dtype=torch.int32, device=values.device)
    rows = torch.cat([indptr_to_index(csr) * row_stride, diagonal * row_stride + (row_stride - 1)])
    columns = torch.cat([csr.indices * column_stride, diagonal * column_stride + (column_stride - 1)])
    indptr, indices, permutation = coo_to_csr(rows, columns, row_stride * num_rows, add_diagonal=False)
    return indptr, indices, torch.cat([values, values.new_ones(num_rows)]).index_select(0, permutation)


def normalize_adjacency(
    csr: Csr, permutation: Tensor, edge_weight: Tensor, scaling: Scaling, self_loop_weight: float
) -> None:
    """Return ``None``: this backend has no fused normalization, so the caller uses torch operators."""
    return None


def _apply_bias_and_relu(out: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    if bias is not None:
        out = out + bias.unsqueeze(-2)
    return out.relu_() if relu else out


def spmm(
    csr: Csr,
    values: Tensor,
    x: Tensor,
    mask: DropoutMask | None,
    bias: Tensor | None,
    relu: bool,
    residual: Residual | None = None,
) -> Tensor:
    """Compute ``A @ x`` with dropout, residual, bias and ReLU, by gather and scatter-add on chunks of entries."""
    out_dtype = x.dtype
    weights = values.unsqueeze(-1)
    x = x.to(values.dtype)
    if mask and mask.target is DropoutTarget.VALUES:
        weights = weights * materialize_mask(mask, x)
    if mask and mask.target is DropoutTarget.INPUT:
        x = x * materialize_mask(mask, x)

    empty_messages = weights.narrow(-2, 0, 0) * x.narrow(-2, 0, 0)  # has the leading dimensions of the result
    run_shape = empty_messages.shape[:-2]
    num_channels = x.size(-1)
    out = empty_messages.new_zeros(*run_shape, len(csr.indptr) - 1, num_channels)
    for start, rows, columns in iterate_entry_chunks(csr, run_shape.numel() * num_channels):
        messages = weights.narrow(-2, start, len(rows)) * x.index_select(-2, columns)
        out.index_add_(-2, rows.long(), messages)

    if mask and mask.target is DropoutTarget.OUTPUT:
        out = out * materialize_mask(mask, x)
    return _apply_bias_and_relu(add_residual(out, residual), bias, relu).to(out_dtype)


def sddmm(csr: Csr, left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right.mT``, summed over the runs, at the entries of ``csr``."""
    if left.element_size() < 4:
        left = left.float()
        right = right.float()
    chunks = [
        (left.index_select(1, rows) * right.index_select(1, columns)).sum((0, 2))
        for _, rows, columns in iterate_entry_chunks(csr, len(left) * left.size(-1))
    ]
    return torch.cat(chunks) if chunks else left.new_empty(0)


def matmul(left: Tensor, right: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """Compute ``left @ right``, followed by the optional bias and ReLU."""
    return _apply_bias_and_relu(left @ right, bias, relu)


def segment_matmul(left: Tensor, right: Tensor, segments: MatmulSegments) -> Tensor:
    """Multiply segment ``s`` of the rows of ``left`` by ``right[s]``."""
    return torch.cat([segment @ weight for segment, weight in zip(left.split(segments.sizes), right, strict=True)])


def segment_outer_product(left: Tensor, right: Tensor, segments: MatmulSegments) -> Tensor:
    """Compute ``left[rows].T @ right[rows]`` for the rows of each segment."""
    pairs = zip(left.split(segments.sizes), right.split(segments.sizes), strict=True)
    return torch.stack([left_segment.T @ right_segment for left_segment, right_segment in pairs])


def transpose_dense(matrices: Tensor) -> Tensor:
    """Return a contiguous copy of ``matrices.mT``."""
    return matrices.mT.clone(memory_format=torch.contiguous_format)


def sum_rows(x: Tensor) -> Tensor:
    """Return ``x.sum(-2)``."""
    return x.sum(-2)


def relu_backward(grad_out: Tensor, out: Tensor) -> Tensor:
    """Return ``grad_out`` with zeros where ``out``, which may be boolean, is not positive."""
    if out.dtype is torch.bool:
        return torch.where(out, grad_out, 0)
    return torch.ops.aten.threshold_backward(grad_out, out, 0)


def cross_entropy(
    logits: Tensor, target: Tensor, compute_grad: bool, sample_weight: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Return each run's mean cross-entropy (a weighted sum with ``sample_weight``) and, optionally, its gradient."""
    log_proba = logits.log_softmax(-1)
    node_weight = 1 / len(target) if sample_weight is None else sample_weight[..., None]
    target_index = target.expand(len(logits), -1)[..., None]
    loss = -(log_proba.gather(-1, target_index) * node_weight).sum((1, 2))
    if not compute_grad:
        return loss, None
    grad_logits = (log_proba.exp() - torch.zeros_like(logits).scatter_(-1, target_index, 1.0)) * node_weight
    return loss, grad_logits


def adam_step(state: AdamState, grad: Tensor, steps: Tensor, lr: float, weight_decay: float) -> Tensor:
    """Update ``state`` in place by one Adam step. Return the squared norm of each run's updated parameter."""
    param, exp_avg, exp_avg_sq = state
    step = steps[:, None].to(param.dtype)
    grad = grad + weight_decay * param
    exp_avg.lerp_(grad, 1 - ADAM_BETA1)
    exp_avg_sq.lerp_(grad.square(), 1 - ADAM_BETA2)
    bias_correction1 = 1 - ADAM_BETA1**step
    bias_correction2 = 1 - ADAM_BETA2**step
    param -= lr * (exp_avg / bias_correction1) / ((exp_avg_sq / bias_correction2).sqrt() + ADAM_EPSILON)
    return param.square().sum(1, keepdim=True)


def compute_fingerprint(tensor: Tensor) -> object:
    """Return a copy of ``tensor``, wrapped so that ``==`` compares all its elements."""
    return TensorFingerprint(tensor.detach().clone(), tensor)
