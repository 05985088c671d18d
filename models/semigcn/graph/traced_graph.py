"""Aggregation as a ``torch.library`` operator, so that ``torch.compile`` and ``torch.export`` keep the fused kernel.

The operator takes the graph as the user passed it, so a compiled program uses the same cache as eager mode.

Exported programs refer to the two operators by name and schema, so a new parameter must come last and have a
default, and nothing else may change.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch_geometric.typing import OptTensor

from ..kernels import get_backend
from ..kernels.dropout import Dropout
from ..ops.spmm import flatten_run_dims, spmm
from .fused_graph import FusedGraph
from .normalization import Normalization, normalize_edges
from .traced_extremum import OPERATOR_TAGS
from .views import FullGraphView

# The sizes may be symbolic, so a bipartite graph is assumed to have fewer targets than sources, as a sampled block has.
_BIPARTITE_ROW_REDUCTION = 0.5


class TracedGraph(FullGraphView):
    """A full graph inside a trace. A matrix is represented by its ``Normalization``, ``lambda_max`` and ``batch``."""

    @property
    def bipartite_num_dst(self) -> int | None:
        """``num_dst``, unless it equals ``num_nodes`` for all inputs. A comparison would specialize the program."""
        return None if statically_known_true(self.num_dst == self.num_nodes) else self.num_dst

    def get_row_reduction(self, matrix: Any) -> float:
        return 0.0 if self.bipartite_num_dst is None else _BIPARTITE_ROW_REDUCTION

    def get_matrix(
        self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> tuple[Normalization, OptTensor, OptTensor]:
        self.check_normalization(normalization)
        return normalization, lambda_max, batch

    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        normalization, lambda_max, batch = matrix
        out = _propagate(
            x=self.apply_dropout(x, dropout),
            bias=bias,
            transposed=False,
            edge_weight=self.edge_weight,
            lambda_max=lambda_max,
            edge_index=self.edge_index,
            batch=batch,
            flow=self.flow,
            kind=normalization.kind,
            option=normalization.option,
            loop_weight=normalization.self_loop_weight,
            num_rows=self.bipartite_num_dst,
        )
        return out.relu() if relu else out


@torch.library.custom_op("semigcn::propagate", mutates_args=(), tags=OPERATOR_TAGS)
def _propagate(
    x: Tensor,
    bias: Tensor | None,
    transposed: bool,
    edge_weight: Tensor | None,
    lambda_max: Tensor | None,
    edge_index: Tensor,
    batch: Tensor | None,
    flow: str,
    kind: str,
    option: str,
    loop_weight: float,
    num_rows: int | None = None,
) -> Tensor:
    """Compute ``M @ x + bias``, where ``M`` is the normalized adjacency matrix or, if ``transposed``, its transpose.

    ``num_rows`` is the number of rows of ``M``, or ``None`` if it is square.
    """
    shape = (x.size(-2) if num_rows is None else num_rows, x.size(-2))
    num_dst, num_src = shape[::-1] if transposed else shape
    with torch.no_grad():
        graph = FusedGraph(edge_index, edge_weight, num_src, x.dtype, flow, num_dst)
        matrix = graph.get_matrix(Normalization(kind, option, loop_weight), lambda_max, batch)
        return spmm(matrix.transposed if transposed else matrix, x, bias=bias)


@_propagate.register_fake
def _fake_propagate(
    x: Tensor,
    bias: Tensor | None,
    transposed: bool,
    edge_weight: Tensor | None,
    lambda_max: Tensor | None,
    edge_index: Tensor,
    batch: Tensor | None,
    flow: str,
    kind: str,
    option: str,
    loop_weight: float,
    num_rows: int | None = None,
) -> Tensor:
    """Return a tensor with the shape and dtype of the output of ``semigcn::propagate``."""
    dtype = x.dtype if bias is None else (x + bias).dtype
    shape = x.shape if num_rows is None else (*x.shape[:-2], num_rows, x.size(-1))
    return x.new_empty(shape, dtype=dtype)


@torch.library.custom_op("semigcn::edge_products", mutates_args=(), tags=OPERATOR_TAGS)
def _compute_edge_products(left: Tensor, right: Tensor, edge_index: Tensor, flow: str, diagonal: bool) -> Tensor:
    """Compute ``left[target] · right[source]`` for each edge and then, if ``diagonal``, for each node's self-loop."""
    graph = FusedGraph(edge_index, None, right.size(-2), left.dtype, flow, num_dst=left.size(-2))
    pattern = graph.get_pattern(add_diagonal=diagonal)
    products = get_backend(left).sddmm(pattern.csr, flatten_run_dims(left), flatten_run_dims(right))
    return torch.empty_like(products).index_put_((pattern.permutation,), products)


@_compute_edge_products.register_fake
def _fake_edge_products(left: Tensor, right: Tensor, edge_index: Tensor, flow: str, diagonal: bool) -> Tensor:
    """Return a tensor with the shape and dtype of the output of ``semigcn::edge_products``."""
    num_self_loops = torch.sym_min(left.size(-2), right.size(-2)) if diagonal else 0
    return left.new_empty(edge_index.size(1) + num_self_loops)


def _setup_propagate_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Save what the backward pass of ``semigcn::propagate`` needs; ``x`` only if the matrix requires a gradient."""
    x, _, transposed, edge_weight, lambda_max, edge_index, batch, flow, kind, option, loop_weight, num_rows = inputs
    needs_grad_weight, needs_grad_lambda_max = ctx.needs_input_grad[3:5]
    ctx.transposed = transposed
    ctx.flow = flow
    ctx.num_columns = None if num_rows is None else x.size(-2)
    ctx.normalization = Normalization(kind, option, loop_weight)
    saved_x = x if needs_grad_weight or needs_grad_lambda_max else None
    ctx.save_for_backward(saved_x, edge_weight, lambda_max, edge_index, batch)


def _propagate_backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    """Compute the gradients of ``semigcn::propagate`` for ``x``, ``bias``, ``edge_weight`` and ``lambda_max``."""
    x, edge_weight, lambda_max, edge_index, batch = ctx.saved_tensors
    needs_grad_x, needs_grad_bias, _, needs_grad_weight, needs_grad_lambda_max = ctx.needs_input_grad[:5]
    normalization = ctx.normalization

    grad_x = None
    if needs_grad_x:
        grad_x = _propagate(
            x=grad_out,
            bias=None,
            transposed=not ctx.transposed,
            edge_weight=edge_weight,
            lambda_max=lambda_max,
            edge_index=edge_index,
            batch=batch,
            flow=ctx.flow,
            kind=normalization.kind,
            option=normalization.option,
            loop_weight=normalization.self_loop_weight,
            num_rows=ctx.num_columns,
        )
    grad_bias = grad_out.flatten(0, -2).sum(0) if needs_grad_bias else None

    # The gradient of the matrix is ``left @ right.T`` at its entries; torch differentiates the normalization.
    left, right = (x, grad_out) if ctx.transposed else (grad_out, x)

    def compute_matrix_values(tracked: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """Return the normalized edge weights and, if there is one, the diagonal, as functions of ``tracked``."""
        tracked_weight = tracked.get("edge_weight", edge_weight)
        graph = TracedGraph(edge_index, tracked_weight, right.size(-2), grad_out.dtype, ctx.flow, left.size(-2))
        weight, diagonal = normalize_edges(
            graph.get_edges(), normalization, ctx.flow, tracked.get("lambda_max", lambda_max), batch
        )
        return (weight,) if diagonal is None else (weight, diagonal[: graph.num_nodes])

    tracked_inputs = {}
    if needs_grad_weight:
        tracked_inputs["edge_weight"] = edge_weight
    if needs_grad_lambda_max:
        tracked_inputs["lambda_max"] = lambda_max
    grads = {}
    if tracked_inputs:
        values, normalization_vjp = torch.func.vjp(compute_matrix_values, tracked_inputs)[:2]
        grad_values = _compute_edge_products(
            left.to(values[0]), right.to(values[0]), edge_index, ctx.flow, diagonal=len(values) > 1
        )
        (grads,) = normalization_vjp(grad_values.split([tensor.size(0) for tensor in values]))

    non_differentiable = [None] * (len(ctx.needs_input_grad) - 5)  # from edge_index on
    return grad_x, grad_bias, None, grads.get("edge_weight"), grads.get("lambda_max"), *non_differentiable


_propagate.register_autograd(_propagate_backward, setup_context=_setup_propagate_context)
