"""A graph for out-of-core training, whose adjacency matrix may be memory-mapped."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ..errors import InputError
from ..utils.spill import SpillContext
from . import norm_terms
from .csr_rows import CsrRows, ScaledCsrRows
from .normalization import Normalization, compute_diagonal, compute_scales, get_formula


class MappedGraph:
    """A float32 graph on the CPU that gives the neighbor sampler normalized rows, using only O(num_nodes) memory.

    Args:
        adjacency: The adjacency matrix, whose row ``i`` lists the edges into node ``i``. It must have no self-loops.
        spill: Where to store per-node results that are computed on this graph, such as the outputs of a layer.
    """

    flow = "source_to_target"
    dtype = torch.float32

    def __init__(self, adjacency: CsrRows, spill: SpillContext) -> None:
        self.adjacency = adjacency
        self.spill = spill
        self.num_nodes = len(adjacency)
        self.nodes = torch.arange(self.num_nodes, dtype=torch.int32, device="cpu")
        self._scaled_rows: dict[Normalization, ScaledCsrRows] = {}

    def get_degree(self) -> Tensor:
        """Return the weighted in-degree of each node, shape ``[num_nodes]``."""
        return self._degree

    @cached_property
    def _degree(self) -> Tensor:
        if self.adjacency.values is None:
            return self.adjacency.indptr.diff().float()
        row_sums = [
            torch.segment_reduce(chunk.values, "sum", offsets=chunk.pattern.csr.indptr)
            for _, chunk in self.adjacency.iter_chunks(num_channels=1)
        ]
        return torch.cat(row_sums)

    def get_scaled_rows(self, normalization: Normalization) -> ScaledCsrRows:
        """Return the normalized adjacency matrix in the format that the neighbor sampler reads.

        Raises:
            InputError: If the normalization is unknown, or is a Laplacian.
        """
        if normalization not in self._scaled_rows:
            self._scaled_rows[normalization] = self._build_scaled_rows(normalization)
        return self._scaled_rows[normalization]

    def _build_scaled_rows(self, normalization: Normalization) -> ScaledCsrRows:
        """Evaluate the scales and the diagonal of the normalization's formula, leaving the edges unmodified."""
        formula = get_formula(normalization, self.flow)
        if formula.is_laplacian:
            raise InputError("a Laplacian cannot be sampled from a memory-mapped graph; choose another layer")
        matrix = replace(self.adjacency, values=None) if formula.is_binary else self.adjacency

        # The graph has no self-loops, so all edits that add some add one to every node.
        added_loops = None
        if formula.self_loops not in (norm_terms.KEEP_LOOPS, norm_terms.REMOVE_LOOPS):
            self_loop_weight = 1.0 if formula.is_binary else normalization.self_loop_weight
            added_loops = torch.full((), self_loop_weight, dtype=self.dtype, device="cpu").expand(self.num_nodes)

        if formula.row_scale == norm_terms.INVERSE_ROW_NNZ:
            return ScaledCsrRows(matrix, row_scale=1 / matrix.indptr.diff().clamp(min=1), diagonal=added_loops)
        if formula.degree == norm_terms.NO_DEGREE:
            return ScaledCsrRows(matrix, diagonal=added_loops)
        assert formula.degree == norm_terms.IN_DEGREE
        degree = self.get_degree() if added_loops is None else added_loops + self.get_degree()
        row_scale, column_scale = compute_scales(formula, degree)
        diagonal = compute_diagonal(formula, degree, added_loops, row_scale, column_scale)
        return ScaledCsrRows(matrix, row_scale, column_scale, diagonal)
