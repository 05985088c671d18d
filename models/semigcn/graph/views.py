"""The interface between layers and graphs. A layer is written once against :class:`GraphView`, for all code paths."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from .._compat.torch_tensors import get_sparse_components
from ..errors import InputError
from ..kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets, materialize_mask
from ..ops.dtypes import get_accumulation_dtype
from ..ops.sparse_matrix import SparseMatrix
from . import norm_kinds
from .edges import Edges, read_edges
from .normalization import Normalization, compute_in_degree

# The kinds of normalization that need no degrees, and are therefore defined for a rectangular matrix.
_RECTANGULAR_KINDS = (norm_kinds.ADJACENCY, norm_kinds.BINARY, norm_kinds.MEAN)


class GraphView(ABC):
    """The input nodes of a layer, and the normalized adjacency matrices that it multiplies their features by.

    Attributes:
        num_nodes: The number of input nodes.
        is_fused: Whether a layer may call kernels directly.
        is_linear: Whether :meth:`aggregate` is a weighted sum, and so commutes with a layer's linear maps.
    """

    num_nodes: int
    is_fused = False
    is_linear = True

    @abstractmethod
    def get_matrix(self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None) -> Any:
        """Return the normalized adjacency matrix of a one-hop layer, in the format that :meth:`aggregate` takes.

        ``lambda_max`` and ``batch`` apply to Laplacians, as in PyG's ``ChebConv``.
        """

    def get_hop_matrices(
        self, normalization: Normalization, num_hops: int, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> list[Any]:
        """Return the normalized adjacency matrix for each hop of a multi-hop layer.

        The rows of matrix ``k`` are the nodes within ``k`` hops of the output nodes, so matrix 0 is applied last.
        """
        return [self.get_matrix(normalization, lambda_max, batch)] * num_hops

    @abstractmethod
    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        """Aggregate neighbor features as ``matrix @ dropout(x) + bias``, optionally followed by ReLU.

        Args:
            matrix: A result of :meth:`get_matrix` or :meth:`get_hop_matrices` on this view.
            x: The source features, shape ``[..., num_src, num_channels]``.
            dropout: Dropout on ``x``.
            bias: Shape ``[num_channels]`` or ``[num_runs, num_channels]``.
            relu: Whether to apply ReLU.

        Returns:
            The target features, shape ``[..., num_dst, num_channels]``.
        """

    @abstractmethod
    def apply_dropout(self, x: Tensor, dropout: Dropout | None) -> Tensor:
        """Apply dropout to the features of the input nodes, with the same mask as :meth:`aggregate`."""

    @abstractmethod
    def get_degree(self) -> Tensor:
        """Return the weighted in-degree that each input node has in the full graph, shape ``[num_nodes]``."""

    def select_dst(self, x: Tensor, hop: int = 0) -> Tensor:
        """Return the rows of ``x`` for the output nodes (PyG's ``x_dst``), or for all nodes within ``hop`` of them."""
        return x

    def get_row_reduction(self, matrix: Any) -> float:
        """Return ``(num_columns - num_rows) / nnz`` of ``matrix``, a measure of the gain from aggregating first."""
        return 0.0

    def get_precomputed_product(self, matrix: Any, x: SparseMatrix) -> SparseMatrix | None:
        """Return the sparse product ``matrix @ x`` if it is cheaper to apply than its two factors, or else ``None``."""
        return None


class FullGraphView(GraphView):
    """A view of all nodes of a graph, which is given as the user passes it to a layer.

    Args:
        edge_index: The graph in any format that :func:`~semigcn.graph.edges.read_edges` accepts, or an ``EdgeIndex``.
        edge_weight: The weight of each edge, shape ``[num_edges]``. For relational layers, the edge types.
        num_nodes: The number of source nodes.
        dtype: The dtype of the features. The attribute ``dtype`` is their accumulation dtype.
        flow: ``"source_to_target"`` or ``"target_to_source"``.
        num_dst: The number of target nodes; by default, the rows of a sparse adjacency, or else ``num_nodes``. The
            view's matrices have the shape ``[num_dst, num_nodes]``.

    Raises:
        InputError: If ``edge_index`` is neither a ``Tensor`` nor a ``SparseTensor``.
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
        if type(edge_index) is not Tensor:
            if isinstance(edge_index, EdgeIndex):
                edge_index = edge_index.as_tensor()
            elif not isinstance(edge_index, (Tensor, SparseTensor)):
                raise InputError(f"edge_index must be a Tensor or a SparseTensor, got {type(edge_index).__name__}")
        if num_dst is None:
            is_edge_list = isinstance(edge_index, Tensor) and edge_index.layout is torch.strided
            num_dst = num_nodes if is_edge_list else edge_index.size(0)
        self.edge_index = edge_index
        self.edge_weight = edge_weight
        self.num_nodes = num_nodes
        self.num_dst = num_dst
        self.dtype = get_accumulation_dtype(dtype)
        self.flow = flow

    @property
    def bipartite_num_dst(self) -> int | None:
        """``num_dst``, or ``None`` if the graph's matrices are square."""
        return None if self.num_dst == self.num_nodes else self.num_dst

    def get_edges(self) -> Edges:
        """Validate the graph and return its edge list."""
        return read_edges(
            self.edge_index, self.edge_weight, self.num_nodes, self.dtype, self.flow, self.bipartite_num_dst
        )

    def get_stored_weights(self) -> OptTensor:
        """Return ``edge_weight`` or the values of a sparse adjacency, unchecked; ``None`` if there are none."""
        if isinstance(self.edge_index, SparseTensor):
            return self.edge_index.storage.value()
        if self.edge_index.layout is torch.strided:
            return self.edge_weight
        return get_sparse_components(self.edge_index)[-1]

    def check_normalization(self, normalization: Normalization) -> None:
        """Raise ``InputError`` if ``normalization`` depends on degrees and the adjacency matrix is not square."""
        if normalization.kind not in _RECTANGULAR_KINDS:
            self.check_square()

    def get_degree(self) -> Tensor:
        self.check_square()
        return compute_in_degree(self.get_edges())

    def check_square(self) -> None:
        """Raise ``InputError`` unless the source and target nodes are equally many."""
        if self.num_dst != self.num_nodes:
            raise InputError(
                f"the adjacency has {self.num_dst} rows but x has {self.num_nodes} nodes; "
                "degrees, and networks of several layers, need a square adjacency"
            )

    def apply_dropout(self, x: Tensor, dropout: Dropout | None) -> Tensor:
        if dropout is None:
            return x
        rng_offsets = compute_rng_offsets(torch.arange(x.size(-2), device=x.device))
        dense_mask = materialize_mask(DropoutMask(dropout, DropoutTarget.INPUT, rng_offsets), x)
        return x * (dense_mask if x.dim() < 4 else dense_mask.view(x.shape))
