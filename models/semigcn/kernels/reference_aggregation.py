"""The reference backend's aggregations that are not linear: extrema, and sums of rectified messages.

The backward functions consist of differentiable operators. :class:`~semigcn.kernels.backend.Backend` documents the
arguments and the shapes.
"""

import torch
from torch import Tensor

from .backend import Csr, EdgeLinear, Extrema, Residual
from .entry_chunks import iterate_entry_chunks


def add_residual(row_sums: Tensor, residual: Residual | None) -> Tensor:
    """Return the weighted sum of ``row_sums`` and the residual, if there is one."""
    if residual is None:
        return row_sums
    weight = residual.weight if residual.eps is None else residual.weight + residual.eps.to(row_sums.dtype)
    is_unweighted = isinstance(residual.sum_weight, float) and residual.sum_weight == 1
    weighted_sums = row_sums if is_unweighted else residual.sum_weight * row_sums
    return weighted_sums + weight * residual.x.to(row_sums.dtype)


def spmm_extremum(csr: Csr, values: Tensor, x: Tensor, is_minimum: bool, count_ties: bool) -> Extrema:
    """Compute the maximum or minimum of ``A[i, j] * x[j]`` over the entries of each row ``i``."""
    num_channels = x.size(1)
    out = x.new_full((len(csr.indptr) - 1, num_channels), torch.inf if is_minimum else -torch.inf)
    for start, rows, columns in iterate_entry_chunks(csr, num_channels):
        messages = values[start : start + len(rows), None] * x.index_select(0, columns)
        out.scatter_reduce_(0, rows.long()[:, None].expand_as(messages), messages, "amin" if is_minimum else "amax")
    out.masked_fill_(csr.indptr.diff()[:, None] == 0, 0)
    if not count_ties:
        return Extrema(out, None)

    tie_counts = (out == 0).to(x.dtype)
    for start, rows, columns in iterate_entry_chunks(csr, num_channels):
        messages = values[start : start + len(rows), None] * x.index_select(0, columns)
        tie_counts.index_add_(0, rows.long(), (messages == out.index_select(0, rows)).to(x.dtype))
    return Extrema(out, tie_counts.masked_fill_(out.isnan(), torch.nan))


def spmm_extremum_backward(
    transposed_csr: Csr,
    transposed_values: Tensor,
    x: Tensor,
    extrema: Extrema,
    grad_out: Tensor,
    compute_grad_values: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradients of :func:`spmm_extremum` for ``x`` and, optionally, for ``transposed_values``."""
    assert extrema.tie_counts is not None
    grad_per_tie = grad_out / extrema.tie_counts
    grad_x = torch.zeros_like(x)
    grad_value_chunks = [x.new_empty(0)]
    for start, sources, targets in iterate_entry_chunks(transposed_csr, x.size(1)):
        weights = transposed_values[start : start + len(sources), None]
        source_x = x.index_select(0, sources)
        is_selected = weights * source_x == extrema.out.index_select(0, targets)
        grad_messages = is_selected * grad_per_tie.index_select(0, targets)
        grad_x = grad_x.index_add(0, sources.long(), weights * grad_messages)
        if compute_grad_values:
            grad_value_chunks.append((grad_messages * source_x).sum(1))
    return grad_x, torch.cat(grad_value_chunks) if compute_grad_values else None


def sum_relu_messages(csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, residual: Residual | None) -> Tensor:
    """Sum ``relu(x[j] + edge_attr[e])`` over the entries of each row, and add the residual."""
    row_sums = x.new_zeros(len(csr.indptr) - 1, x.size(1))
    for start, rows, columns in iterate_entry_chunks(csr, x.size(1)):
        messages = x.index_select(0, columns) + edge_attr.index_select(0, edge_ids[start : start + len(rows)])
        row_sums = row_sums.index_add(0, rows.long(), messages.relu())
    return add_residual(row_sums, residual)


def sum_relu_messages_backward(
    transposed_csr: Csr,
    edge_ids: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    grad_out: Tensor,
    residual: Residual | None,
    compute_grad_edge_attr: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradients of :func:`sum_relu_messages` for ``x``, plus the residual, and for ``edge_attr``."""
    grad_x = torch.zeros_like(x)
    grad_message_chunks = [edge_attr[:0]]
    for start, sources, targets in iterate_entry_chunks(transposed_csr, x.size(1)):
        messages = x.index_select(0, sources) + edge_attr.index_select(0, edge_ids[start : start + len(sources)])
        grad_messages = torch.where(messages <= 0, 0, grad_out.index_select(0, targets))
        grad_x = grad_x.index_add(0, sources.long(), grad_messages)
        if compute_grad_edge_attr:
            grad_message_chunks.append(grad_messages)
    grad_edge_attr = None
    if compute_grad_edge_attr:
        grad_edge_attr = torch.cat(grad_message_chunks).index_select(0, edge_ids.argsort())
    return add_residual(grad_x, residual), grad_edge_attr


def sum_projected_messages(
    csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, linear: EdgeLinear, residual: Residual | None
) -> Tensor:
    """Sum ``relu(x[j] + linear(edge_attr[e]))`` over the entries of each row, and add the residual."""
    return sum_relu_messages(csr, edge_ids, x, torch.nn.functional.linear(edge_attr, *linear), residual)


def sum_projected_messages_backward(
    transposed_csr: Csr,
    edge_ids: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    linear: EdgeLinear,
    grad_out: Tensor,
    residual: Residual | None,
) -> tuple[Tensor, EdgeLinear]:
    """Return the gradients of :func:`sum_projected_messages` for ``x``, plus the residual, and for ``linear``."""
    projected = torch.nn.functional.linear(edge_attr, *linear)
    grad_x, grad_projected = sum_relu_messages_backward(
        transposed_csr, edge_ids, x, projected, grad_out, residual, True
    )
    assert grad_projected is not None
    return grad_x, EdgeLinear(grad_projected.T @ edge_attr, None if linear.bias is None else grad_projected.sum(0))
