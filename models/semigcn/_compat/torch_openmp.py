"""Access to the OpenMP runtime that torch's extension module links."""

import ctypes

import torch


def find_gomp_parallel() -> ctypes.c_void_p | None:
    """Return the address of ``GOMP_parallel`` in torch's OpenMP runtime, or ``None`` if it exports no such function."""
    try:
        function = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    return ctypes.cast(function, ctypes.c_void_p)
