"""The launchers of tall-and-skinny matrix products, and the Numba kernel and launcher of transposes.

In a layer's dense products, one of the three dimensions is the number of nodes, and is far larger than the other two.
"""

import math

import numpy as np
import torch
from torch import Tensor

from .. import reference
from ..matmul_segments import MatmulSegments
from ..replay import launch
from .buffer_pool import allocate_tensor
from .compiler import jit_kernel
from .matmul_kernel import build_matmul_kernel, choose_block_shape
from .openmp import run_parallel_region
from .operands import CACHE_LINE_BYTES, EMPTY_FLOAT_2D, EMPTY_INT32_1D, to_array
from .parallel import parallel_for
from .row_sums import sum_rows
from .simd import TRANSPOSE_BLOCK_SIZE, transpose_block

MAX_K_SPLITS = 64
MIN_K_SPLIT_SIZE = 512

MAX_WEIGHT_NUMEL = 2**18  # a larger weight matrix does not fit in the cache, and BLAS blocks it better
MAX_NUMPY_TRANSPOSE_NUMEL = 2**14  # up to this size, NumPy's copy takes less time than the kernel's launcher
MIN_KERNEL_SEGMENT_NUMEL = 2**13  # for a smaller segment, torch's lower Python overhead outweighs the kernel's tiling
TRANSPOSE_STRIP_SIZE = 128


@jit_kernel()
def transpose_dense_kernel(source: np.ndarray, out: np.ndarray, task_index: int, num_tasks: int) -> None:
    """Transpose the task's strips of ``source``, shape ``[num_runs, num_rows, num_columns]``, into the flat ``out``.

    The strips divide the longer dimension, so that each task touches each cache line once.
    """
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_runs, num_rows, num_columns = source.shape
    num_strips = (max(num_rows, num_columns) + TRANSPOSE_STRIP_SIZE - 1) // TRANSPOSE_STRIP_SIZE
    first_item = num_runs * num_strips * task_index // num_tasks
    end_item = num_runs * num_strips * (task_index + 1) // num_tasks
    for item in range(first_item, end_item):
        run = item // num_strips
        strip_start = item % num_strips * TRANSPOSE_STRIP_SIZE
        if num_rows > num_columns:
            first_row = strip_start
            end_row = min(strip_start + TRANSPOSE_STRIP_SIZE, num_rows)
            first_column = 0
            end_column = num_columns
        else:
            first_row = 0
            end_row = num_rows
            first_column = strip_start
            end_column = min(strip_start + TRANSPOSE_STRIP_SIZE, num_columns)

        for block_row in range(first_row, end_row, TRANSPOSE_BLOCK_SIZE):
            for block_column in range(first_column, end_column, TRANSPOSE_BLOCK_SIZE):
                run_offset = run * num_rows * num_columns
                if block_row + TRANSPOSE_BLOCK_SIZE <= end_row and block_column + TRANSPOSE_BLOCK_SIZE <= end_column:
                    source_offset = run_offset + block_row * num_columns + block_column
                    out_offset = run_offset + block_column * num_rows + block_row
                    transpose_block(source, source_offset, num_columns, out, out_offset, num_rows)
                    continue
                for row in range(block_row, min(block_row + TRANSPOSE_BLOCK_SIZE, end_row)):
                    for column in range(block_column, min(block_column + TRANSPOSE_BLOCK_SIZE, end_column)):
                        out[run_offset + column * num_rows + row] = source[run, row, column]


def transpose_dense(matrices: Tensor) -> Tensor:
    """Return a contiguous copy of ``matrices.mT``."""
    if matrices.element_size() < 4:  # half precision
        return reference.transpose_dense(matrices)
    *run_shape, num_rows, num_columns = matrices.shape
    out = allocate_tensor(matrices, *run_shape, num_columns, num_rows)
    source = to_array(matrices).reshape(math.prod(run_shape), num_rows, num_columns)
    work = out.numel() // 4
    parallel_for(transpose_dense_kernel, work, source, out.numpy().ravel())
    return out


def _to_row_major_array(matrices: Tensor) -> np.ndarray:
    """Convert a matrix or a batch of matrices, in any layout, to a contiguous array with three dimensions."""
    array = matrices.numpy(force=True)
    if not array.flags.c_contiguous:
        if array.size <= MAX_NUMPY_TRANSPOSE_NUMEL:
            source = array
            array = allocate_tensor(matrices, *source.shape).numpy()
            launch(np.copyto, array, source)
        else:
            array = to_array(transpose_dense(matrices.mT) if array.mT.flags.c_contiguous else matrices)
    return array if array.ndim == 3 else array[None]


def _estimate_work(num_rows: int, k_size: int, num_columns: int, itemsize: int) -> int:
    """Return the cost of a product in the unit of ``parallel_for``."""
    return num_rows * (k_size // 4 + 2) * -(-num_columns * itemsize // CACHE_LINE_BYTES)


def matmul(
    left: Tensor, right: Tensor, bias: Tensor | None, relu: bool, right_index: np.ndarray = EMPTY_INT32_1D
) -> Tensor:
    """Compute the dense product ``left @ right``, with fused bias and ReLU.

    A nonempty ``right_index`` selects the rows of ``right``, which must be one matrix.
    """
    left_array = left.numpy(force=True)
    num_rows, k_size = left_array.shape[-2:]
    num_columns = right.shape[-1]
    gathers_right = len(right_index) > 0
    if min(num_rows * k_size, k_size * num_columns, num_rows * num_columns) > MAX_WEIGHT_NUMEL and not gathers_right:
        return reference.matmul(left, right, bias, relu)

    # The kernel reads `left` in row-major or column-major order, and `right` in row-major order only.
    has_run_dimension = left_array.ndim == 3 or right.dim() == 3
    is_left_transposed = False
    if not left_array.flags.c_contiguous:
        is_left_transposed = left_array.mT.flags.c_contiguous
        left_array = left_array.mT if is_left_transposed else to_array(left)
    if left_array.ndim == 2:
        left_array = left_array[None]
    right_array = _to_row_major_array(right)
    num_runs = len(right_array) if len(left_array) == 1 else len(left_array)

    num_k_splits = 1
    if is_left_transposed and bias is None and not relu:
        # Split-K parallelizes a long reduction. The partial results may add an eighth to the memory traffic.
        max_splits_by_traffic = k_size * (num_rows + num_columns) // (8 * num_rows * num_columns + 1)
        num_k_splits = max(1, min(MAX_K_SPLITS, k_size // MIN_K_SPLIT_SIZE, max_splits_by_traffic))
        num_k_splits = 1 << (num_k_splits.bit_length() - 1)  # so that each task reads whole splits

    run_shape = (num_runs,) if has_run_dimension else ()
    split_shape = (num_k_splits,) if num_k_splits > 1 else ()
    out = allocate_tensor(left, *run_shape, *split_shape, num_rows, num_columns)
    itemsize = left_array.itemsize
    bias_array = EMPTY_FLOAT_2D[itemsize] if bias is None else to_array(bias)
    parallel_for(
        build_matmul_kernel(choose_block_shape(num_columns, itemsize), gathers_right),
        num_runs * _estimate_work(num_rows, k_size, num_columns, itemsize),
        left_array,
        is_left_transposed,
        right_array,
        bias_array if bias_array.ndim == 2 else bias_array[None],
        relu,
        out.numpy().reshape(num_runs, num_k_splits, num_rows, num_columns),
        EMPTY_INT32_1D,  # left_index
        right_index,
        EMPTY_INT32_1D,  # out_index
    )
    if num_k_splits == 1:
        return out
    if has_run_dimension:
        return out.sum(-3)
    # Autograd forbids in-place operations on a view that a custom function returns.
    return sum_rows(out.flatten(1)).view(num_rows, num_columns).detach()


def segment_matmul(
    left: Tensor, right: Tensor, segments: MatmulSegments, index: Tensor | None = None, num_out_rows: int | None = None
) -> Tensor:
    """Multiply segment ``s`` of the rows of ``left`` by ``right[s]``.

    Args:
        left: Shape ``[segments.num_rows, K]``, unless ``index`` selects its rows.
        right: Shape ``[num_segments, K, N]``.
        segments: The number of rows in each segment.
        index: An int32 row number for each row of the product, distinct within a segment. It selects the row of
            ``left`` or, if ``num_out_rows`` is given, the row of the output that the product is added to.
        num_out_rows: The number of rows that the product is summed into.
    """
    _, k_size, num_columns = right.shape
    left_array = to_array(left)[None]
    right_array = _to_row_major_array(right)
    itemsize = left_array.itemsize
    scatters = num_out_rows is not None
    gathers = index is not None and not scatters
    index_array = EMPTY_INT32_1D if index is None else index.numpy()
    out = allocate_tensor(left, segments.num_rows if num_out_rows is None else num_out_rows, num_columns)
    out_array = (out.zero_() if scatters else out).numpy()[None, None]
    kernel = build_matmul_kernel(choose_block_shape(num_columns, itemsize), False)

    end = 0
    for segment, segment_size in enumerate(segments.sizes):
        rows = slice(end, end + segment_size)
        end += segment_size
        if segment_size:
            parallel_for(
                kernel,
                _estimate_work(segment_size, k_size, num_columns, itemsize),
                left_array if gathers else left_array[:, rows],
                False,  # is_left_transposed
                right_array[segment : segment + 1],
                EMPTY_FLOAT_2D[itemsize],  # bias
                False,  # relu
                out_array if scatters else out_array[:, :, rows],
                index_array[rows] if gathers else EMPTY_INT32_1D,
                EMPTY_INT32_1D,  # right_index
                index_array[rows] if scatters else EMPTY_INT32_1D,
            )
    return out


def segment_outer_product(left: Tensor, right: Tensor, segments: MatmulSegments, index: Tensor | None = None) -> Tensor:
    """Compute ``left[rows].T @ right[rows]`` for each segment. An ``index`` selects the rows of ``right``."""
    if index is not None and left.numel() < MIN_KERNEL_SEGMENT_NUMEL * len(segments.sizes):
        return segment_outer_product(left, right.index_select(0, index), segments)
    products = []
    right_segments = (right if index is None else index).split(segments.sizes)
    for left_segment, right_segment in zip(left.split(segments.sizes), right_segments, strict=True):
        if index is not None and len(right_segment):
            products.append(matmul(left_segment.T, right, None, False, right_segment.numpy()))
        elif index is not None:
            products.append(left.new_zeros(left.size(1), right.size(1)))
        elif left_segment.numel() < MIN_KERNEL_SEGMENT_NUMEL:
            products.append(left_segment.T @ right_segment)
        else:
            products.append(matmul(left_segment.T, right_segment, None, False))
    return torch.stack(products)
