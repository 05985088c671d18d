"""The interface that every backend implements, and the records that it takes.

A run is one of several models that are trained together. Dense operands are float32 or float64, and their leading
dimension is ``num_runs``; an operand with a single run is broadcast. The dense operands of ``spmm`` and ``sddmm`` may
also be in half precision, and are then accumulated in float32.

Indices are int32. The caller validates them: the kernels do no bounds checks.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .adjacency import AdjacencyRecipe, SortedMatrix
from .attention import AttentionGradients, AttentionInputs, AttentionState
from .attention_stages import AttentionStages
from .batch_norm import BatchNormGradients, ChannelNorm
from .dropout import DropoutMask
from .edge_list import EdgeListKernels
from .matmul_segments import MatmulSegments

ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.999
ADAM_EPSILON = 1e-8


@cache
def choose_tile_width(num_channels: int, max_width: int) -> int:
    """Round ``num_channels`` up to a power of two between 2 and ``max_width``.

    Triton requires a power of two, and LLVM keeps such a vector in full registers.
    """
    next_power_of_two = 1 << max(0, num_channels - 1).bit_length()
    return min(max(2, next_power_of_two), max_width)


# The cost of a multiply-add in an SpMM, which gathers its operand, relative to one in a dense product.
SPARSE_MULTIPLY_ADD_COST = 8


class Scaling(IntEnum):
    """The normalizations of an adjacency matrix that :meth:`Backend.normalize_adjacency` computes."""

    SYMMETRIC = 0  # D^-1/2 A D^-1/2
    MEAN = 1  # each row divided by its nnz
    BINARY = 2  # 1 for each entry; if a diagonal was added, 0 for the self-loops of the input


class RowSplits(NamedTuple):
    """A partition of the long rows of a CSR matrix into segments, so that several CPU threads can reduce one row.

    SpMM reduces each segment first, and then adds the partial sums of each row.

    Attributes:
        segment_ptr: Shape ``[num_rows + 1]``. Row ``i`` has the segments ``segment_ptr[i]:segment_ptr[i + 1]``, which
            is an empty range if the row is not split.
        segment_bounds: The start and end offsets of each segment in ``indices``, shape ``[2, num_segments]``.
    """

    segment_ptr: Tensor
    segment_bounds: Tensor


class SegmentSchedule(NamedTuple):
    """A partition of all rows of a CSR matrix into segments of limited length, for the CUDA kernels.

    A row that fits is one segment, even if it is empty. The segments of a split row write partial results to
    consecutive slots of a workspace, in the order of their entries, and a second kernel combines them.

    Attributes:
        num_segments: The number of segments.
        segments: The int32 first entry, length, row and slot of each segment, in row order, shape
            ``[num_segments, 4]``. The slot of a row that is not split is -1. ``None`` if the segments are the rows.
        sorted_segments: The same table, longest segment first. It is ``segments`` if the rows have similar lengths.
        num_slots: The number of segments of split rows.
        split_rows: The int32 row, first slot and end slot of each split row, shape ``[num_split_rows, 3]``. ``None``
            if no row is split.
    """

    num_segments: int
    segments: Tensor | None = None
    sorted_segments: Tensor | None = None
    num_slots: int = 0
    split_rows: Tensor | None = None


class Csr(NamedTuple):
    """The index arrays of a CSR matrix: row ``i`` has entries in the columns ``indices[indptr[i]:indptr[i + 1]]``.

    ``schedule`` is from :meth:`Backend.create_csr`. Without it, one worker reduces each row, however long.
    """

    indptr: Tensor
    indices: Tensor
    schedule: RowSplits | SegmentSchedule | None = None


class Residual(NamedTuple):
    """A term that a kernel combines with its row sums, to ``sum_weight * row_sums + (weight + eps) * x``.

    Attributes:
        x: A tensor with the shape and the dtype of the kernel's output.
        weight: The coefficient of ``x``.
        sum_weight: The coefficient of the row sums.
        eps: A tensor with one element, which is added to ``weight``. The CUDA kernels read it on the device.
    """

    x: Tensor
    weight: float = 1.0
    sum_weight: float = 1.0
    eps: Tensor | None = None

    def read_total_weight(self) -> float:
        """Return ``weight + eps`` as a Python number."""
        return self.weight if self.eps is None else self.weight + self.eps.item()


class EdgeLinear(NamedTuple):
    """A linear map of edge features, or its gradient: a ``weight`` ``[num_channels, edge_dim]`` and its ``bias``."""

    weight: Tensor
    bias: Tensor | None


class Extrema(NamedTuple):
    """The result of :meth:`Backend.spmm_extremum`. Both tensors are contiguous, of shape ``[num_rows, num_channels]``.

    Attributes:
        out: The maxima or minima. An element is zero for an empty row, and NaN if one of its messages is.
        tie_counts: The divisor that shares the gradient of an extremum among the messages that equal it: their number,
            or NaN for a NaN extremum. It is one more for an extremum of zero, as in PyG, where ``scatter_reduce``
            counts the zero that its output starts from.
    """

    out: Tensor
    tie_counts: Tensor | None


class AdamState(NamedTuple):
    """A parameter and Adam's two moment estimates. The kernels take each as a contiguous ``[num_runs, numel]``."""

    param: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor


class Backend(Protocol):
    """The kernels of one device type."""

    def create_csr(self, indptr: Tensor, indices: Tensor) -> Csr:
        """Wrap int32 CSR index arrays with the schedule that distributes their rows over this backend's workers."""

    def coo_to_csr(
        self, rows: Tensor, columns: Tensor, num_rows: int, add_diagonal: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Convert COO indices to CSR with a stable sort by row.

        Args:
            rows: The row of each entry, int32 or int64, shape ``[nnz]``.
            columns: The column of each entry, int32 or int64, shape ``[nnz]``.
            num_rows: The number of rows of the matrix.
            add_diagonal: Whether to append the entries ``(i, i)`` to the input.

        Returns:
            ``indptr``, ``indices``, and the permutation that gives the index in the input of each CSR entry.
        """

    def build_adjacency(
        self,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
        recipe: AdjacencyRecipe,
    ) -> tuple[SortedMatrix, SortedMatrix] | None:
        """Check, sort, normalize and transpose a small edge list in one call.

        Returns:
            The matrix, with values of ``dtype``, and its transpose, whose permutation indexes the matrix's entries.
            ``None`` if the caller must take the separate steps, which report any error: the backend has no such kernel,
            or the input is large or not valid.
        """

    @property
    def edge_list_kernels(self) -> EdgeListKernels | None:
        """The kernels that multiply by a small graph without sorting it, if the backend has them."""

    def transpose_csr(self, csr: Csr, num_columns: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ``indptr``, ``indices`` and permutation of the transpose, as :meth:`coo_to_csr` does."""

    def indptr_to_index(self, csr: Csr) -> Tensor:
        """Return the row index of each entry, shape ``[nnz]``."""

    def interleave_identity(
        self, csr: Csr, values: Tensor, row_stride: int, column_stride: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Interleave the rows or the columns of a CSR matrix ``A`` with those of the identity.

        One stride is 2 and the other is 1. ``A[i, j]`` moves to ``(i * row_stride, j * column_stride)``.

        Returns:
            The ``indptr``, ``indices`` and values of the result.
        """

    def normalize_adjacency(
        self, csr: Csr, permutation: Tensor, edge_weight: Tensor, scaling: Scaling, self_loop_weight: float
    ) -> Tensor | None:
        """Compute the values of a normalized adjacency matrix in one kernel.

        Args:
            csr: The sparsity pattern, with or without an added diagonal.
            permutation: From :meth:`coo_to_csr`. Entry ``e`` has the weight ``edge_weight[permutation[e]]``.
            edge_weight: Shape ``[num_edges]``.
            scaling: The normalization.
            self_loop_weight: The weight of an added diagonal entry. It is zero in a row that already has a self-loop.

        Returns:
            The values, shape ``[nnz]``. ``None`` if the caller must use torch operators instead, because the backend
            has no such kernel or because a negative degree has no square root.
        """

    def spmm(
        self,
        csr: Csr,
        values: Tensor,
        x: Tensor,
        mask: DropoutMask | None,
        bias: Tensor | None,
        relu: bool,
        residual: Residual | None = None,
    ) -> Tensor:
        """Compute ``A @ x`` for a CSR matrix ``A``, with fused dropout, residual, bias and ReLU.

        Args:
            csr: The sparsity pattern of ``A``.
            values: The values of ``A``, shape ``[nnz]``.
            x: Shape ``[num_runs, num_columns, num_channels]``. The run dimension is optional.
            mask: The dropout mask. One on the output is applied before the bias.
            bias: Shape ``[num_runs, num_channels]``, with the dtype of ``values``. The run dimension is optional.
            relu: Whether to apply ReLU last.
            residual: Combined with the product after the dropout and before the bias.

        Returns:
            Shape ``[num_runs, num_rows, num_channels]``, with the dtype of ``x``. It has no run dimension if ``x`` and
            ``bias`` have none and ``mask`` is ``None``.
        """

    def spmm_extremum(self, csr: Csr, values: Tensor, x: Tensor, is_minimum: bool, count_ties: bool) -> Extrema:
        """Compute the maximum or minimum of the messages ``A[i, j] * x[j]`` over the entries of each row ``i``.

        Args:
            csr: The sparsity pattern of ``A``. Each duplicate entry is a message of its own.
            values: The values of ``A``, shape ``[nnz]``.
            x: Shape ``[num_columns, num_channels]``, with the dtype of ``values``.
            is_minimum: Whether to compute the minimum instead of the maximum.
            count_ties: Whether to compute ``tie_counts``, which :meth:`spmm_extremum_backward` needs.
        """

    def spmm_extremum_backward(
        self,
        transposed_csr: Csr,
        transposed_values: Tensor,
        x: Tensor,
        extrema: Extrema,
        grad_out: Tensor,
        compute_grad_values: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Backpropagate ``grad_out`` through the :meth:`spmm_extremum` call that returned ``extrema``.

        Returns:
            The gradient of ``x`` and, if ``compute_grad_values``, that of ``transposed_values``.
        """

    def sum_relu_messages(
        self, csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, residual: Residual | None
    ) -> Tensor:
        """Sum ``relu(x[j] + edge_attr[edge_ids[e]])`` over the entries ``e = (i, j)`` of each row ``i``.

        Args:
            csr: The sparsity pattern.
            edge_ids: An int32 permutation that gives the row of ``edge_attr`` for each entry, shape ``[nnz]``.
            x: Shape ``[num_columns, num_channels]``.
            edge_attr: Shape ``[nnz, num_channels]``, with the dtype of ``x``.
            residual: Combined with the sums.

        Returns:
            Shape ``[num_rows, num_channels]``.
        """

    def sum_relu_messages_backward(
        self,
        transposed_csr: Csr,
        edge_ids: Tensor,
        x: Tensor,
        edge_attr: Tensor,
        grad_out: Tensor,
        residual: Residual | None,
        compute_grad_edge_attr: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Backpropagate ``grad_out`` through the sums of :meth:`sum_relu_messages`.

        ``edge_ids`` is in the order of the entries of ``transposed_csr``.

        Returns:
            The gradient of ``x`` combined with ``residual`` and, if ``compute_grad_edge_attr``, that of ``edge_attr``.
        """

    def sum_projected_messages(
        self, csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, linear: EdgeLinear, residual: Residual | None
    ) -> Tensor:
        """Compute :meth:`sum_relu_messages` for ``linear(edge_attr)``, which the CPU backend does not store."""

    def sum_projected_messages_backward(
        self,
        transposed_csr: Csr,
        edge_ids: Tensor,
        x: Tensor,
        edge_attr: Tensor,
        linear: EdgeLinear,
        grad_out: Tensor,
        residual: Residual | None,
    ) -> tuple[Tensor, EdgeLinear]:
        """Return the gradient of ``x``, as :meth:`sum_relu_messages_backward` does, and that of ``linear``."""

    def sddmm(self, csr: Csr, left: Tensor, right: Tensor) -> Tensor:
        """Compute ``left[r] @ right[r].T``, summed over the runs ``r``, at the entries of ``csr``.

        Args:
            csr: The sparsity pattern of the result.
            left: Shape ``[num_runs, num_rows, num_channels]``.
            right: Shape ``[num_runs, num_columns, num_channels]``.

        Returns:
            Shape ``[nnz]``.
        """

    def attention(
        self, csr: Csr, values: Tensor, inputs: AttentionInputs, bias: Tensor | None, save_state: bool
    ) -> tuple[Tensor, AttentionState]:
        """Aggregate ``inputs.x`` with the softmax of ``inputs.score`` over the attended entries of each row.

        Args:
            csr: The sparsity pattern, with at least ``num_dst`` rows and ``num_src`` columns.
            values: Shape ``[nnz]``, in the accumulation dtype. An entry is attended if its value is not zero, its row
                is less than ``num_dst`` and its column is less than ``num_src``.
            inputs: The score function, the features, which may be in half precision, and the dropout mask.
            bias: Shape ``[width]``, with the dtype of ``values``.
            save_state: Whether to return the state for :meth:`attention_backward`, instead of an empty tuple.

        Returns:
            The output, shape ``[num_dst, width]``, with the dtype of ``inputs.x``, and the state.
        """

    def attention_backward(
        self,
        csr: Csr,
        values: Tensor,
        transposed_csr: Csr,
        transposed_values: Tensor,
        inputs: AttentionInputs,
        state: AttentionState,
        grad_out: Tensor,
    ) -> AttentionGradients:
        """Backpropagate ``grad_out`` through the :meth:`attention` call that returned ``state``."""

    @property
    def attention_stages(self) -> AttentionStages:
        """The stages of attention that stores its coefficients."""

    def matmul(self, left: Tensor, right: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """Compute the dense product ``left @ right``, with fused bias and ReLU.

        The shapes are ``[num_runs, M, K]`` for ``left``, ``[num_runs, K, N]`` for ``right`` and ``[num_runs, N]`` for
        ``bias``. The run dimension is optional in each; ``bias`` has it only if the product does.
        """

    def segment_matmul(self, left: Tensor, right: Tensor, segments: MatmulSegments) -> Tensor:
        """Multiply consecutive segments of the rows of ``left`` by different matrices.

        Segment ``s`` has ``segments.sizes[s]`` rows, and is multiplied by ``right[s]``.
        """

    def segment_outer_product(self, left: Tensor, right: Tensor, segments: MatmulSegments) -> Tensor:
        """Compute ``left[rows].T @ right[rows]`` for the rows of each segment.

        Returns:
            Shape ``[num_segments, left.size(1), right.size(1)]``.
        """

    def transpose_dense(self, matrices: Tensor) -> Tensor:
        """Return a contiguous copy of ``matrices.mT``."""

    def sum_rows(self, x: Tensor) -> Tensor:
        """Return ``x.sum(-2)``."""

    def relu_backward(self, grad_out: Tensor, out: Tensor) -> Tensor:
        """Return ``grad_out`` with zeros where ``out <= 0``. ``out`` has the same shape, and may be boolean."""

    def compute_moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the biased variance over the nodes of ``x``, ``[num_runs, num_nodes, num_channels]``."""

    def batch_norm_relu(self, x: Tensor, norm: ChannelNorm, mask: DropoutMask | None, residual: Tensor) -> Tensor:
        """Compute ``residual + dropout(relu(norm(x)))``. No operand is broadcast over the runs.

        Args:
            x: Shape ``[num_runs, num_nodes, num_channels]``.
            norm: The statistics and the affine parameters of each run.
            mask: A dropout mask on the output.
            residual: Has the shape of ``x``.
        """

    def batch_norm_relu_backward(
        self, grad_out: Tensor, x: Tensor, norm: ChannelNorm, mask: DropoutMask | None, uses_batch_statistics: bool
    ) -> BatchNormGradients:
        """Backpropagate ``grad_out`` through :meth:`batch_norm_relu`.

        With ``uses_batch_statistics``, the statistics in ``norm`` are those of ``x``, and are differentiated too.
        """

    def cross_entropy(
        self, logits: Tensor, target: Tensor, compute_grad: bool, sample_weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Compute the softmax cross-entropy loss of each run and, optionally, its gradient.

        Args:
            logits: Shape ``[num_runs, num_nodes, num_classes]``.
            target: The int64 class of each node, shape ``[num_nodes]``.
            compute_grad: Whether to compute the gradient.
            sample_weight: Shape ``[num_runs, num_nodes]``. With it the loss is the weighted sum over the nodes, and
                without it their mean.

        Returns:
            The loss, shape ``[num_runs]``, and its gradient with respect to ``logits`` or ``None``.
        """

    def adam_step(self, state: AdamState, grad: Tensor, steps: Tensor, lr: float, weight_decay: float) -> Tensor:
        """Update ``state`` in place by one Adam step on ``grad + weight_decay * state.param``.

        Args:
            state: The parameter and its moments, each ``[num_runs, numel]``.
            grad: Shape ``[num_runs, numel]``.
            steps: The step number of each run, counted from 1, shape ``[num_runs]``.
            lr: The learning rate.
            weight_decay: The coefficient of the L2 penalty.

        Returns:
            Partial sums of the squares of the updated parameter, shape ``[num_runs, num_chunks]``.
        """

    def compute_fingerprint(self, tensor: Tensor) -> object:
        """Return a value that is equal for two tensors of the same shape and dtype only if their elements are."""
