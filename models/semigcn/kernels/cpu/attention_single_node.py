"""GAT's node scores and attention as one call in each direction, for small graphs, where Python's overhead dominates.

It launches the kernels of the separate operations. Each operand is converted once, and intermediate results stay NumPy
arrays. Long rows are not split.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..attention import AttentionMask, VectorScore
from ..backend import Csr
from ..replay import launch
from .attention_kernels import build_attention_backward_kernel, build_attention_kernel
from .attention_node_kernels import node_scores_backward_kernel, node_scores_kernel
from .attention_weights import NUM_STATISTICS
from .compiler import jit_kernel
from .fused_attention import NO_SEGMENTS, WORK_PER_WEIGHT, choose_head_tiling, get_mask_arguments
from .operands import CACHE_LINE_BYTES, EMPTY_FLOAT_2D, EMPTY_FLOAT_3D, EMPTY_INT32_1D, MAX_TILE_BYTES, to_array
from .parallel import parallel_for


class SingleNodeState(NamedTuple):
    """The arrays that the backward pass reads. ``x_dst`` is ``x`` if the target nodes have no features of their own."""

    pattern: tuple[np.ndarray, ...]
    work: int
    x: np.ndarray
    x_dst: np.ndarray
    att_src: np.ndarray
    att_dst: np.ndarray
    negative_slope: float
    alpha_src: np.ndarray
    statistics: np.ndarray
    mask_arguments: tuple[Any, ...]


@jit_kernel()
def combine_terms_kernel(dst_terms: np.ndarray, src_terms: np.ndarray) -> None:
    """Replace the second term of each backward pass with the gradient of its node scores."""
    for node in range(dst_terms.shape[1]):
        for head in range(dst_terms.shape[2]):
            dst_terms[1, node, head] -= dst_terms[0, node, head] * dst_terms[2, node, head]
    for node in range(src_terms.shape[1]):
        for head in range(src_terms.shape[2]):
            src_terms[1, node, head] -= src_terms[2, node, head]


def _get_pattern_arguments(csr: Csr, values: Tensor) -> tuple[np.ndarray, ...]:
    """Return the attention kernels' arguments from ``indptr`` to ``segments``."""
    return csr.indptr.numpy(), csr.indices.numpy(), to_array(values), EMPTY_INT32_1D, NO_SEGMENTS


def attend_vectors(
    csr: Csr, values: Tensor, score: VectorScore, x: Tensor, bias: Tensor | None, mask: AttentionMask | None
) -> tuple[Tensor, SingleNodeState]:
    """Compute the node scores, and aggregate ``x`` with the softmax of their sums."""
    x_array = to_array(x)
    x_dst = x_array if score.x_dst is x else to_array(score.x_dst)
    att_src = to_array(score.att_src)
    att_dst = to_array(score.att_dst)
    _, num_heads, num_channels = att_src.shape
    dtype = x_array.dtype
    itemsize = dtype.itemsize

    alpha_src = np.empty((len(x_array), num_heads), dtype)
    alpha_dst = np.empty((len(x_dst), num_heads), dtype)
    if x_dst is x_array:
        launch(node_scores_kernel, x_array, att_src, att_dst, alpha_src, alpha_dst, 0, 1)
    else:
        launch(
            node_scores_kernel, x_array, att_src, EMPTY_FLOAT_3D[itemsize], alpha_src, EMPTY_FLOAT_2D[itemsize], 0, 1
        )
        launch(node_scores_kernel, x_dst, att_dst, EMPTY_FLOAT_3D[itemsize], alpha_dst, EMPTY_FLOAT_2D[itemsize], 0, 1)

    pattern = _get_pattern_arguments(csr, values)
    work = (len(pattern[1]) + 2 * len(x_dst)) * (att_src.nbytes // CACHE_LINE_BYTES + WORK_PER_WEIGHT * num_heads)
    negative_slope = float(score.negative_slope)
    mask_arguments = get_mask_arguments(mask)
    bias_array = EMPTY_FLOAT_2D[itemsize] if bias is None else to_array(bias)[None]
    out = x.new_empty((len(x_dst), att_src.size))
    statistics = np.empty((len(x_dst), NUM_STATISTICS, num_heads), dtype)
    kernel = build_attention_kernel(*choose_head_tiling(num_channels, itemsize, MAX_TILE_BYTES))
    operands = (alpha_dst, alpha_src, negative_slope, x_array, bias_array)
    parallel_for(kernel, work, *pattern, *operands, out.numpy(), statistics, *mask_arguments)
    return out, SingleNodeState(
        pattern, work, x_array, x_dst, att_src, att_dst, negative_slope, alpha_src, statistics, mask_arguments
    )


def attend_vectors_backward(
    transposed_csr: Csr, transposed_values: Tensor, state: SingleNodeState, grad_out: Tensor
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Return the gradients of ``x``, of ``x_dst`` unless that is ``x``, of ``att_src`` and of ``att_dst``."""
    pattern, work, x, x_dst, att_src, att_dst, negative_slope, alpha_src, statistics, mask_arguments = state
    _, num_heads, num_channels = att_src.shape
    no_array = EMPTY_FLOAT_2D[x.itemsize]
    grad_out_array = to_array(grad_out)
    kernel = build_attention_backward_kernel(*choose_head_tiling(num_channels, x.itemsize, MAX_TILE_BYTES // 2))

    dst_terms = np.empty((3, len(x_dst), num_heads), x.dtype)
    operands = (statistics, no_array, alpha_src, negative_slope, grad_out_array, x)
    parallel_for(kernel, work, *pattern, *operands, no_array, dst_terms, *mask_arguments)

    src_terms = np.empty((3, len(x), num_heads), x.dtype)
    grad_x = grad_out.new_empty(x.shape)
    grad_x_array = grad_x.numpy()
    operands = (statistics, dst_terms[0], alpha_src, negative_slope, x, grad_out_array)
    transposed_pattern = _get_pattern_arguments(transposed_csr, transposed_values)
    parallel_for(kernel, work, *transposed_pattern, *operands, grad_x_array, src_terms, *mask_arguments)
    launch(combine_terms_kernel, dst_terms, src_terms)

    grad_x_dst = None
    grad_att_src = grad_out.new_empty(att_src.shape)
    grad_att_dst = grad_out.new_empty(att_src.shape)
    no_att = EMPTY_FLOAT_3D[x.itemsize]
    if x_dst is x:
        outputs = (grad_x_array, grad_att_src.numpy(), grad_att_dst.numpy())
        launch(node_scores_backward_kernel, x, att_src, att_dst, src_terms[1], dst_terms[1], True, *outputs, 0, 1)
    else:
        outputs = (grad_x_array, grad_att_src.numpy(), no_att)
        launch(node_scores_backward_kernel, x, att_src, no_att, src_terms[1], no_array, True, *outputs, 0, 1)
        grad_x_dst = grad_out.new_empty(x_dst.shape)
        outputs = (grad_x_dst.numpy(), grad_att_dst.numpy(), no_att)
        launch(node_scores_backward_kernel, x_dst, att_dst, no_att, dst_terms[1], no_array, False, *outputs, 0, 1)
    return grad_x, grad_x_dst, grad_att_src, grad_att_dst
