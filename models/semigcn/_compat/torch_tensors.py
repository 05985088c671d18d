"""Private tensor operators of torch."""

from typing import Any

import torch
from torch import Tensor

# Asserts that a one-element tensor is true, on its device and without synchronizing with the host.
assert_async = torch._assert_async

# Without these instructions, torch emulates a half-precision product on the CPU, some ten times slower than float32.
HAS_HALF_PRECISION_GEMM = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()

SPARSE_CONSTRUCTOR_NODE_NAMES = ("SparseCooTensorWithDimsAndTensorsBackward0", "SparseCompressedTensorBackward0")


def get_coo_indices(matrix: Tensor) -> Tensor:
    """Return the indices of a sparse COO tensor, which may be uncoalesced. Compiles to TorchScript."""
    return matrix._indices()


def get_sparse_components(tensor: Tensor) -> tuple[Tensor, ...]:
    """Return the index and value tensors that store a sparse tensor of any layout, without copying or coalescing."""
    if tensor.layout is torch.sparse_coo:
        return tensor._indices(), tensor._values()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def get_version(tensor: Tensor) -> int:
    """Return the counter of in-place operators on ``tensor`` and its views; 0 for an inference tensor."""
    return 0 if tensor.is_inference() else tensor._version


def get_constructed_tensor(node: Any) -> Tensor:
    """Return the output of an autograd node whose name is in ``SPARSE_CONSTRUCTOR_NODE_NAMES``, detached."""
    return node._saved_result.detach()


# ``torch.empty_strided(shape, strides, dtype)`` on the CPU without the dispatcher, as Inductor's code allocates.
allocate_strided = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
