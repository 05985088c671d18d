"""Second derivatives with respect to the values of torch's sparse tensors.

The backward passes of the constructors, and of ``values`` for the compressed layouts, are not differentiable, so a
gradient penalty would silently be zero. Hooks on those nodes recompute the same results with differentiable operators.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from .._compat.torch_tensors import SPARSE_CONSTRUCTOR_NODE_NAMES, get_constructed_tensor, get_coo_indices

# How many operators, such as coalesce, t and to_sparse_csr, may lie between the constructor and a layer.
MAX_SEARCH_DEPTH = 6

_REPAIRED_KEY = "semigcn_is_differentiable"


def enable_double_backward(matrix: Tensor, rows: Tensor, columns: Tensor, values: Tensor) -> None:
    """Make the gradient differentiable on its way from ``values = matrix.values()`` to the constructor's argument."""
    if values.grad_fn is None:
        return
    if not matrix.is_sparse:
        values.grad_fn.register_hook(partial(_scatter_grad_values, rows, columns, matrix.shape, matrix.layout))
    nodes = set() if matrix.grad_fn is None else {matrix.grad_fn}
    for _ in range(MAX_SEARCH_DEPTH + 1):
        earlier_nodes: set[Node] = set()
        for node in nodes:
            metadata: Any = node.metadata  # a dictionary, which torch annotates as a method
            if node.name() not in SPARSE_CONSTRUCTOR_NODE_NAMES:
                earlier_nodes.update(earlier for earlier, _ in node.next_functions if earlier is not None)
            elif _REPAIRED_KEY not in metadata:
                metadata[_REPAIRED_KEY] = True
                with suppress(RuntimeError):  # an earlier backward pass has freed the node's saved tensors
                    node.register_hook(partial(_gather_grad_values, get_constructed_tensor(node)))
        nodes = earlier_nodes


def _scatter_grad_values(
    rows: Tensor,
    columns: Tensor,
    shape: torch.Size,
    layout: torch.layout,
    grad_inputs: tuple[Tensor | None, ...],
    grad_outputs: tuple[Tensor | None, ...],
) -> tuple[Tensor] | None:
    """With ``create_graph=True``, recompute the gradient of a compressed matrix from that of its values."""
    [grad_values] = grad_outputs
    if not torch.is_grad_enabled() or grad_values is None or not grad_values.requires_grad:
        return None
    indices = torch.stack([rows, columns]).long()
    grad_matrix = torch.sparse_coo_tensor(indices, grad_values, shape, check_invariants=False)
    return (grad_matrix.coalesce().to_sparse(layout=layout),)


def _gather_grad_values(
    matrix: Tensor, grad_inputs: tuple[Tensor | None, ...], grad_outputs: tuple[Tensor | None, ...]
) -> tuple[Tensor] | None:
    """With ``create_graph=True``, recompute the gradient of the values of a constructed ``matrix``."""
    [grad_matrix] = grad_outputs
    if not torch.is_grad_enabled() or grad_matrix is None or not grad_matrix.requires_grad or matrix.dim() != 2:
        return None
    indices = _list_indices(matrix)
    if indices is None:
        return None
    if grad_matrix.layout is torch.strided:
        return (grad_matrix[indices[0], indices[1]],)
    grad_matrix = (grad_matrix if grad_matrix.is_sparse else grad_matrix.to_sparse()).coalesce()
    rows, columns = grad_matrix.indices()
    values = grad_matrix.values()

    # A last entry with the value zero stands for the positions that the gradient does not have.
    num_rows, num_columns = grad_matrix.shape[:2]
    keys = torch.cat([rows * num_columns + columns, rows.new_full((1,), num_rows * num_columns)])
    values = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    expected_keys = indices[0] * num_columns + indices[1]
    entry = torch.searchsorted(keys, expected_keys)
    return (values[torch.where(keys[entry] == expected_keys, entry, -1)],)


def _list_indices(matrix: Tensor) -> Tensor | None:
    """Return the row and column of each stored value, shape ``[2, nnz]``; ``None`` for blocks or dense dimensions."""
    if matrix.dense_dim() > 0:
        return None
    if matrix.layout is torch.sparse_csr:
        return torch.stack([torch.repeat_interleave(matrix.crow_indices().diff()), matrix.col_indices()]).long()
    if matrix.layout is torch.sparse_csc:
        return torch.stack([matrix.row_indices(), torch.repeat_interleave(matrix.ccol_indices().diff())]).long()
    return get_coo_indices(matrix) if matrix.is_sparse else None
