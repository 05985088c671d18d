"""The interface of the kernels that multiply by a small graph's unsorted edge list, and apply its linear maps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .adjacency import AdjacencyRecipe
from .dropout import Dropout

if TYPE_CHECKING:
    from .backend import Residual


class CooArrays(NamedTuple):
    """The int32 row and column of each entry of a sparse matrix, and its value. Duplicate entries are summed."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class SmallConvSpec(NamedTuple):
    """The sizes and the options of an aggregation that one or two linear maps follow. An absent weight has width 0.

    For the matrix ``A`` of shape ``[num_dst, num_src]``, the operation is::

        aggregated = A @ x + residual_weight * x_dst
        hidden = first_relu(aggregated @ first_weight.T + x_dst @ root_weight.T + first_bias)
        out = second_relu(hidden @ second_weight.T + second_bias)

    ``x_dst`` is in the second line if there is a ``root_weight``, and otherwise in the first, unless it is absent.
    """

    num_src: int
    num_dst: int
    in_channels: int
    root_channels: int
    hidden_channels: int
    out_channels: int
    residual_weight: float
    first_relu: bool
    second_relu: bool


class SmallAttentionOperands(NamedTuple):
    """The contiguous tensors of a GAT layer, or their gradients. ``width`` is ``num_heads * head_channels``.

    Attributes:
        x: Shape ``[num_src, in_channels]``.
        x_dst: Shape ``[num_dst, dst_channels]``. Without it, the scores have no term for the target node.
        weight: Shape ``[width, in_channels]``.
        dst_weight: Shape ``[width, dst_channels]``. It is given if and only if ``x_dst`` is.
        att_src: Shape ``[1, num_heads, head_channels]``.
        att_dst: The same shape. It is given if and only if ``x_dst`` is.
        bias: Shape ``[width]``.
    """

    x: Any
    x_dst: Tensor | None
    weight: Any
    dst_weight: Tensor | None
    att_src: Any
    att_dst: Tensor | None
    bias: Tensor | None


class SmallAttentionSpec(NamedTuple):
    """The sizes of :class:`SmallAttentionOperands`, and the slope of LeakyReLU for inputs that are not positive."""

    num_src: int
    num_dst: int
    in_channels: int
    dst_channels: int
    num_heads: int
    head_channels: int
    negative_slope: float


class SmallAttentionState(NamedTuple):
    """What the forward pass of a GAT layer stores for the backward pass.

    Attributes:
        entry_values: Three values for each head and entry, shape ``[num_heads, 3, nnz]``.
        aggregated: Each head's weighted sums of ``x``, shape ``[num_heads, num_dst, in_channels]``.
    """

    entry_values: np.ndarray
    aggregated: np.ndarray


def list_addresses(tensors: Sequence[Tensor | None]) -> list[int]:
    """Return the address of each tensor as the kernels take it, with 0 for ``None``."""
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


class EdgeListKernels(Protocol):
    """The kernels of a backend on which launches cost less than the lookup and the sort of a small graph."""

    def normalize_edge_list(
        self,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
        recipe: AdjacencyRecipe,
    ) -> CooArrays | None:
        """Check and copy an edge list, and normalize it like ``Backend.build_adjacency``, in the order of its edges."""

    def scatter_messages(
        self, matrix: CooArrays, num_rows: int, x: Tensor, bias: Tensor | None, relu: bool, residual: "Residual | None"
    ) -> Tensor:
        """Compute what ``Backend.spmm`` does for a 2-D ``x`` of the matrix's dtype, adding the entries in order."""

    def small_conv(
        self, matrix: CooArrays | None, spec: SmallConvSpec, operands: Sequence[Tensor | None]
    ) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """Return ``aggregated``, ``hidden`` and ``out`` of :class:`SmallConvSpec`. A replay cannot record the call.

        Args:
            matrix: ``A``. Without it, ``x`` is the input of the first linear map, and ``aggregated`` is ``None``.
            spec: The sizes, which are positive unless a weight is absent.
            operands: ``x``, ``x_dst``, ``root_weight``, ``first_weight``, ``first_bias``, ``second_weight`` and
                ``second_bias``, all contiguous.
        """

    def small_conv_backward(
        self,
        matrix: CooArrays | None,
        spec: SmallConvSpec,
        grad_out: Tensor,
        saved_addresses: Sequence[int],
        needs_grads: Sequence[bool],
        is_root_shared: bool,
    ) -> tuple[list[Tensor | None], Tensor | None]:
        """Return the gradient of each operand of :meth:`small_conv`, and that of ``aggregated`` if it is computed.

        Args:
            matrix: The same as in the forward pass.
            spec: The same as in the forward pass.
            grad_out: The contiguous gradient of the last result.
            saved_addresses: Those of ``x_dst``, ``root_weight``, ``first_weight``, ``second_weight``, the input of the
                first linear map, ``hidden`` and ``out``. One that no required gradient depends on may be 0. The
                gradient of ``aggregated`` is computed if ``first_weight`` is given.
            needs_grads: Whether each operand requires a gradient.
            is_root_shared: Whether ``x_dst`` is ``x``, whose gradient then includes that of ``x_dst``.
        """

    def small_attention(
        self, matrix: CooArrays, spec: SmallAttentionSpec, operands: Sequence[Tensor | None], dropout: Dropout | None
    ) -> tuple[Tensor, SmallAttentionState]:
        """Apply a GAT layer with concatenated heads. A replay cannot record the call.

        Args:
            matrix: The edges. An entry whose value is zero is not attended.
            spec: The sizes, which are positive except for ``dst_channels`` without ``x_dst``.
            operands: The fields of :class:`SmallAttentionOperands`.
            dropout: The dropout on the attention coefficients. Its mask is that of ``Backend.attention``.
        """

    def small_attention_backward(
        self,
        matrix: CooArrays,
        spec: SmallAttentionSpec,
        operands: Sequence[Tensor | None],
        state: SmallAttentionState,
        grad_out: Tensor,
        needs_grads: Sequence[bool],
    ) -> list[Tensor | None]:
        """Return the gradient of each operand of :meth:`small_attention`, or ``None`` where it is not needed.

        ``operands`` excludes the bias. If ``x_dst`` is ``x``, or ``dst_weight`` is ``weight``, the gradient of the
        former is ``None``, and that of the latter includes it.
        """
