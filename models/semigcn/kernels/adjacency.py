"""The arguments and results of ``Backend.build_adjacency``, which turns a small edge list into a matrix in one call."""

from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

if TYPE_CHECKING:
    from .backend import Csr, Scaling


class AdjacencyRecipe(NamedTuple):
    """How an edge list becomes a normalized adjacency matrix.

    Attributes:
        source_row: The row of ``edge_index`` that holds the source nodes, which are the columns of the matrix.
        scaling: The normalization, or ``None`` to keep the weights.
        add_diagonal: Whether to append the entries ``(i, i)`` to the edges.
        self_loop_weight: The weight of those entries.
        allows_self_loops: Whether ``scaling`` gives the intended matrix for an input that has self-loops.
    """

    source_row: int
    scaling: "Scaling | None"
    add_diagonal: bool
    self_loop_weight: float
    allows_self_loops: bool = True


class SortedMatrix(NamedTuple):
    """A CSR matrix, and the index of each of its entries in the list that it was sorted from."""

    csr: "Csr"
    permutation: Tensor
    values: Tensor
