"""Validation of the sparse operand."""

import pytest
import torch

from semigcn.errors import InputError
from semigcn.ops.sparse_matrix import SparseMatrix


@pytest.mark.parametrize("column", [-1, 31, 2**32])
def test_index_error_names_the_invalid_index(column):
    with pytest.raises(IndexError, match=f"index {column};"):
        SparseMatrix.from_coo(torch.tensor([0]), torch.tensor([column]), torch.ones(1), shape=(23, 31))


def test_matrix_too_large_for_int32_is_rejected():
    with pytest.raises(InputError, match="too large"):
        SparseMatrix.from_coo(torch.tensor([0]), torch.tensor([0]), torch.ones(1), shape=(2**31, 31))
