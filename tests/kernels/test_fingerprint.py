import pytest
import torch


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.float32, torch.bfloat16, torch.bool], ids=str)
def test_fingerprint_detects_changed_and_swapped_elements(any_backend, dtype):
    tensor = (torch.arange(5000) % 2).to(dtype)
    original_fingerprint = any_backend.compute_fingerprint(tensor)
    assert any_backend.compute_fingerprint(tensor.clone()) == original_fingerprint

    # Flipping an even and an odd index swaps the two elements.
    for indices in ([0], [4999], [6, 7], [1, 4098]):
        modified = tensor.clone()
        modified[indices] = modified[indices].logical_not().to(dtype)
        assert any_backend.compute_fingerprint(modified) != original_fingerprint
