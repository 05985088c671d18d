"""The only code that accesses private names of torch, PyG, Numba and Triton."""
