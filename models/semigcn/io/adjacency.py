"""Build a graph's symmetric CSR adjacency matrix. With spilling, memory grows only with the number of nodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from ..data.matrices import concatenate_rows
from ..utils.chunks import split_csr_rows, split_rows
from ..utils.spill import SpillBuffer, SpillContext, concatenate_chunks

# The approximate number of edge endpoints that are sorted in memory at once.
MAX_BUCKET_ENDPOINTS = 2**23

# Row indices, column indices and float32 values.
CooEntries = tuple[np.ndarray, np.ndarray, np.ndarray]


def split_into_buckets(edge_index: np.ndarray, num_nodes: int, spill: SpillContext) -> list[slice]:
    """Split the nodes into consecutive ranges (buckets) whose incident edges can be sorted in memory.

    Without spilling, all nodes are in one bucket.
    """
    if not spill.enabled or edge_index.size <= MAX_BUCKET_ENDPOINTS:
        return [slice(0, num_nodes)]
    endpoint_counts = np.zeros(num_nodes + 1, dtype=np.int64)
    for chunk in split_rows(edge_index.shape[1], 2):
        np.add.at(endpoint_counts[1:], edge_index[:, chunk].ravel("K"), 1)
    return split_csr_rows(endpoint_counts.cumsum(), MAX_BUCKET_ENDPOINTS)


def _partition_entries(
    get_entries: Callable[[slice], CooEntries], num_edges: int, buckets: list[slice], spill: SpillContext
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Sort the COO entries of each chunk of edges by bucket, and spill them.

    Returns:
        The int32 records (row, column, bits of the float32 value), shape ``[nnz, 3]``, and for each chunk the offsets
        of its buckets in the records, shape ``[num_buckets + 1]``.
    """
    bucket_indices = np.arange(len(buckets), dtype=np.min_scalar_type(len(buckets)))
    bucket_by_row = bucket_indices.repeat([bucket.stop - bucket.start for bucket in buckets])
    records = SpillBuffer(spill)
    offsets_by_chunk = []
    for chunk in split_rows(num_edges):
        rows, columns, values = get_entries(chunk)
        bucket_by_entry = bucket_by_row[rows]
        permutation = bucket_by_entry.argsort(kind="stable")
        bucket_sizes = np.bincount(bucket_by_entry, minlength=len(buckets))
        offsets_by_chunk.append(records.num_rows + np.append(0, bucket_sizes.cumsum()))
        records.append(
            np.stack(
                [array.take(permutation) for array in (rows, columns, values.view(np.int32))], axis=1, dtype=np.int32
            )
        )
    return records.finalize(), offsets_by_chunk


def build_csr_by_bucket(
    get_entries: Callable[[slice], CooEntries],
    num_edges: int,
    buckets: list[slice],
    num_columns: int,
    spill: SpillContext,
) -> Iterator[sparse.csr_array]:
    """Convert a COO matrix to CSR one bucket of rows at a time, summing duplicate entries.

    Args:
        get_entries: Returns the COO entries that a slice of the edges contributes.
        num_edges: The number of edges.
        buckets: The row ranges from :func:`split_into_buckets`.
        num_columns: The number of columns of the matrix.
        spill: Where the entries are stored if there are several buckets.

    Yields:
        The rows of each bucket, shape ``[bucket_size, num_columns]``.
    """
    if len(buckets) == 1:
        rows, columns, values = get_entries(slice(None))
        yield sparse.csr_array((values, (rows, columns)), shape=(buckets[0].stop, num_columns))
        return
    records, offsets_by_chunk = _partition_entries(get_entries, num_edges, buckets, spill)
    for index, bucket in enumerate(buckets):
        segments = [records[offsets[index] : offsets[index + 1]] for offsets in offsets_by_chunk]
        rows, columns, values = np.concatenate(segments).T
        shape = (bucket.stop - bucket.start, num_columns)
        yield sparse.csr_array((values.view(np.float32), (rows - bucket.start, columns)), shape=shape)


def build_binary_adjacency(edge_index: np.ndarray, num_nodes: int, spill: SpillContext) -> sparse.csr_array:
    """Return the float32 matrix with a 1 at ``(source, target)`` for each edge that is not a self-loop."""

    def get_entries(chunk: slice) -> CooEntries:
        rows, columns = edge_index[:, chunk]
        return rows, columns, (rows != columns).astype(np.float32)

    def binarize(block: sparse.csr_array) -> sparse.csr_array:
        block.eliminate_zeros()
        return block.sign()

    buckets = split_into_buckets(edge_index, num_nodes, spill)
    blocks = build_csr_by_bucket(get_entries, edge_index.shape[1], buckets, num_nodes, spill)
    return concatenate_rows(map(binarize, blocks), spill)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """A graph's edges in the form that the models use.

    Duplicate edges count once in an unweighted graph, and are summed in a weighted one. Self-loops are dropped.

    Args:
        matrix: The symmetric matrix ``max(A, A.T)``, shape ``[num_nodes, num_nodes]``. It is symmetric because an
            edge carries information about both of its endpoints, whatever its direction.
        weighted_degree: The weighted in-degree and out-degree of each node, shape ``[num_nodes, 2]``.
        is_weighted: Whether any input edge has a weight other than 1.
        weight_scale: The number by which the input weights have been divided.
        num_self_loops: The number of self-loops in the input.
        num_duplicate_edges: The number of input edges with the same source and target as an earlier edge.
    """

    matrix: sparse.csr_array
    weighted_degree: np.ndarray
    is_weighted: bool
    weight_scale: float
    num_self_loops: int
    num_duplicate_edges: int

    @classmethod
    def from_edges(
        cls, edge_index: np.ndarray, edge_weight: np.ndarray | None, num_nodes: int, spill: SpillContext
    ) -> Self:
        """Build the adjacency of an edge list, dividing the weights by their mean.

        Args:
            edge_index: The source and target of each edge, shape ``[2, num_edges]``.
            edge_weight: The float32 weights, shape ``[num_edges]``, or ``None``.
            num_nodes: The number of nodes.
            spill: Where large results are stored.
        """
        num_edges = edge_index.shape[1]
        buckets = split_into_buckets(edge_index, num_nodes, spill)
        if edge_weight is not None and edge_weight.min(initial=1) == 1 == edge_weight.max(initial=1):
            edge_weight = None
        weight_scale = 1.0
        if edge_weight is not None:
            weight_scale = float(edge_weight.mean(dtype=float)) or 1.0
        weighted_degree = SpillBuffer(spill)
        num_distinct_edges = 0

        def get_entries(endpoints: np.ndarray, chunk: slice) -> CooEntries:
            """Return the COO entries of a chunk of edges, in which self-loops have the value 0."""
            rows, columns = endpoints[:, chunk]
            values = np.float32(1) if edge_weight is None else edge_weight[chunk] / np.float32(weight_scale)
            return rows, columns, values * (rows != columns)

        def iter_symmetric_blocks() -> Iterator[sparse.csr_array]:
            """Yield each bucket's rows of ``max(A, A.T)``, and accumulate the degrees and the distinct edges."""
            nonlocal num_distinct_edges
            outgoing_blocks, incoming_blocks = (
                build_csr_by_bucket(partial(get_entries, endpoints), num_edges, buckets, num_nodes, spill)
                for endpoints in (edge_index, edge_index[::-1])
            )
            for outgoing in outgoing_blocks:
                num_distinct_edges += outgoing.nnz
                incoming = outgoing.T.tocsr() if len(buckets) == 1 else next(incoming_blocks)
                for block in (outgoing, incoming):
                    block.eliminate_zeros()
                    if edge_weight is None:
                        block.data[:] = 1
                weighted_degree.append(np.stack([incoming.sum(1), outgoing.sum(1)], axis=1))
                yield outgoing.maximum(incoming)

        matrix = concatenate_rows(iter_symmetric_blocks(), spill)
        num_self_loops = sum(int(np.equal(*edge_index[:, chunk]).sum()) for chunk in split_rows(num_edges))
        return cls(
            matrix=matrix,
            weighted_degree=weighted_degree.finalize(),
            is_weighted=edge_weight is not None,
            weight_scale=weight_scale,
            num_self_loops=num_self_loops,
            num_duplicate_edges=num_edges - num_distinct_edges,
        )

    @cached_property
    def degree(self) -> np.ndarray:
        """The number of neighbors of each node, shape ``[num_nodes]``."""
        return np.diff(self.matrix.indptr)

    @property
    def num_undirected_edges(self) -> int:
        return self.matrix.nnz // 2

    def rescale_weights(self, weight_scale: float, spill: SpillContext) -> Self:
        """Return the adjacency whose weights are the input weights divided by ``weight_scale``."""
        if weight_scale == self.weight_scale:
            return self
        matrix = self.matrix
        factor = np.float32(self.weight_scale / weight_scale)
        values = concatenate_chunks((matrix.data[chunk] * factor for chunk in split_rows(matrix.nnz)), spill)
        return replace(
            self,
            matrix=sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape),
            weighted_degree=self.weighted_degree * factor,
            weight_scale=weight_scale,
        )

    def iter_neighbors(self, max_nnz: int | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield consecutive ranges of nodes with their concatenated neighbor lists, of about ``max_nnz`` elements."""
        indptr = self.matrix.indptr
        for rows in split_csr_rows(indptr, max_nnz):
            yield rows, self.matrix.indices[indptr[rows.start] : indptr[rows.stop]]
