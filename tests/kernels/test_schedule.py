"""The segment schedule of the CUDA backend, and SpMM on it with the tiles that a GPU uses."""

import pytest
import torch
from torch.testing import assert_close

from semigcn._compat.torch_dispatch import TorchDispatchMode
from semigcn.kernels.backend import AdamState, Csr
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget
from semigcn.kernels.replay import Replay

pytest.importorskip("triton")

from semigcn.kernels import cuda
from semigcn.kernels.cuda.schedule import build_schedule, choose_segment_size, select_segments
from semigcn.kernels.cuda.split_rows import SLOTS_PER_ITERATION

SEGMENT_SIZE = 4
NUM_COLUMNS = 11
ROW_LENGTHS = {
    "equal": [3, 4, 3, 2],
    "unequal": [0, 4, 0, 0, 1, 0, 0],
    "split and equal": [8, 9, 5],
    "split and unequal": [0, 5, 1, 0, 4, 0, 3, 0, 2, 29, 0],
    "one row": [13],
}


def make_indptr(row_lengths):
    return torch.tensor([0, *row_lengths]).cumsum(0).int()


def make_csr(row_lengths, segment_size=SEGMENT_SIZE):
    indptr = make_indptr(row_lengths)
    nnz = sum(row_lengths)
    indices = torch.randint(NUM_COLUMNS, (nnz,), dtype=torch.int32)
    return Csr(indptr, indices, build_schedule(indptr, nnz, segment_size))


def multiply_dense(csr, values, x):
    rows = torch.repeat_interleave(csr.indptr.diff())
    matrix = torch.zeros(len(csr.indptr) - 1, NUM_COLUMNS, dtype=torch.float64)
    return matrix.index_put((rows, csr.indices), values.double(), accumulate=True) @ x.double()


def list_segments_and_split_rows(row_lengths):
    """Compute the two tables of a schedule with Python loops."""
    segments = []
    split_rows = []
    start = num_slots = 0
    for row, length in enumerate(row_lengths):
        if length <= SEGMENT_SIZE:
            segments.append([start, length, row, -1])
        else:
            first_slot = num_slots
            for offset in range(0, length, SEGMENT_SIZE):
                segments.append([start + offset, min(SEGMENT_SIZE, length - offset), row, num_slots])
                num_slots += 1
            split_rows.append([row, first_slot, num_slots])
        start += length
    return segments, split_rows


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.operators.append(operator)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", ROW_LENGTHS)
def test_schedule_matches_python_loops(case):
    schedule = make_csr(ROW_LENGTHS[case]).schedule
    segments, split_rows = list_segments_and_split_rows(ROW_LENGTHS[case])
    assert schedule.num_segments == len(segments)
    assert schedule.num_slots == sum(slot >= 0 for *_, slot in segments)
    if split_rows:
        assert schedule.segments.tolist() == segments
        assert schedule.split_rows.tolist() == split_rows
    else:
        assert schedule.segments is schedule.split_rows is None
    if "unequal" in case:
        assert schedule.sorted_segments.tolist() == sorted(segments, key=lambda segment: -segment[1])
    else:
        assert schedule.sorted_segments is schedule.segments

    tables = [table for table in schedule if isinstance(table, torch.Tensor)]
    assert all(table.dtype is torch.int32 and table.is_contiguous() for table in tables)


def test_entry_offsets_up_to_the_int32_limit_do_not_overflow():
    nnz = 2**31 - 256
    schedule = build_schedule(make_indptr([1, nnz - 1]), nnz, segment_size=2**30)
    assert schedule.segments.tolist() == [[0, 1, 0, -1], [1, 2**30, 1, 0], [2**30 + 1, 2**30 - 257, 1, 1]]


def test_narrow_products_use_unsorted_segments():
    schedule = make_csr(ROW_LENGTHS["split and unequal"]).schedule
    assert select_segments(schedule, num_channels=7) is schedule.segments
    assert select_segments(schedule, num_channels=16) is schedule.sorted_segments


def test_uniform_random_graph_is_neither_split_nor_sorted():
    row_lengths = torch.randint(100_000, (1_000_000,)).bincount().tolist()
    schedule = make_csr(row_lengths, segment_size=64).schedule
    assert schedule.sorted_segments is None


def test_segment_size_grows_with_nnz():
    assert [choose_segment_size(nnz) for nnz in (90_000, 2_500_000, 10_000_000)] == [32, 64, 256]


@pytest.mark.parametrize(("case", "max_operators"), [("equal", 9), ("unequal", 14), ("split and unequal", 36)])
def test_schedule_takes_few_operators_and_one_synchronization(monkeypatch, case, max_operators):
    indptr = make_indptr(ROW_LENGTHS[case])
    read_tensors = []
    to_list = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: read_tensors.append(tensor) or to_list(tensor))
    with OperatorRecorder() as recorder:
        build_schedule(indptr, sum(ROW_LENGTHS[case]), SEGMENT_SIZE)

    tags = {tag for operator in recorder.operators for tag in operator.tags}
    assert tags.isdisjoint([torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape])
    assert len(read_tensors) == 1
    assert len(recorder.operators) <= max_operators


def test_matrix_that_is_built_in_a_recording_has_no_schedule_and_follows_its_rows(short_segments):
    indptr = make_indptr([20, 0])
    indices = torch.zeros(20, dtype=torch.int32)
    values = torch.ones(20)
    x = torch.ones(1, 1)
    has_schedule = []

    def compute_row_sums():
        csr = cuda.create_csr(indptr, indices)
        has_schedule.append(csr.schedule is not None)
        return cuda.spmm(csr, values, x, mask=None, bias=None, relu=False)

    replay = Replay(x.device)
    replay(compute_row_sums)
    replay(compute_row_sums)
    indptr[1] = 3
    assert replay(compute_row_sums).tolist() == [[3], [17]]
    assert has_schedule[0]
    assert not any(has_schedule[1:])


@pytest.mark.parametrize(
    ("case", "num_channels"),
    [("equal", 64), ("unequal", 16), ("unequal", 1), *(("split and unequal", width) for width in (7, 16, 40, 130))],
)
def test_spmm_with_the_tuned_tiles_matches_dense_matmul(launched_kernels, case, num_channels):
    csr = make_csr(ROW_LENGTHS[case], segment_size=9)  # more than one iteration of the unrolled loop
    values = torch.randn(len(csr.indices))
    x = torch.randn(NUM_COLUMNS, num_channels)
    bias = torch.randn(num_channels)
    actual = cuda.spmm(csr, values, x, mask=None, bias=bias, relu=True)
    assert_close(actual, (multiply_dense(csr, values, x) + bias).relu().float())
    assert len(launched_kernels) == (2 if "split" in case else 1)


def test_partial_sums_of_half_precision_rows_are_not_rounded():
    num_slots = 2 * SLOTS_PER_ITERATION + 1
    csr = make_csr([num_slots], segment_size=1)
    values = torch.tensor([2049.0, -2048.0] * SLOTS_PER_ITERATION + [3])  # float16 rounds 2049 to 2048
    x = torch.ones(NUM_COLUMNS, 1, dtype=torch.float16)
    assert cuda.spmm(csr, values, x, mask=None, bias=None, relu=False).tolist() == [[SLOTS_PER_ITERATION + 3]]


@pytest.mark.parametrize("target", DropoutTarget, ids=lambda target: target.name)
def test_result_of_a_run_is_bitwise_independent_of_the_other_runs(target):
    csr = make_csr([2, 19, 0, 7])
    values = torch.randn(len(csr.indices))
    x = torch.randn(2, NUM_COLUMNS, 3)
    bias = torch.randn(2, 3)
    seeds = torch.tensor([4, 5], dtype=torch.int32)
    rng_offsets = 3 * torch.arange(len(values), dtype=torch.int32)

    def multiply_runs(runs):
        mask = DropoutMask(Dropout(0.3, seeds[runs], steps=seeds[runs]), target, rng_offsets)
        return cuda.spmm(csr, values, x[runs], mask, bias[runs], relu=False)

    assert torch.equal(multiply_runs([0, 1])[1:], multiply_runs([1]))


def test_float64_hyperparameters_are_not_rounded_to_float32():
    csr = make_csr([1, 5])
    seeds = torch.zeros(1, dtype=torch.int32)
    x = torch.ones(NUM_COLUMNS, 8, dtype=torch.float64)
    for target in (DropoutTarget.INPUT, DropoutTarget.OUTPUT):
        mask = DropoutMask(Dropout(0.3, seeds, seeds), target, torch.zeros(NUM_COLUMNS, dtype=torch.int32))
        out = cuda.spmm(csr, x.new_tensor([1, 1, 0, 0, 0, 0]), x, mask, bias=None, relu=False)
        assert set(out.flatten().tolist()) == {0, 1 / (1 - 0.3)}

    param = x.new_ones(1, 1)
    state = AdamState(param, exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param))
    cuda.adam_step(state, torch.zeros_like(param), steps=seeds + 1, lr=0.3, weight_decay=0.7)
    assert state.exp_avg.item() == pytest.approx(0.07, rel=1e-14, abs=0)
    assert param.item() == pytest.approx(1 - 0.3 * 0.7 / (0.7 + 1e-8), rel=1e-12, abs=0)
