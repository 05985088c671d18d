"""Graph views that aggregate with the fused kernels, and cache their matrices while the input graph is unchanged."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..kernels import get_backend, streams
from ..kernels.adjacency import AdjacencyRecipe
from ..kernels.backend import Scaling
from ..kernels.dropout import Dropout
from ..kernels.fingerprint import end_speculation
from ..ops.modes import call_without_transforms, disable_transforms, requires_autograd, unwrap_functorch
from ..ops.sparse_matrix import SparseMatrix
from ..ops.sparsity_pattern import SparsityPattern
from ..ops.spmm import spmm
from . import norm_kinds, norm_terms
from .cache import GRAPH_CACHE, CacheEntry, TensorCache, compute_content_key, put_entry
from .csr_rows import CsrRows, ScaledCsrRows
from .edges import Edges, check_sparse_adjacency
from .normalization import Normalization, NormalizationFormula, get_formula, normalize_edges
from .relations import RelationMatrices
from .views import FullGraphView, GraphView

_SYMMETRIC_FORMULA = NormalizationFormula(
    degree=norm_terms.IN_DEGREE, row_scale=norm_terms.INVERSE_SQRT_DEGREE, column_scale=norm_terms.INVERSE_SQRT_DEGREE
)
# The formulas that ``Backend.normalize_adjacency`` implements. It adds self-loops if the pattern has an added diagonal.
_KERNEL_SCALINGS = {
    _SYMMETRIC_FORMULA: Scaling.SYMMETRIC,
    _SYMMETRIC_FORMULA._replace(self_loops=norm_terms.ADD_REMAINING_LOOPS): Scaling.SYMMETRIC,
    NormalizationFormula(row_scale=norm_terms.INVERSE_ROW_NNZ): Scaling.MEAN,
    NormalizationFormula(is_binary=True): Scaling.BINARY,
    NormalizationFormula(is_binary=True, self_loops=norm_terms.REPLACE_LOOPS): Scaling.BINARY,
}

# The cheapest normalization whose pattern has, or does not have, an added diagonal.
_PATTERN_NORMALIZATIONS = {
    False: Normalization(norm_kinds.BINARY),
    True: Normalization(norm_kinds.BINARY, norm_kinds.WITH_SELF_LOOPS),
}


@lru_cache
def _select_kernel_scaling(normalization: Normalization, flow: str) -> tuple[Scaling | None, bool]:
    """Return the kernel's scaling that implements a normalization, if any, and whether it adds self-loops."""
    formula = get_formula(normalization, flow)
    return _KERNEL_SCALINGS.get(formula), formula.self_loops != norm_terms.KEEP_LOOPS


@lru_cache
def select_recipe(normalization: Normalization, flow: str) -> AdjacencyRecipe | None:
    """Return how ``Backend.build_adjacency`` computes a normalization, or ``None`` if it cannot."""
    source_row = 1 if flow == "target_to_source" else 0
    if normalization.kind == norm_kinds.ADJACENCY:
        return AdjacencyRecipe(source_row, scaling=None, add_diagonal=False, self_loop_weight=0.0)
    # The options of RENORMALIZED differ only in what they do with the input's self-loops.
    edits_self_loops = (
        normalization.kind == norm_kinds.RENORMALIZED and normalization.option != norm_kinds.DEFAULT_OPTION
    )
    scaling, add_diagonal = _select_kernel_scaling(normalization, flow)
    if edits_self_loops:
        scaling = Scaling.SYMMETRIC
    if scaling is None:
        return None
    return AdjacencyRecipe(source_row, scaling, add_diagonal, normalization.self_loop_weight, not edits_self_loops)


def compute_row_reduction(matrix: SparseMatrix) -> float:
    """Implement :meth:`GraphView.get_row_reduction`."""
    num_rows, num_columns = matrix.shape
    return 0.0 if num_rows == num_columns else (num_columns - num_rows) / max(1, matrix.nnz)


class FusedGraphView(GraphView):
    """A view whose matrices are :class:`SparseMatrix` objects, which the fused SpMM kernel multiplies.

    Attributes:
        nodes: The int32 id in the full graph of each input node.
        dtype: The dtype of the matrices' values.
    """

    is_fused = True
    get_row_reduction = staticmethod(compute_row_reduction)
    nodes: Tensor
    dtype: torch.dtype

    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        return spmm(matrix, x, input_dropout=dropout, bias=bias, relu=relu)

    def apply_dropout(self, x: Tensor, dropout: Dropout | None) -> Tensor:
        return x if dropout is None else spmm(self._identity, x, input_dropout=dropout)

    @cached_property
    def _identity(self) -> SparseMatrix:
        return self._build_identity()

    @disable_transforms
    def _build_identity(self) -> SparseMatrix:
        return SparseMatrix.create_identity(self.nodes, self.dtype)


class FusedGraph(FusedGraphView, FullGraphView):
    """A full graph on the fused kernels. The arguments are those of :class:`FullGraphView`.

    All views of the same input tensors share one cache. Sparsity patterns are cached for as long as ``edge_index`` is
    alive and unchanged. Matrices also depend on ``edge_weight``, and are not cached if autograd tracks it.
    """

    def __init__(
        self,
        edge_index: Adj,
        edge_weight: OptTensor,
        num_nodes: int,
        dtype: torch.dtype = torch.float32,
        flow: str = "source_to_target",
        num_dst: int | None = None,
    ) -> None:
        super().__init__(edge_index, edge_weight, num_nodes, dtype, flow, num_dst)
        edge_index = self.edge_index
        self._edges: Edges | None = None

        if not isinstance(edge_index, Tensor):
            check_sparse_adjacency(edge_index.sizes(), edge_weight, num_nodes, self.num_dst, flow)
            rows, columns, edge_weight = edge_index.coo()
            self._pattern_cache = GRAPH_CACHE.get_entry(columns, rows)
            self._requires_autograd = requires_autograd(edge_weight)
        elif edge_index.layout is not torch.strided:
            check_sparse_adjacency(list(edge_index.shape), edge_weight, num_nodes, self.num_dst, flow)
            self._pattern_cache = GRAPH_CACHE.get_entry(edge_index)
            self._requires_autograd = requires_autograd(edge_index)
        else:
            self._pattern_cache = GRAPH_CACHE.get_entry(edge_index)
            self._requires_autograd = requires_autograd(edge_weight)

        self._matrix_cache: CacheEntry
        if self._requires_autograd:
            self._matrix_cache = {}  # private to this view, which lasts for one forward pass
        elif edge_weight is None:
            self._matrix_cache = self._pattern_cache
        else:
            weight_cache = self._pattern_cache.get("weights")
            if weight_cache is None:
                weight_cache = put_entry(self._pattern_cache, "weights", TensorCache())
            self._matrix_cache = weight_cache.get_entry(edge_weight)

    @cached_property
    def nodes(self) -> Tensor:  # type: ignore[override]
        device = self.edge_index.device if isinstance(self.edge_index, Tensor) else self.edge_index.device()
        return torch.arange(self.num_nodes, dtype=torch.int32, device=device)

    @cached_property
    def _identity(self) -> SparseMatrix:
        key = ("identity", self.num_nodes, self.dtype)
        identity = self._pattern_cache.get(key)
        if identity is None:
            identity = self._build_identity()
            if streams.is_async(identity.values):  # building it and its RNG offsets takes dozens of launches
                put_entry(self._pattern_cache, key, identity)
        return identity

    def get_edges(self) -> Edges:
        if self._edges is None:
            end_speculation()  # the edges may be combined with a cached pattern
            self._edges = super().get_edges()
        return self._edges

    def get_degree(self) -> Tensor:
        key = ("degree", self.num_nodes, self.num_dst, self.flow, self.dtype)
        degree = self._matrix_cache.get(key)
        if degree is None:
            compute_degree = super().get_degree
            degree = compute_degree() if self._requires_autograd else self._build_cacheable(compute_degree)
            put_entry(self._matrix_cache, key, degree)
        return degree

    def get_matrix(
        self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> SparseMatrix:
        if self._requires_autograd or (lambda_max is not None and requires_autograd(lambda_max)):
            return self._build_matrix(normalization, lambda_max, batch)
        key = (normalization, self.num_nodes, self.num_dst, self.flow, self.dtype, lambda_max is None, batch is None)
        content_keys = []
        if lambda_max is not None or batch is not None:
            content_keys = [compute_content_key(tensor) for tensor in (lambda_max, batch) if tensor is not None]
        cached_keys, matrix = self._matrix_cache.get(key, (None, None))
        if cached_keys != content_keys:
            if batch is not None:
                batch = unwrap_functorch(batch)
            matrix = self._build_cacheable(self._build_matrix, normalization, lambda_max, batch)
            put_entry(self._matrix_cache, key, (content_keys, matrix))
        return matrix

    def get_scaled_rows(self, normalization: Normalization) -> ScaledCsrRows:
        """Return the normalized adjacency matrix in the format that the neighbor sampler reads."""
        matrix = self.get_matrix(normalization)
        csr = matrix.pattern.csr
        return ScaledCsrRows(CsrRows(csr.indptr, csr.indices, matrix.values, self.num_nodes))

    def get_relation_matrices(self, num_relations: int, use_mean: bool) -> RelationMatrices:
        """Return the matrices of a relational layer, for a graph whose ``edge_weight`` holds the edge types."""
        shape = (num_relations, self.num_nodes, self.num_nodes)
        key = (shape, use_mean, self.dtype)
        relations = self._matrix_cache.get(key)
        if relations is None:
            edge_type = cast(Tensor, self.edge_weight)
            relations = RelationMatrices.from_edges(self.edge_index, edge_type, shape, use_mean, self.dtype)
            put_entry(self._matrix_cache, key, relations)
        return relations

    def get_precomputed_product(self, matrix: SparseMatrix, x: SparseMatrix) -> SparseMatrix | None:
        return matrix if x.is_identity else None

    def get_pattern(self, add_diagonal: bool) -> SparsityPattern:
        """Return the sparsity pattern of the edges, followed by the main diagonal if ``add_diagonal``."""
        key = (add_diagonal, self.num_nodes, self.num_dst, self.flow)
        pattern = self._pattern_cache.get(key)
        if pattern is None:
            matrix = self._build_cacheable(self._build_in_one_call, _PATTERN_NORMALIZATIONS[add_diagonal], None)
            if matrix is not None:
                return matrix.pattern
            edges = self.get_edges()
            shape = (self.num_dst, self.num_nodes)
            pattern = SparsityPattern.from_coo(edges.target, edges.source, shape, add_diagonal)
            put_entry(self._pattern_cache, key, pattern)
        return pattern

    def _build_cacheable[Result](self, build: Callable[..., Result], *args: Any) -> Result:
        """Call ``build`` on the unwrapped graph outside function transforms, so that its result can be cached."""
        if isinstance(self.edge_index, Tensor):
            self.edge_index = unwrap_functorch(self.edge_index)
        return call_without_transforms(build, *args)

    def _build_in_one_call(self, normalization: Normalization, edge_weight: OptTensor) -> SparseMatrix | None:
        """Build a constant matrix of a new, small edge list and cache its pattern; ``None`` for any other graph."""
        edge_index = self.edge_index
        recipe = select_recipe(normalization, self.flow)
        if recipe is None or type(edge_index) is not Tensor or edge_index.layout is not torch.strided:
            return None
        pattern_key = (recipe.add_diagonal, self.num_nodes, self.num_dst, self.flow)
        if pattern_key in self._pattern_cache:
            return None
        shape = (self.num_dst, self.num_nodes)
        matrices = get_backend(edge_index).build_adjacency(edge_index, edge_weight, shape, self.dtype, recipe)
        if matrices is None:
            return None
        matrix = SparseMatrix.from_sorted(*matrices, shape)
        put_entry(self._pattern_cache, pattern_key, matrix.pattern)
        return matrix

    def _build_matrix(self, normalization: Normalization, lambda_max: OptTensor, batch: OptTensor) -> SparseMatrix:
        """Normalize the adjacency matrix with the backend's kernel if possible, or else with torch's operators."""
        self.check_normalization(normalization)
        matrix = None if self._requires_autograd else self._build_in_one_call(normalization, self.edge_weight)
        if matrix is not None:
            return matrix
        edges = self.get_edges()
        scaling, adds_self_loops = _select_kernel_scaling(normalization, self.flow)
        if scaling is not None and not self._requires_autograd:
            pattern = self.get_pattern(add_diagonal=adds_self_loops)
            values = get_backend(edges.weight).normalize_adjacency(
                pattern.csr, pattern.permutation, edges.weight, scaling, normalization.self_loop_weight
            )
            if values is not None:
                return SparseMatrix(pattern, values)
        weight, diagonal = normalize_edges(edges, normalization, self.flow, lambda_max, batch)
        pattern = self.get_pattern(add_diagonal=diagonal is not None)
        values = weight if diagonal is None else torch.cat([weight, diagonal[: self.num_nodes]])
        return SparseMatrix(pattern, values.index_select(0, pattern.permutation))
