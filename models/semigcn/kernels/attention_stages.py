"""The interface of the kernels from which attention is composed if it stores its coefficients.

A tensor of entries has shape ``[nnz, num_heads]``, in CSR order. Only a chunk of fixed size is ever expanded to all
channels. All operands have one dtype, float32 or float64, and indices are int32.
"""

from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from torch import Tensor

from .attention import AdditiveScore, AttentionMask, DynamicScore, EdgeFeatures

if TYPE_CHECKING:
    from .backend import Csr


class Entries(NamedTuple):
    """The attended entries of a matrix of shape ``[num_dst, num_src]``.

    Attributes:
        csr: Their sparsity pattern.
        rows: The row of each entry.
        edge_ids: The index of each entry in the list of edges that the matrix was built from.
    """

    csr: "Csr"
    rows: Tensor
    edge_ids: Tensor


class EntryGroups(NamedTuple):
    """The entries grouped by target or by source node, for sums over each group.

    Attributes:
        csr: A row for each group. Its indices select the rows of the dense operand.
        entry_index: The index in a tensor of entries of each entry of ``csr``. ``None`` stands for the identity.
    """

    csr: "Csr"
    entry_index: Tensor | None = None


class LogitGradients(NamedTuple):
    """The gradients of a dynamic score, from those of LeakyReLU's inputs.

    The first three still lack the factor ``att`` in each channel, so that they also give the gradient of ``att``.

    Attributes:
        x_dst: Shape ``[num_dst, width]``.
        x: Shape ``[num_src, width]``.
        edge_weight: Shape ``[width, edge_dim]``, if there are edge features.
        edge_attr: Shape ``[num_edges, edge_dim]``, if it is requested.
    """

    x_dst: Tensor
    x: Tensor
    edge_weight: Tensor | None
    edge_attr: Tensor | None


class AttentionStages(Protocol):
    """The stages of one backend. An argument that a stage consumes may be overwritten with its result."""

    @property
    def single_node(self) -> ModuleType | None:
        """The launchers that run all of GAT's attention in one call on a small graph, if the backend has them."""

    def compute_head_dots(
        self, rows: Tensor, columns: Tensor, left: Tensor, right: Tensor, num_heads: int, addend: Tensor | None
    ) -> Tensor:
        """Compute ``left[rows] · right[columns] + addend`` for each head, consuming ``addend``.

        ``left`` has ``width`` columns. ``right`` has as many, or ``num_channels`` that all heads share.
        """

    def aggregate_heads(
        self, groups: EntryGroups, weights: Tensor, x: Tensor, num_channels: int, bias: Tensor | None
    ) -> Tensor:
        """Sum the rows of ``x`` in each group, with the weight of each entry and head, and add ``bias``.

        ``x`` has ``width`` columns, or ``num_channels`` that all heads share. The result has ``width`` columns.
        """

    def add_head_sums(self, entries: Entries, weights: Tensor, left: Tensor, out: Tensor) -> None:
        """Add ``Σ_h weights[e, h] * left[rows[e], h]`` to ``out[edge_ids[e]]``, for each entry ``e``.

        ``out`` is contiguous, shape ``[num_edges, num_channels]``, and ``left`` has ``width`` columns.
        """

    def sum_entries(self, groups: EntryGroups, values: Tensor) -> Tensor:
        """Sum a tensor of entries over each group, shape ``[num_groups, num_heads]``."""

    def scatter_entries(self, entries: Entries, values: Tensor, num_edges: int) -> Tensor:
        """Permute a tensor of entries to the order of the edges, with zeros for the edges that are not attended."""

    def edge_softmax(self, entries: Entries, scores: Tensor, scale: float) -> Tensor:
        """Compute the softmax of ``scale * scores`` over each row, consuming ``scores``. ``scale`` is positive."""

    def edge_softmax_backward(
        self, entries: Entries, coefficients: Tensor, weights: Tensor, grad_weights: Tensor, scale: float
    ) -> Tensor:
        """Return the gradient of the scores, consuming ``grad_weights``.

        ``coefficients`` is the result of :meth:`edge_softmax`, and ``weights`` is that after dropout, if there is any.
        """

    def drop_coefficients(self, rows: Tensor, columns: Tensor, coefficients: Tensor, mask: AttentionMask) -> Tensor:
        """Return a copy of ``coefficients`` in which those that ``mask`` drops are zero, and the others are scaled."""

    def compute_additive_scores(
        self, entries: Entries, score: AdditiveScore, alpha_edge: Tensor | None, grad_scores: Tensor | None
    ) -> Tensor:
        """Compute the scores or, consuming ``grad_scores``, the gradient of LeakyReLU's input.

        ``alpha_edge``, of shape ``[num_edges, num_heads]``, is added to that input.
        """

    def compute_dynamic_scores(
        self, entries: Entries, score: DynamicScore, x: Tensor, edges: EdgeFeatures | None
    ) -> Tensor:
        """Compute the scores of GATv2."""

    def dynamic_scores_backward(
        self,
        entries: Entries,
        by_source: EntryGroups,
        score: DynamicScore,
        x: Tensor,
        edges: EdgeFeatures | None,
        grad_scores: Tensor,
        needs_grad_edge_attr: bool,
    ) -> LogitGradients:
        """Backpropagate ``grad_scores`` through :meth:`compute_dynamic_scores`."""

    def apply_att(self, sums: Tensor, x: Tensor, att: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor]:
        """Finish one of the :class:`LogitGradients` of the nodes, ``sums``, which it consumes.

        Returns:
            ``sums * att + addend``, and the sum of ``sums * x`` over the nodes, shape ``[width]``.
        """

    def compute_node_scores(
        self, x: Tensor, first_att: Tensor, second_att: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Compute the dot product of each head of ``x`` with one or two vectors of shape ``[1, num_heads, channels]``.

        Returns:
            A tensor of shape ``[num_nodes, num_heads]`` for each vector.
        """

    def node_scores_backward(
        self, x: Tensor, first_att: Tensor, second_att: Tensor | None, first_grad: Tensor, second_grad: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the gradients of the arguments of :meth:`compute_node_scores`, from those of its results."""
