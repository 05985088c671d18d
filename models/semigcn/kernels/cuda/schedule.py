"""Build the segment schedule of a CSR matrix on its device, and read it inside Triton kernels.

A program reduces a block of segments together, and takes as long as the longest of them. So long rows are split, and
segments of similar length are grouped by a sort. The thresholds come from SpMM timings on an H200.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..backend import Csr, SegmentSchedule
from ..replay import is_recording

# Sorted segments scatter the output rows, which costs more than it saves for narrow or nearly equal rows.
MAX_UNSORTED_CHANNELS = 8
MAX_UNSORTED_NNZ_RATIO = 4  # of the longest row to the mean; about 3 in a uniform random graph of mean degree 10


def choose_segment_size(nnz: int) -> int:
    """Return the maximum number of entries in a segment.

    The longest segment determines the time of a small kernel, and a large one gains more from fewer partial results.
    """
    if nnz < 2**17:
        return 32
    if nnz < 2**23:
        return 64
    return 256


def create_csr(indptr: Tensor, indices: Tensor) -> Csr:
    """Wrap CSR index arrays with their schedule, unless the synchronization that it takes is not possible."""
    nnz = indices.size(0)
    segment_size = choose_segment_size(nnz)
    if nnz <= segment_size or is_recording(indptr):
        return Csr(indptr, indices)
    return Csr(indptr, indices, build_schedule(indptr, nnz, segment_size))


def build_schedule(indptr: Tensor, nnz: int, segment_size: int) -> SegmentSchedule:
    """Split the rows into segments of at most ``segment_size`` entries, with one device synchronization."""
    num_rows = indptr.size(0) - 1
    row_nnz = indptr.diff()
    extra_segments = (row_nnz - 1).div_(segment_size, rounding_mode="trunc").clamp_(min=0)  # after each row's first
    totals = torch.stack([extra_segments.sum(), extra_segments.count_nonzero(), row_nnz.max()])
    num_extra_segments, num_split_rows, max_row_nnz = totals.tolist()
    needs_sort = max_row_nnz * num_rows > MAX_UNSORTED_NNZ_RATIO * nnz
    num_segments = num_rows + num_extra_segments
    num_slots = num_split_rows + num_extra_segments

    if num_split_rows:
        segments, split_rows = _split_rows(indptr, extra_segments, segment_size, num_segments, num_split_rows)
        sorted_segments = _sort_segments(segments) if needs_sort else segments
        return SegmentSchedule(num_segments, segments, sorted_segments, num_slots, split_rows)
    if needs_sort:
        rows = torch.arange(num_rows, dtype=torch.int32, device=indptr.device)
        segments = torch.stack([indptr[:-1], row_nnz, rows, torch.full_like(rows, -1)], dim=1)
        return SegmentSchedule(num_segments, sorted_segments=_sort_segments(segments))
    return SegmentSchedule(num_segments)


def _split_rows(
    indptr: Tensor, extra_segments: Tensor, segment_size: int, num_segments: int, num_split_rows: int
) -> tuple[Tensor, Tensor]:
    """Return the ``segments`` and ``split_rows`` of a :class:`SegmentSchedule`."""
    segments_per_row = extra_segments + 1
    slots_per_row = segments_per_row * extra_segments.bool()
    segment_ends = segments_per_row.cumsum(0, dtype=torch.int32)
    slot_ends = slots_per_row.cumsum(0, dtype=torch.int32)
    first_slots = slot_ends - slots_per_row

    segment_index = torch.arange(num_segments, dtype=torch.int32, device=indptr.device)
    rows = torch.searchsorted(segment_ends, segment_index, right=True, out_int32=True)
    row_table = torch.stack([indptr[:-1], indptr[1:], segment_ends - segments_per_row, first_slots, slot_ends])
    row_starts, row_ends, first_segments, row_first_slots, row_end_slots = row_table.index_select(1, rows)
    index_in_row = segment_index - first_segments
    starts = row_starts.add(index_in_row, alpha=segment_size)
    lengths = (row_ends - starts).clamp_(max=segment_size)
    slots = (row_first_slots + index_in_row).masked_fill_(row_first_slots == row_end_slots, -1)
    segments = torch.stack([starts, lengths, rows, slots], dim=1)

    # The k-th split row is the first at which the cumulative number of split rows exceeds k.
    split_row_counts = extra_segments.bool().cumsum(0, dtype=torch.int32)
    split_index = torch.searchsorted(split_row_counts, segment_index[:num_split_rows], right=True, out_int32=True)
    split_rows = torch.stack([split_index, *row_table[3:].index_select(1, split_index)], dim=1)
    return segments, split_rows


def _sort_segments(segments: Tensor) -> Tensor:
    """Sort segments by length, longest first. Segments of equal length stay in row order."""
    return segments.index_select(0, segments[:, 1].argsort(descending=True, stable=True))


def get_schedule(csr: Csr) -> SegmentSchedule:
    """Return the schedule of ``csr``. If it has none, each row is one segment."""
    if isinstance(csr.schedule, SegmentSchedule):
        return csr.schedule
    return SegmentSchedule(num_segments=csr.indptr.size(0) - 1)


def select_segments(schedule: SegmentSchedule, num_channels: int) -> Tensor | None:
    """Return the ``segments_ptr`` argument for rows of ``num_channels``. The order does not change any result."""
    return schedule.segments if num_channels <= MAX_UNSORTED_CHANNELS else schedule.sorted_segments


@triton.jit
def load_entry_ranges(
    indptr_ptr: tl.tensor, segments_ptr: tl.tensor, segment: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Load the int32 first entry and length of each int64 ``segment``. Both are zero where ``mask`` is false."""
    if segments_ptr is None:
        start = tl.load(indptr_ptr + segment, mask, 0)
        length = tl.load(indptr_ptr + segment + 1, mask, 0) - start
    else:
        start = tl.load(segments_ptr + segment * 4, mask, 0)
        length = tl.load(segments_ptr + segment * 4 + 1, mask, 0)
    return start, length


@triton.jit
def load_destinations(segments_ptr: tl.tensor, segment: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Load the int64 row and slot of each int64 ``segment``. They are 0 and -1 where ``mask`` is false."""
    if segments_ptr is None:
        row = tl.where(mask, segment, 0)
        slot = tl.full(segment.shape, -1, tl.int64)
    else:
        row = tl.load(segments_ptr + segment * 4 + 2, mask, 0).to(tl.int64)
        slot = tl.load(segments_ptr + segment * 4 + 3, mask, -1).to(tl.int64)
    return row, slot


@triton.jit
def load_split_row(split_rows_ptr: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Load the int64 row, and the int32 first slot and end slot, of the split row with this scalar ``index``."""
    row = tl.load(split_rows_ptr + index * 3).to(tl.int64)
    first_slot = tl.load(split_rows_ptr + index * 3 + 1)
    end_slot = tl.load(split_rows_ptr + index * 3 + 2)
    return row, first_slot, end_slot
