"""Unpickle numeric arrays without executing any code that the pickle refers to.

Each allowed global resolves to a stub that only records its arguments. The arrays are then built from those bytes.
"""

import io
import pickle
from typing import Any

import numpy as np
import scipy.sparse


class _Stub:
    """Records the arguments of a pickled call, and the state that the pickle then sets on its result."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def build_value(self) -> Any:
        """Build the real object from the recorded arguments and state."""
        raise pickle.UnpicklingError("it contains an object where numbers are expected")


class _DtypeStub(_Stub):
    """Replaces ``numpy.dtype``, and allows only boolean, integer and floating-point types."""

    def build_value(self) -> np.dtype:
        dtype = np.dtype(str(self.args[0]))
        if dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it contains an array of dtype {dtype.name}")
        byte_order = self.state[1]
        return dtype.newbyteorder(byte_order)


def _decode_array(content: str | bytes, dtype: _DtypeStub) -> np.ndarray:
    """Decode raw bytes, or Python 2's string of them, into a flat array in native byte order."""
    buffer = content.encode("latin1") if isinstance(content, str) else content
    array = np.frombuffer(buffer, dtype.build_value())
    return array.astype(array.dtype.newbyteorder("="))


def _decode_scalar(dtype: _DtypeStub, content: str | bytes) -> bool | int | float:
    """Decode a pickled NumPy scalar into a Python number."""
    return _decode_array(content, dtype).item()


class _ArrayStub(_Stub):
    """Replaces NumPy's ``_reconstruct``, which pickle protocols up to 4 use."""

    def build_value(self) -> np.ndarray:
        _version, shape, dtype, is_fortran_order, content = self.state
        return _decode_array(content, dtype).reshape(shape, order="F" if is_fortran_order else "C")


class _BufferArrayStub(_Stub):
    """Replaces NumPy's ``_frombuffer``, which pickle protocol 5 uses."""

    def build_value(self) -> np.ndarray:
        content, dtype, shape, order = self.args[:4]
        return _decode_array(content, dtype).reshape(shape, order=order)


class _CsrStub(_Stub):
    """Replaces SciPy's CSR classes, and validates the indices."""

    def build_value(self) -> scipy.sparse.csr_matrix:
        arrays = tuple(self.state[name].build_value() for name in ("data", "indices", "indptr"))
        matrix = scipy.sparse.csr_matrix(arrays, shape=self.state["_shape"])
        matrix.check_format(full_check=True)
        return matrix


# The replacement of each allowed global, by top-level package and name.
_ALLOWED_GLOBALS = {
    ("numpy", "dtype"): _DtypeStub,
    ("numpy", "ndarray"): _Stub,
    ("numpy", "_reconstruct"): _ArrayStub,
    ("numpy", "_frombuffer"): _BufferArrayStub,
    ("numpy", "scalar"): _decode_scalar,
    ("scipy", "csr_matrix"): _CsrStub,
    ("scipy", "csr_array"): _CsrStub,
    ("collections", "defaultdict"): lambda default_factory=None: {},
    ("builtins", "list"): _Stub,
    ("__builtin__", "list"): _Stub,
    ("_codecs", "encode"): lambda text, encoding: text,  # Python 3 pickles bytes with this call in protocol 2
}


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing, and rejects any global outside ``_ALLOWED_GLOBALS``."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        replacement = _ALLOWED_GLOBALS.get((package, name))
        if replacement is None:
            raise pickle.UnpicklingError(f"it would execute {module}.{name}")
        return replacement


def _is_adjacency_list(node: object, neighbors: object) -> bool:
    """Return whether ``node`` is exactly an ``int``, and ``neighbors`` exactly a ``list`` of them."""
    return type(neighbors) is list and all(type(index) is int for index in (node, *neighbors))


def unpickle_safely(content: bytes) -> np.ndarray | scipy.sparse.csr_matrix | dict[int, list[int]]:
    """Unpickle a numeric array, a CSR matrix or a dict of adjacency lists, without executing code.

    Raises:
        ValueError: If the pickle is corrupt or contains anything else.
    """
    try:
        value = _RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load()
        if isinstance(value, _ArrayStub | _BufferArrayStub | _CsrStub):
            return value.build_value()
        if all(_is_adjacency_list(node, neighbors) for node, neighbors in value.items()):
            return dict(value)
    except pickle.UnpicklingError as error:
        raise ValueError(str(error)) from error
    except Exception as error:  # a corrupt pickle can raise almost any exception
        raise ValueError("it is corrupt or has another format") from error
    raise ValueError("it contains values other than lists of node indices")
