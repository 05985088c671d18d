"""The entries of a sparse matrix that attention visits, in the forms that its stages take."""

from weakref import WeakKeyDictionary

import torch

from ..kernels.attention_stages import Entries, EntryGroups
from .modes import call_without_transforms
from .sparse_matrix import SparseMatrix
from .sparsity_pattern import SparsityPattern, create_csr


class AttentionPattern:
    """The nonzero entries of a matrix. Its zero entries are the self-loops that the added ones replace.

    Attributes:
        num_edges: The length of the list that the matrix was built from.
        entries: The entries, in CSR order.
        by_target: Their groups for sums over source nodes.
    """

    def __init__(self, matrix: SparseMatrix) -> None:
        pattern = matrix.pattern
        self.num_edges = matrix.values.shape[0]
        if not matrix.values.all():
            attended = matrix.values.nonzero()[:, 0].int()
            indptr = torch.searchsorted(attended, pattern.csr.indptr, out_int32=True)
            csr = create_csr(indptr, pattern.csr.indices.index_select(0, attended))
            pattern = SparsityPattern(csr, pattern.shape, pattern.permutation.index_select(0, attended))
        self._pattern = pattern
        self.entries = Entries(pattern.csr, pattern.compute_row_index(), pattern.permutation)
        self.by_target = EntryGroups(pattern.csr)

    @property
    def by_source(self) -> EntryGroups:
        """The groups for sums over target nodes."""
        transposed = self._pattern.transposed
        return EntryGroups(transposed.csr, transposed.permutation)

    @property
    def edges_by_target(self) -> EntryGroups:
        """The groups for sums over the features of each target node's edges."""
        return EntryGroups(self.entries.csr._replace(indices=self.entries.edge_ids))


_PATTERNS: WeakKeyDictionary[SparseMatrix, AttentionPattern] = WeakKeyDictionary()


def get_attention_pattern(matrix: SparseMatrix) -> AttentionPattern:
    """Return the attended entries of ``matrix``. They are built once, and freed with it."""
    pattern = _PATTERNS.get(matrix)
    if pattern is None:
        pattern = _PATTERNS[matrix] = call_without_transforms(AttentionPattern, matrix)
    return pattern
