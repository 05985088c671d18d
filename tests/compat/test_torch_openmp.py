"""This test fails if torch's extension module stops linking the OpenMP runtime that ``_compat.torch_openmp`` finds."""

import sys

import pytest
import torch

from semigcn._compat.torch_openmp import find_gomp_parallel


@pytest.mark.skipif(
    sys.platform != "linux" or not torch.backends.openmp.is_available(), reason="needs torch with OpenMP on Linux"
)
def test_gomp_parallel_is_found():
    assert find_gomp_parallel(), "the CPU kernels would fall back to Python threads, which are slower"
