"""Torch's private tensor operators still behave as the package assumes."""

import pytest
import torch

from semigcn._compat.torch_tensors import (
    allocate_strided,
    assert_async,
    get_coo_indices,
    get_sparse_components,
    get_version,
)

COO_INDICES = torch.tensor([[1, 0, 1], [0, 1, 0]])
COO_VALUES = torch.tensor([1.0, 2.0, 3.0])


def make_uncoalesced_matrix():
    return torch.sparse_coo_tensor(COO_INDICES, COO_VALUES, (2, 2), check_invariants=True)


def test_assert_async_raises_the_message_if_the_condition_is_false():
    # On the CPU, because a failed assertion on a GPU makes the CUDA context unusable.
    assert_async(torch.tensor(True, device="cpu"), "not raised")
    with pytest.raises(RuntimeError, match="the condition is false"):
        assert_async(torch.tensor(False, device="cpu"), "the condition is false")


def test_get_coo_indices_reads_an_uncoalesced_tensor_eagerly_and_in_torchscript():
    matrix = make_uncoalesced_matrix()
    assert torch.equal(get_coo_indices(matrix), COO_INDICES)
    assert torch.equal(torch.jit.script(get_coo_indices)(matrix), COO_INDICES)


def test_get_sparse_components_shares_memory_with_an_uncoalesced_tensor():
    indices, values = get_sparse_components(make_uncoalesced_matrix())
    assert indices.data_ptr() == COO_INDICES.data_ptr()
    assert values.data_ptr() == COO_VALUES.data_ptr()


def test_get_version_counts_in_place_operators_and_accepts_an_inference_tensor():
    tensor = torch.zeros(2)
    original_version = get_version(tensor)
    tensor.data[0] = 1
    assert get_version(tensor) == original_version
    tensor[0] = 2
    assert get_version(tensor) > original_version
    with torch.inference_mode():
        assert get_version(torch.zeros(2)) == 0


def test_allocate_strided_returns_an_ordinary_aligned_cpu_tensor():
    tensor = allocate_strided((3, 5), (5, 1), torch.float64)
    assert (type(tensor), tensor.shape, tensor.dtype) == (torch.Tensor, (3, 5), torch.float64)
    assert tensor.is_cpu
    assert tensor.is_contiguous()
    assert tensor.data_ptr() % 64 == 0
    assert tensor.resize_(100).numel() == 100
    with torch.inference_mode():
        assert allocate_strided((2,), (1,), torch.float32).is_inference()
