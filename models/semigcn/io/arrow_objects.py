"""Import the tables and arrays of Polars, pyarrow and other libraries through the Arrow PyCapsule interface."""

from typing import Any

import pyarrow as pa

from ..errors import InputError


def is_arrow_compatible(value: Any) -> bool:
    """Return whether ``value`` exports Arrow data, or is a lazy query whose result does, such as a ``LazyFrame``."""
    return any(hasattr(value, name) for name in ("__arrow_c_stream__", "__arrow_c_array__", "collect_schema"))


def _get_basic_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type that represents the values of ``data_type`` without the layouts that few kernels support."""
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_large_list(data_type) or pa.types.is_list(data_type):
        return pa.large_list(_get_basic_type(data_type.value_type))
    if pa.types.is_fixed_size_list(data_type):
        return pa.list_(_get_basic_type(data_type.value_type), data_type.list_size)
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(pa.int64(), _get_basic_type(data_type.value_type))
    return data_type


def import_arrow_table(source_name: str, value: Any) -> pa.Table:
    """Convert a value for which :func:`is_arrow_compatible` is true to a table. An array is its only column."""
    if hasattr(value, "collect_schema") and hasattr(value, "collect"):
        value = value.collect()
    try:
        data = pa.chunked_array(value if hasattr(value, "__arrow_c_stream__") else [pa.array(value)])
    except pa.ArrowInvalid as error:
        raise InputError(f"{source_name} cannot be read as Arrow data ({error}); cast it to standard types") from error
    if pa.types.is_struct(data.type):
        names = [field.name for field in data.type]
        columns = data.flatten()
    else:
        names = [getattr(value, "name", None) or "0"]  # pandas' name for the column of an unnamed Series
        columns = [data]
    return pa.table([column.cast(_get_basic_type(column.type)) for column in columns], names=names)
