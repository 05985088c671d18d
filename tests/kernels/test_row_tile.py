"""The CPU's SpMM and GEMM on widths whose vectors or tiles overlap."""

import pytest
import torch
from torch.testing import assert_close

from semigcn.kernels import cpu, reference
from semigcn.kernels.cpu import matmul_kernel, row_tile
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets
from semigcn.ops.sparse_matrix import SparseMatrix

from graphs import cpu_only

pytestmark = cpu_only


def make_matrix():
    rows, columns = torch.randint(9, (2, 50))
    return SparseMatrix.from_coo(rows, columns, torch.randn(50).double(), (9, 9))


@pytest.mark.parametrize("register_bytes", [32, 64], ids=["avx2", "avx512"])
def test_every_width_is_covered_without_reading_past_a_row(monkeypatch, register_bytes):
    monkeypatch.setattr(row_tile, "REGISTER_BYTES", register_bytes)
    monkeypatch.setattr(matmul_kernel, "REGISTER_BYTES", register_bytes)
    if register_bytes == 64:
        monkeypatch.setattr(matmul_kernel, "BLOCK_ROWS_BY_VECTOR_COUNT", {4: 6, 3: 6, 2: 6})
    for width in range(1, 600):
        num_lanes, num_vectors, has_single_tile, _ = row_tile.choose_row_tiling.__wrapped__(width, 4)
        assert num_lanes <= width
        if has_single_tile:
            assert (num_vectors - 1) * num_lanes < width <= num_vectors * num_lanes
        else:
            assert num_vectors * num_lanes <= width

        num_lanes, num_vectors, _ = matmul_kernel.choose_block_shape.__wrapped__(width, 4)
        num_tiles = -(-width // (num_vectors * num_lanes))
        assert num_tiles * (num_vectors - 1) * num_lanes <= width


@pytest.mark.parametrize("width", [3, 19, 115])
def test_spmm_matches_a_dense_product(width):
    matrix = make_matrix()
    x = torch.randn(9, width).double()
    bias = torch.randn(width).double()
    dense = torch.sparse_csr_tensor(*matrix.pattern.csr[:2], matrix.values, (9, 9), check_invariants=False).to_dense()
    assert_close(cpu.spmm(matrix.pattern.csr, matrix.values, x, None, bias, True), (dense @ x + bias).relu())


@pytest.mark.parametrize("target", [DropoutTarget.INPUT, DropoutTarget.OUTPUT], ids=lambda target: target.name)
def test_overlapping_lanes_get_the_dropout_mask_of_their_channel(target):
    matrix = make_matrix()
    seeds, steps = torch.tensor([[1], [2]], dtype=torch.int32)
    mask = DropoutMask(Dropout(0.5, seeds, steps, 0), target, compute_rng_offsets(torch.arange(9)))
    arguments = (matrix.pattern.csr, matrix.values, torch.randn(9, 11).double(), mask, None, False)
    assert_close(cpu.spmm(*arguments), reference.spmm(*arguments))


def test_matmul_matches_torch_on_every_width():
    left = torch.randn(7, 130).double()
    for width in range(1, 70):
        right = torch.randn(130, width).double()
        for left_operand in (left, left.T.contiguous().T):  # the second accumulates in several chunks
            assert_close(cpu.matmul(left_operand, right, None, False), left @ right)
