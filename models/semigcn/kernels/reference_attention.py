"""Attention for the reference backend: torch operators on chunks of entries, with no data-dependent shapes.

The backward pass needs no state and is differentiable, so every backend uses it for higher derivatives.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .attention import AttentionGradients, AttentionInputs, AttentionMask, AttentionState, compute_attention_counter
from .backend import Csr
from .dropout import derive_key, hash_int32

MAX_CHUNK_NUMEL = 2**24  # limits each [nnz, num_heads, num_channels] temporary


class _ScoredEntries(NamedTuple):
    """A chunk of the entries of a matrix, with their scores.

    Attributes:
        rows: Shape ``[nnz]``. The row and the column of an entry that is not attended are zero.
        columns: Shape ``[nnz]``.
        is_attended: Shape ``[nnz, 1]``.
        scores: Shape ``[nnz, num_heads]``; ``-inf`` for an entry that is not attended.
    """

    rows: Tensor
    columns: Tensor
    is_attended: Tensor
    scores: Tensor

    def gather(self, tensor: Tensor, index: Tensor, fill_value: float = 0.0) -> Tensor:
        """Return ``tensor[index]``, with ``fill_value`` for the entries that are not attended."""
        is_attended = self.is_attended if tensor.dim() == 2 else self.is_attended[..., None]
        return torch.where(is_attended, tensor.index_select(0, index), fill_value)


def _iterate_scored_entries(csr: Csr, values: Tensor, inputs: AttentionInputs) -> Iterator[_ScoredEntries]:
    """Yield the entries of the matrix in chunks whose temporaries fit in ``MAX_CHUNK_NUMEL``."""
    alpha_dst, alpha_src, negative_slope = inputs.score
    nnz = len(values) if len(alpha_dst) and len(alpha_src) else 0
    chunk_nnz = max(1, MAX_CHUNK_NUMEL // max(1, inputs.x.size(1)))
    for start in range(0, max(1, nnz), chunk_nnz):  # an empty chunk keeps the results in the autograd graph
        end = min(start + chunk_nnz, nnz)
        entries = torch.arange(start, end, dtype=torch.int32, device=values.device)
        rows = torch.searchsorted(csr.indptr, entries, right=True) - 1
        columns = csr.indices[start:end].long()
        is_attended = (values[start:end] != 0) & (rows < len(alpha_dst)) & (columns < len(alpha_src))
        rows = rows * is_attended
        columns = columns * is_attended
        logits = alpha_dst.index_select(0, rows) + alpha_src.index_select(0, columns)
        scores = torch.where(is_attended[:, None], torch.nn.functional.leaky_relu(logits, negative_slope), -torch.inf)
        yield _ScoredEntries(rows, columns, is_attended[:, None], scores)


def _iterate_coefficients(csr: Csr, values: Tensor, inputs: AttentionInputs) -> Iterator[tuple[_ScoredEntries, Tensor]]:
    """Yield each chunk of entries with its attention coefficients before dropout, shape ``[nnz, num_heads]``."""
    alpha_dst = inputs.score.alpha_dst
    row_max = alpha_dst.new_full(alpha_dst.shape, torch.finfo(alpha_dst.dtype).min)
    row_sum = alpha_dst.new_zeros(alpha_dst.shape)
    for chunk in _iterate_scored_entries(csr, values, inputs):  # online softmax
        row_index = chunk.rows[:, None].expand_as(chunk.scores)
        new_max = row_max.scatter_reduce(0, row_index, chunk.scores.detach(), "amax")
        numerators = (chunk.scores - chunk.gather(new_max, chunk.rows)).exp()
        row_sum = (row_sum * (row_max - new_max).exp()).index_add(0, chunk.rows, numerators)
        row_max = new_max

    for chunk in _iterate_scored_entries(csr, values, inputs):
        numerators = (chunk.scores - chunk.gather(row_max, chunk.rows)).exp()
        yield chunk, numerators / chunk.gather(row_sum, chunk.rows, fill_value=1.0)


def drop_coefficients(rows: Tensor, columns: Tensor, coefficients: Tensor, mask: AttentionMask | None) -> Tensor:
    """Zero the coefficients of the entries ``(rows, columns)`` that ``mask`` drops, and scale the others."""
    if mask is None:
        return coefficients
    dropout = mask.dropout
    num_heads = coefficients.size(1)
    dst_ids = rows.int() if mask.dst_ids is None else mask.dst_ids.index_select(0, rows)
    src_ids = columns.int() if mask.src_ids is None else mask.src_ids.index_select(0, columns)
    heads = torch.arange(num_heads, dtype=torch.int32, device=coefficients.device)
    counters = compute_attention_counter(dst_ids[:, None], src_ids[:, None], heads, num_heads)
    key1, key2 = derive_key(dropout.seeds, dropout.steps, dropout.layer)
    return torch.where(hash_int32(counters, key1, key2) < dropout.threshold, 0.0, coefficients * dropout.scale)


def _split_heads(features: Tensor, alpha: Tensor) -> Tensor:
    """Reshape ``features`` to ``[num_nodes, num_heads, num_channels]``, and cast them to the dtype of ``alpha``."""
    num_nodes, num_heads = alpha.shape
    return features.to(alpha.dtype).reshape(num_nodes, num_heads, features.size(1) // num_heads)


def attention(
    csr: Csr, values: Tensor, inputs: AttentionInputs, bias: Tensor | None, save_state: bool
) -> tuple[Tensor, AttentionState]:
    """Aggregate ``inputs.x`` with the softmax of the scores over each row, by gather and scatter-add."""
    x = _split_heads(inputs.x, inputs.score.alpha_src)
    out = x.new_zeros(len(inputs.score.alpha_dst), x.size(1) * x.size(2))
    for chunk, coefficients in _iterate_coefficients(csr, values, inputs):
        weights = drop_coefficients(chunk.rows, chunk.columns, coefficients, inputs.mask)
        messages = weights[..., None] * chunk.gather(x, chunk.columns)
        out.index_add_(0, chunk.rows, messages.flatten(1))
    if bias is not None:
        out = out + bias
    return out.to(inputs.x.dtype), ()


def attention_backward(
    csr: Csr,
    values: Tensor,
    transposed_csr: Csr,
    transposed_values: Tensor,
    inputs: AttentionInputs,
    state: AttentionState,
    grad_out: Tensor,
) -> AttentionGradients:
    """Backpropagate through :func:`attention`. ``grad_out`` may be a batched tensor, so nothing is summed in place."""
    alpha_dst, alpha_src, negative_slope = inputs.score
    x = _split_heads(inputs.x, alpha_src)
    grad_out = _split_heads(grad_out, alpha_dst)
    grad_x = x.new_zeros(x.shape)
    grad_alpha_dst = x.new_zeros(alpha_dst.shape)
    grad_alpha_src = x.new_zeros(alpha_src.shape)

    def compute_weighted_dots(chunk: _ScoredEntries, weights: Tensor) -> Tensor:
        return weights * (chunk.gather(grad_out, chunk.rows) * chunk.gather(x, chunk.columns)).sum(-1)

    delta = x.new_zeros(alpha_dst.shape)  # the dot product of grad_out and the output without its bias
    for chunk, coefficients in _iterate_coefficients(csr, values, inputs):
        weights = drop_coefficients(chunk.rows, chunk.columns, coefficients, inputs.mask)
        delta = delta.index_add(0, chunk.rows, compute_weighted_dots(chunk, weights))
        grad_x = grad_x.index_add(0, chunk.columns, weights[..., None] * chunk.gather(grad_out, chunk.rows))

    for chunk, coefficients in _iterate_coefficients(csr, values, inputs):
        weights = drop_coefficients(chunk.rows, chunk.columns, coefficients, inputs.mask)
        grad_scores = compute_weighted_dots(chunk, weights) - coefficients * chunk.gather(delta, chunk.rows)
        is_positive = alpha_dst.index_select(0, chunk.rows) + alpha_src.index_select(0, chunk.columns) > 0
        grad_logits = torch.where(is_positive, grad_scores, negative_slope * grad_scores)
        grad_alpha_dst = grad_alpha_dst.index_add(0, chunk.rows, grad_logits)
        grad_alpha_src = grad_alpha_src.index_add(0, chunk.columns, grad_logits)
    return AttentionGradients(grad_x.reshape(inputs.x.shape).to(inputs.x.dtype), grad_alpha_dst, grad_alpha_src)
