"""The normalizations of the adjacency matrix: their one definition, and its evaluation on a list of edges.

:func:`get_formula` defines each normalization as a row scale, a column scale and a diagonal. It has three consumers:
:func:`normalize_edges`, the kernel selection of ``FusedGraph``, and ``MappedGraph``.

:func:`normalize_edges` returns a weight for every input edge and a diagonal to add. A matrix's sparsity pattern
therefore never depends on the weights, and no shape depends on values. Everything here is differentiable and compiles
to TorchScript.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..errors import InputError
from ..ops import modes
from ..ops.checks import check_index_range, check_nonnegative_degree
from ..ops.scatter import gather_values, scatter_sum
from . import norm_kinds, norm_terms
from .edges import Edges


class Normalization(NamedTuple):
    """The name of a normalized adjacency matrix. It is plain data, so it can be a cache key and an operator argument.

    Attributes:
        kind: One of the kinds in :mod:`~semigcn.graph.norm_kinds`.
        option: One of that kind's options.
        self_loop_weight: The weight of the self-loops that ``RENORMALIZED`` adds.
    """

    kind: str
    option: str = norm_kinds.DEFAULT_OPTION
    self_loop_weight: float = 1.0


class NormalizationFormula(NamedTuple):
    """The matrix ``row_scale @ A @ column_scale + diagonal``, in the terms of :mod:`~semigcn.graph.norm_terms`.

    Attributes:
        is_binary: Whether all weights of ``A``, including those of added self-loops, are replaced by 1.
        self_loops: How the self-loops of ``A`` are edited before degrees are computed.
        degree: Which weighted degree ``D`` is, if a scale or the diagonal depends on it.
        row_scale: The diagonal matrix that scales each edge by its target node.
        column_scale: The diagonal matrix that scales each edge by its source node.
        diagonal: The diagonal matrix that is added after scaling.
        is_laplacian: Whether the result is ``2 L / λmax − I`` with ``L = diagonal − row_scale @ A @ column_scale``.
    """

    is_binary: bool = False
    self_loops: str = norm_terms.KEEP_LOOPS
    degree: str = norm_terms.NO_DEGREE
    row_scale: str = norm_terms.IDENTITY
    column_scale: str = norm_terms.IDENTITY
    diagonal: str = norm_terms.ZERO
    is_laplacian: bool = False


def select_gcn_normalization(normalize: bool, add_self_loops: bool) -> Normalization:
    """Return the normalization for these options of a PyG layer that calls ``gcn_norm``."""
    if not normalize:
        return Normalization(norm_kinds.ADJACENCY)
    return Normalization(norm_kinds.RENORMALIZED if add_self_loops else norm_kinds.SYMMETRIC)


def get_formula(normalization: Normalization, flow: str) -> NormalizationFormula:
    """Return the definition of a normalization as a row scale, a column scale and a diagonal.

    Raises:
        InputError: If the kind is unknown, or does not have the option.
    """
    kind = normalization.kind
    option = normalization.option
    in_degree = norm_terms.IN_DEGREE
    inverse_sqrt = norm_terms.INVERSE_SQRT_DEGREE

    if option == norm_kinds.DEFAULT_OPTION:
        if kind == norm_kinds.ADJACENCY:
            return NormalizationFormula()
        if kind == norm_kinds.BINARY:
            return NormalizationFormula(is_binary=True)
        if kind == norm_kinds.MEAN:
            return NormalizationFormula(row_scale=norm_terms.INVERSE_ROW_NNZ)
        if kind == norm_kinds.SYMMETRIC:
            return NormalizationFormula(degree=in_degree, row_scale=inverse_sqrt, column_scale=inverse_sqrt)
        if kind == norm_kinds.IDENTITY_PLUS_SYMMETRIC:
            return NormalizationFormula(
                degree=in_degree, row_scale=inverse_sqrt, column_scale=inverse_sqrt, diagonal=norm_terms.IDENTITY
            )

    if kind == norm_kinds.BINARY and option == norm_kinds.WITH_SELF_LOOPS:
        return NormalizationFormula(is_binary=True, self_loops=norm_terms.REPLACE_LOOPS)

    if kind == norm_kinds.RENORMALIZED:
        self_loops_by_option = {
            norm_kinds.DEFAULT_OPTION: norm_terms.ADD_REMAINING_LOOPS,
            norm_kinds.ADD_SELF_LOOPS: norm_terms.ADD_LOOPS,
            norm_kinds.REPLACE_SELF_LOOPS: norm_terms.REPLACE_LOOPS,
            norm_kinds.KEEP_LAST_SELF_LOOP: norm_terms.DEDUPLICATE_AND_ADD_REMAINING_LOOPS,
        }
        if option in self_loops_by_option:
            self_loops = self_loops_by_option[option]
            return NormalizationFormula(
                self_loops=self_loops, degree=in_degree, row_scale=inverse_sqrt, column_scale=inverse_sqrt
            )

    if kind == norm_kinds.LAPLACIAN:
        # As in PyG, self-loops are ignored, and the degree and the random-walk scale are those of edge_index[0].
        uses_out_degree = flow == "source_to_target"
        source_walk_scale = norm_terms.INVERSE_DEGREE if uses_out_degree else norm_terms.IDENTITY
        target_walk_scale = norm_terms.IDENTITY if uses_out_degree else norm_terms.INVERSE_DEGREE
        terms_by_option = {
            norm_kinds.DEFAULT_OPTION: (norm_terms.IDENTITY, norm_terms.IDENTITY, norm_terms.DEGREE),
            norm_kinds.SYMMETRIC_LAPLACIAN: (inverse_sqrt, inverse_sqrt, norm_terms.IDENTITY),
            norm_kinds.RANDOM_WALK_LAPLACIAN: (target_walk_scale, source_walk_scale, norm_terms.IDENTITY),
        }
        if option in terms_by_option:
            row_scale, column_scale, diagonal = terms_by_option[option]
            return NormalizationFormula(
                self_loops=norm_terms.REMOVE_LOOPS,
                degree=norm_terms.OUT_DEGREE if uses_out_degree else in_degree,
                row_scale=row_scale,
                column_scale=column_scale,
                diagonal=diagonal,
                is_laplacian=True,
            )

    raise InputError(f"unknown normalization: kind='{kind}' with option='{option}'")


def compute_scales(formula: NormalizationFormula, degree: Tensor) -> tuple[OptTensor, OptTensor]:
    """Evaluate the row scale and the column scale of a formula that has a ``degree``.

    Args:
        formula: The definition of the normalization.
        degree: The weighted degree after the formula's edit of the self-loops, shape ``[num_nodes]``.

    Returns:
        The two scales, each of shape ``[num_nodes]``, or ``None`` for the identity.

    Raises:
        InputError: If the formula takes the square root of a negative degree.
    """
    scales: dict[str, OptTensor] = {norm_terms.IDENTITY: None}
    terms = [formula.row_scale, formula.column_scale]
    if norm_terms.INVERSE_SQRT_DEGREE in terms:
        check_nonnegative_degree(degree)
        scales[norm_terms.INVERSE_SQRT_DEGREE] = _replace_zeros_with_inf(degree).rsqrt()
    if norm_terms.INVERSE_DEGREE in terms:
        scales[norm_terms.INVERSE_DEGREE] = _replace_zeros_with_inf(degree).reciprocal()
    return scales[formula.row_scale], scales[formula.column_scale]


def compute_diagonal(
    formula: NormalizationFormula, degree: Tensor, added_loops: OptTensor, row_scale: OptTensor, column_scale: OptTensor
) -> OptTensor:
    """Return the formula's diagonal plus the scaled ``added_loops``, shape ``[num_nodes]``, or ``None`` for zero."""
    diagonal = added_loops
    if diagonal is not None and column_scale is not None:
        diagonal = diagonal * column_scale
    if diagonal is not None and row_scale is not None:
        diagonal = diagonal * row_scale
    if formula.diagonal == norm_terms.ZERO:
        return diagonal
    term = degree if formula.diagonal == norm_terms.DEGREE else degree.new_ones(1).expand_as(degree)
    return term if diagonal is None else diagonal + term


def normalize_edges(
    edges: Edges, normalization: Normalization, flow: str, lambda_max: OptTensor = None, batch: OptTensor = None
) -> tuple[Tensor, OptTensor]:
    """Compute a normalized adjacency matrix with torch's operators, like PyG's ``gcn_norm``.

    Args:
        edges: The input graph.
        normalization: The matrix to compute.
        flow: The layer's ``flow``, with which ``edges`` were read.
        lambda_max: For a Laplacian, its largest eigenvalue: one value, or one for each graph of the batch.
        batch: For a Laplacian, the graph index of each node, shape ``[num_nodes]``.

    Returns:
        The normalized weight of each edge, shape ``[num_edges]``, which is zero for a removed self-loop, and the
        diagonal to add, shape ``[num_nodes]``, or ``None`` if there is none.

    Raises:
        InputError: If the normalization is unknown or needs the square root of a negative degree, or ``lambda_max`` or
            ``batch`` has the wrong shape.
    """
    formula = get_formula(normalization, flow)
    weight = torch.ones_like(edges.weight) if formula.is_binary else edges.weight
    added_loops: OptTensor = None
    if formula.self_loops != norm_terms.KEEP_LOOPS:
        self_loop_weight = 1.0 if formula.is_binary else normalization.self_loop_weight
        weight, added_loops = _edit_self_loops(edges, weight, formula.self_loops, self_loop_weight)

    if formula.row_scale == norm_terms.INVERSE_ROW_NNZ:
        row_nnz = scatter_sum(edges.target, torch.ones_like(edges.target), edges.num_nodes)
        return weight / row_nnz.index_select(0, edges.target), added_loops
    if formula.degree == norm_terms.NO_DEGREE:
        return weight, added_loops

    degree_index = edges.source if formula.degree == norm_terms.OUT_DEGREE else edges.target
    degree = scatter_sum(degree_index, weight, edges.num_nodes)
    if added_loops is not None:
        degree = added_loops + degree
    row_scale, column_scale = compute_scales(formula, degree)
    if column_scale is not None:
        weight = gather_values(column_scale, edges.source) * weight
    if row_scale is not None:
        weight = weight * gather_values(row_scale, edges.target)
    diagonal = compute_diagonal(formula, degree, added_loops, row_scale, column_scale)

    if formula.is_laplacian:
        assert diagonal is not None
        weight = -weight
        weight, diagonal = _rescale_laplacian(weight, diagonal, degree_index, lambda_max, batch)
    return weight, diagonal


def merge_diagonal(edges: Edges, weight: Tensor, diagonal: OptTensor) -> Edges:
    """Merge the results of :func:`normalize_edges` into one edge list, in the order of PyG's ``gcn_norm``.

    With a ``diagonal``, the list holds the edges that are not self-loops, and then one self-loop for each node.
    """
    if diagonal is None:
        return Edges(edges.source, edges.target, weight, edges.num_nodes)
    is_loop = edges.source == edges.target
    diagonal = diagonal + scatter_sum(edges.target, torch.where(is_loop, weight, 0.0), edges.num_nodes)
    off_diagonal = (~is_loop).nonzero().flatten()
    nodes = torch.arange(edges.num_nodes, dtype=edges.source.dtype, device=off_diagonal.device)
    return Edges(
        source=torch.cat([edges.source.index_select(0, off_diagonal), nodes]),
        target=torch.cat([edges.target.index_select(0, off_diagonal), nodes]),
        weight=torch.cat([weight.index_select(0, off_diagonal), diagonal]),
        num_nodes=edges.num_nodes,
    )


def compute_in_degree(edges: Edges) -> Tensor:
    """Sum the weights of the edges into each node; raise ``InputError`` if a sum is negative."""
    degree = scatter_sum(edges.target, edges.weight, edges.num_nodes)
    check_nonnegative_degree(degree)
    return degree


def _replace_zeros_with_inf(values: Tensor) -> Tensor:
    """Prepare ``values`` for inversion, so that the inverse of zero is zero and has a finite gradient."""
    return values.masked_fill(values == 0, float("inf"))


def _edit_self_loops(edges: Edges, weight: Tensor, edit: str, self_loop_weight: float) -> tuple[Tensor, OptTensor]:
    """Return ``weight`` with removed self-loops set to zero, and the weight of the self-loop added to each node."""
    is_loop = edges.source == edges.target
    if edit == norm_terms.REMOVE_LOOPS:
        return weight.masked_fill(is_loop, 0), None

    added_loops = torch.full([edges.num_nodes], self_loop_weight, dtype=weight.dtype, device=weight.device)
    if edit == norm_terms.ADD_LOOPS:
        return weight, added_loops
    if edit == norm_terms.REPLACE_LOOPS:
        return weight.masked_fill(is_loop, 0), added_loops

    if edit == norm_terms.DEDUPLICATE_AND_ADD_REMAINING_LOOPS:
        loop_position = torch.arange(1, weight.size(0) + 1, device=weight.device) * is_loop  # 0 for other edges
        last_position = loop_position.new_zeros(edges.num_nodes)
        last_position = last_position.scatter_reduce(0, edges.target.long(), loop_position, "amax")
        weight = weight.masked_fill(is_loop & (loop_position != last_position.index_select(0, edges.target)), 0)
    has_loop = scatter_sum(edges.target, is_loop.int(), edges.num_nodes) > 0
    return weight, added_loops.masked_fill(has_loop, 0)


def _rescale_laplacian(
    weight: Tensor, diagonal: Tensor, edge_node: Tensor, lambda_max: OptTensor, batch: OptTensor
) -> tuple[Tensor, Tensor]:
    """Map the Laplacian ``L``, given by its edge weights and diagonal, to ``2 L / λmax − I``.

    As in PyG, ``lambda_max`` defaults to ``2 max(L)``. An edge belongs to the graph of its endpoint in ``edge_node``.
    """
    if batch is not None and batch.shape != diagonal.shape:
        raise InputError(
            f"batch must have one graph index for each of the {diagonal.size(0)} nodes, got shape {list(batch.shape)}"
        )
    if lambda_max is None:
        entries = torch.cat([weight, diagonal, diagonal.new_zeros(1)])  # the zero gives an empty graph a maximum
        if batch is None:
            lambda_max = 2 * entries.max()
        else:
            entry_graph = torch.cat([batch.index_select(0, edge_node), batch]).long()
            max_per_graph = entries.new_zeros(_get_max_num_graphs(batch))
            lambda_max = 2 * max_per_graph.scatter_reduce(0, entry_graph, entries[:-1], "amax")

    scale = 2 * _replace_zeros_with_inf(lambda_max.to(diagonal).flatten()).reciprocal()
    if scale.size(0) == 1:
        return scale * weight, scale * diagonal - 1
    if batch is None:
        raise InputError(f"lambda_max has {scale.size(0)} values; pass batch to assign each node to a graph")
    check_index_range("batch, with one lambda_max for each graph,", batch, scale.size(0))
    scale = gather_values(scale, batch)
    return gather_values(scale, edge_node) * weight, scale * diagonal - 1


def _get_max_num_graphs(batch: Tensor) -> int:
    """Return the number of graphs in ``batch`` or, in a trace, where it cannot be read, the number of nodes."""
    if not torch.jit.is_scripting():
        if modes.is_tracing():
            return batch.size(0)
    return int(batch.max()) + 1 if batch.size(0) > 0 else 1
