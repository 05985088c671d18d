"""The sparse matrices with which a relational layer (R-GCN) aggregates over typed edges."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from ..errors import InputError
from ..kernels.matmul_segments import MatmulSegments
from ..ops.checks import check_index_range
from ..ops.modes import call_without_transforms, disable_transforms
from ..ops.sparse_matrix import SparseMatrix
from ..ops.sparsity_pattern import SparsityPattern
from .cache import RELATION_CACHE, put_entry

# Up to this many (node, relation) pairs per edge, every pair gets a row or column, whether or not it has edges.
MAX_DENSE_PAIRS_PER_EDGE = 2
# Up to this many pairs per edge, finding the pairs that have edges is faster with a mask than by sorting.
MAX_MASKED_PAIRS_PER_EDGE = 8


def check_typed_edges(edge_index: Tensor, edge_type: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Check typed edges against the number of relations, of targets and of sources, and return a plain ``edge_index``.

    Raises:
        InputError: If ``edge_index`` or ``edge_type`` has the wrong shape or dtype.
        IndexError: If a node index or an edge type is out of range.
    """
    num_relations, num_targets, num_sources = shape
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_type.shape != edge_index.shape[1:]:
        raise InputError(
            "edge_index and edge_type must have the shapes [2, num_edges] and [num_edges], "
            f"got {list(edge_index.shape)} and {list(edge_type.shape)}"
        )
    if edge_index.is_floating_point() or edge_type.is_floating_point():
        raise InputError(f"edge_index and edge_type must hold integers, got {edge_index.dtype} and {edge_type.dtype}")
    check_index_range("edge_index[0]", edge_index[0], num_sources)
    check_index_range("edge_index[1]", edge_index[1], num_targets)
    check_index_range("edge_type", edge_type, num_relations)
    return edge_index


class _BasisEntries(NamedTuple):
    """The entries of a basis matrix, whose values are ``coefficients.flatten()[coefficient_index] * weight``."""

    pattern: SparsityPattern
    coefficient_index: Tensor
    weight: Tensor


class EdgeGroups:
    """The nonempty sets of edges that share a relation and one endpoint, ordered by relation and then by node.

    Args:
        node: That endpoint of each edge, shape ``[num_edges]``.
        edge_type: The relation of each edge, shape ``[num_edges]``.
        num_relations: The number of relations.
        num_nodes: The number of nodes that ``node`` refers to.

    Attributes:
        edge_group: The group of each edge, shape ``[num_edges]``.
        node_index: The node of each group, int32 of shape ``[num_groups]``.
        segments: The groups of each relation, which are consecutive.
    """

    def __init__(self, node: Tensor, edge_type: Tensor, num_relations: int, num_nodes: int) -> None:
        edge_keys = torch.add(node, edge_type, alpha=num_nodes)
        num_pairs = num_relations * num_nodes
        if num_pairs > MAX_MASKED_PAIRS_PER_EDGE * len(edge_keys):
            group_keys, self.edge_group = edge_keys.unique(return_inverse=True)
        else:
            has_edges = edge_keys.new_zeros(num_pairs, dtype=torch.bool).index_fill_(0, edge_keys, True)
            group_keys = has_edges.nonzero().flatten()
            self.edge_group = has_edges.cumsum(0).index_select(0, edge_keys).sub_(1)
        self.num_groups = len(group_keys)
        self.node_index = (group_keys % max(1, num_nodes)).int()
        group_relation = group_keys // max(1, num_nodes)
        self.segments = MatmulSegments(group_relation.bincount(minlength=num_relations).tolist())


class RelationMatrices:
    """The aggregation matrices of a graph with typed edges, each built on first use.

    Args:
        edge_index: The source and target of each edge, shape ``[2, num_edges]``. It is copied.
        edge_type: The relation of each edge, shape ``[num_edges]``. It is copied.
        shape: The number of relations, of target nodes and of source nodes.
        use_mean: Whether to average over the edges of one relation into one node instead of summing.
        dtype: The dtype of the matrices' values.

    Attributes:
        is_dense: Whether there are so few (node, relation) pairs that :attr:`source_to_typed_target` and
            :attr:`typed_source_to_target` are efficient.

    Raises:
        InputError: If ``edge_index`` or ``edge_type`` has the wrong shape.
        IndexError: If a node index or an edge type is out of range.
    """

    def __init__(
        self, edge_index: Tensor, edge_type: Tensor, shape: tuple[int, int, int], use_mean: bool, dtype: torch.dtype
    ) -> None:
        self.num_relations, self.num_targets, self.num_sources = shape
        edge_index = check_typed_edges(edge_index, edge_type, shape)
        self._source, self._target = edge_index.to(torch.int64, copy=True)
        self._edge_type = edge_type.to(torch.int64, copy=True)

        num_pairs = self.num_relations * max(self.num_targets, self.num_sources)
        self.is_dense = num_pairs <= MAX_DENSE_PAIRS_PER_EDGE * len(edge_type)
        self._weight = torch.ones_like(self._edge_type, dtype=dtype)
        if use_mean:
            if self.is_dense:
                edge_group = self._target * self.num_relations + self._edge_type
            else:
                edge_group = self.target_groups.edge_group
            self._weight /= edge_group.bincount().index_select(0, edge_group)
        self._basis_entries: dict[int, _BasisEntries] = {}

    @staticmethod
    def from_edges(
        edge_index: Tensor, edge_type: Tensor, shape: tuple[int, int, int], use_mean: bool, dtype: torch.dtype
    ) -> "RelationMatrices":
        """Return the cached matrices for these constructor arguments, or construct and cache them."""
        entry = RELATION_CACHE.get_entry(edge_index, edge_type)
        key = (shape, use_mean, dtype)
        relations = entry.get(key)
        if relations is None:
            relations = call_without_transforms(RelationMatrices, edge_index, edge_type, shape, use_mean, dtype)
            put_entry(entry, key, relations)
        return relations

    def _build_edge_matrix(self, rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> SparseMatrix:
        """Build the matrix that holds the weight of edge ``e`` at ``(rows[e], columns[e])``."""
        pattern = SparsityPattern.from_coo(rows, columns, shape)
        return SparseMatrix(pattern, self._weight.index_select(0, pattern.permutation))

    @cached_property
    @disable_transforms
    def target_groups(self) -> EdgeGroups:
        """The edges, grouped by relation and target."""
        return EdgeGroups(self._target, self._edge_type, self.num_relations, self.num_targets)

    @cached_property
    @disable_transforms
    def source_groups(self) -> EdgeGroups:
        """The edges, grouped by relation and source."""
        return EdgeGroups(self._source, self._edge_type, self.num_relations, self.num_sources)

    @cached_property
    @disable_transforms
    def source_to_target_group(self) -> SparseMatrix:
        """The ``[num_groups, num_sources]`` matrix that aggregates the sources of each of :attr:`target_groups`."""
        groups = self.target_groups
        return self._build_edge_matrix(groups.edge_group, self._source, shape=(groups.num_groups, self.num_sources))

    @cached_property
    @disable_transforms
    def source_group_to_target(self) -> SparseMatrix:
        """The ``[num_targets, num_groups]`` matrix that aggregates a message from each of :attr:`source_groups`."""
        groups = self.source_groups
        return self._build_edge_matrix(self._target, groups.edge_group, shape=(self.num_targets, groups.num_groups))

    @cached_property
    @disable_transforms
    def target_group_to_target(self) -> SparseMatrix:
        """The ``[num_targets, num_groups]`` matrix that sums the :attr:`target_groups` of each target node."""
        groups = self.target_groups
        return SparseMatrix.from_coo(
            rows=groups.node_index.long(),
            columns=torch.arange(groups.num_groups, device=self._target.device),
            values=self._weight.new_ones(groups.num_groups),
            shape=(self.num_targets, groups.num_groups),
        )

    @cached_property
    @disable_transforms
    def source_to_typed_target(self) -> SparseMatrix:
        """The ``[num_targets * num_relations, num_sources]`` matrix, with a row for each target and relation."""
        rows = self._target * self.num_relations + self._edge_type
        shape = (self.num_targets * self.num_relations, self.num_sources)
        return self._build_edge_matrix(rows, self._source, shape)

    @cached_property
    @disable_transforms
    def typed_source_to_target(self) -> SparseMatrix:
        """The ``[num_targets, num_sources * num_relations]`` matrix, with a column for each source and relation."""
        columns = self._source * self.num_relations + self._edge_type
        shape = (self.num_targets, self.num_sources * self.num_relations)
        return self._build_edge_matrix(self._target, columns, shape)

    @cached_property
    @disable_transforms
    def embedding_to_target(self) -> SparseMatrix:
        """The ``[num_targets, num_relations * num_sources]`` matrix for featureless nodes.

        It aggregates from one embedding table per relation, concatenated along the rows.
        """
        columns = self._edge_type * self.num_sources + self._source
        shape = (self.num_targets, self.num_relations * self.num_sources)
        return self._build_edge_matrix(self._target, columns, shape)

    def build_basis_matrix(self, coefficients: Tensor) -> SparseMatrix:
        """Build the equivalent of :attr:`embedding_to_target` for a basis decomposition, with one table per basis.

        Args:
            coefficients: The weight of each basis in each relation, shape ``[num_relations, num_bases]``.

        Returns:
            A ``[num_targets, num_bases * num_sources]`` matrix, differentiable with respect to ``coefficients``.
        """
        num_bases = coefficients.size(1)
        if num_bases not in self._basis_entries:
            self._basis_entries[num_bases] = self._build_basis_entries(num_bases)
        entries = self._basis_entries[num_bases]
        values = coefficients.flatten().index_select(0, entries.coefficient_index) * entries.weight
        return SparseMatrix(entries.pattern, values)

    @disable_transforms
    def _build_basis_entries(self, num_bases: int) -> _BasisEntries:
        """Build the pattern with one entry for each edge and basis, and the constant factors of its values."""
        bases = torch.arange(num_bases, device=self._source.device)
        columns = (bases * self.num_sources + self._source[:, None]).flatten()
        shape = (self.num_targets, num_bases * self.num_sources)
        pattern = SparsityPattern.from_coo(self._target.repeat_interleave(num_bases), columns, shape)
        entry_edge = pattern.permutation // num_bases
        coefficient_index = self._edge_type[entry_edge] * num_bases + pattern.permutation % num_bases
        return _BasisEntries(pattern, coefficient_index, self._weight[entry_edge])
