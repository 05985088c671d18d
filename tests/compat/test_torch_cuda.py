"""Each test fails if torch removes or changes a private name that ``_compat.torch_cuda`` uses."""

import re
from pathlib import Path

import pytest
import torch

from semigcn._compat import torch_cuda

ALLOCATOR_FUNCTION_NAMES = ["_cuda_endAllocateToPool", "_cuda_releasePool"]


@pytest.mark.parametrize("name", ALLOCATOR_FUNCTION_NAMES)
def test_type_stubs_declare_the_allocator_function_with_two_parameters(name):
    """Every build of torch has the stubs, including one without CUDA."""
    stubs = (Path(torch.__file__).parent / "_C" / "__init__.pyi").read_text()
    declaration = re.search(rf"^def {name}\((.*?)\) ->", stubs, re.MULTILINE | re.DOTALL)
    assert declaration is not None, f"torch._C.{name} is not in torch's type stubs"
    assert re.findall(r"(\w+):", declaration[1]) == ["device", "mempool_id"]


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
@pytest.mark.parametrize("name", ALLOCATOR_FUNCTION_NAMES)
def test_cuda_build_has_the_allocator_function(name):
    assert callable(getattr(torch._C, name))


def test_memory_pool_handle_alias_resolves():
    assert torch_cuda.MemoryPoolHandle.__value__ is torch.cuda._POOL_HANDLE
