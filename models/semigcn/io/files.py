"""Open input files, and read the formats that contain one table."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Literal

import pyarrow as pa

from ..errors import InputError
from ..utils.spill import SpillContext
from .delimited import read_delimited
from .json_documents import convert_json_table, parse_json
from .networkx_text import detect_edgelist_delimiter, read_edgelist
from .pajek import is_pajek
from .table import Table, format_row_number
from .values import to_arrow_array

TableRole = Literal["edges", "nodes", "features"]

# The approximate size of a chunk of text. A chunk of a Parquet file has about as many bytes.
CHUNK_CHARACTERS = 2**25
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *JSON_LINES_SUFFIXES)
# A sheet of a workbook is chosen if its lower-case name contains the keyword.
SHEET_NAME_KEYWORD_BY_ROLE = {"edges": "edge", "nodes": "node", "features": "feature"}
LINQS_LABEL_COLUMN = "label"


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that identifies a file's format, ignoring a final ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_file(path: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    """Open a file for reading, decompressing it if its suffix is ``.gz``."""
    if path.suffix.lower() == ".gz":
        return gzip.open(path, mode, encoding=encoding)  # type: ignore[return-value]
    return path.open(mode, encoding=encoding)


@contextmanager
def report_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert any exception from reading a missing or corrupt file into a one-line :class:`InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{path} cannot be opened: {error.strerror}; check the path") from error
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path} cannot be read as {format_name} ({reason}); export it again") from error


def _iter_text_chunks(path: Path) -> Iterator[str]:
    """Yield the text of a UTF-8 file in chunks of complete lines. An empty file yields one empty chunk."""
    with report_read_errors(path, "text"), open_file(path, "rt", encoding="utf-8-sig") as file:
        chunks = iter(lambda: file.read(CHUNK_CHARACTERS) + file.readline(), "")
        for chunk in chain([next(chunks, "")], chunks):
            if "\0" in chunk:
                raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, or give it the suffix of its format")
            yield chunk


def read_text(path: Path) -> str:
    """Read an entire UTF-8 file, which may be gzipped."""
    return "".join(_iter_text_chunks(path))


def _read_json_table(path: Path, role: TableRole) -> Table:
    """Read a JSON or JSON Lines file as a table."""
    document = parse_json(read_text(path), has_lines=get_format_suffix(path) in JSON_LINES_SUFFIXES)
    return convert_json_table(str(path), document, role)


def _iter_text_table_chunks(path: Path, role: TableRole) -> Iterator[Table]:
    """Yield delimited text, or an edge list that networkx wrote, in chunks."""
    text_chunks = _iter_text_chunks(path)
    first_chunk = next(text_chunks)
    if is_pajek(first_chunk):
        raise InputError(f"{path} is a Pajek network, not a table; give it the suffix .net, and pass it as the graph")
    delimiter = detect_edgelist_delimiter(first_chunk) if role == "edges" else None
    text_chunks = chain(iter([first_chunk]), text_chunks)  # the iterator releases its list, whereas chain would not
    if delimiter is not None:
        return read_edgelist(str(path), text_chunks, delimiter)
    return read_delimited(str(path), text_chunks)


def _format_sheet_value(value: object) -> str:
    """Convert a spreadsheet value to a string, writing an integral float without a decimal point."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_workbook_table(path: Path, role: TableRole) -> Table:
    """Read the sheet that is named after ``role``, or else the only sheet that contains a table."""
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_path(path)
    sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
    rows_by_sheet = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    rows_by_sheet = {name: rows for name, rows in rows_by_sheet.items() if rows}

    sheet_names = [name for name in rows_by_sheet if SHEET_NAME_KEYWORD_BY_ROLE[role] in name.lower()]
    if not sheet_names:
        sheet_names = [name for name, rows in rows_by_sheet.items() if len(rows) > 2 and len(rows[0]) > 1]
    if not sheet_names:
        sheet_names = list(rows_by_sheet)
    if len(sheet_names) != 1:
        raise InputError(f"{path} has {len(sheet_names)} sheets with data; rename the sheet to be read to '{role}'")

    columns = zip(*rows_by_sheet[sheet_names[0]], strict=True)
    arrays = [to_arrow_array(pa.array(map(_format_sheet_value, column), pa.string())) for column in columns]
    return Table(str(path), arrays)


def _iter_parquet_chunks(path: Path) -> Iterator[Table]:
    """Yield a Parquet file in chunks. A file without rows yields one empty chunk."""
    from pyarrow import dataset

    parquet_dataset = dataset.dataset(path, format="parquet", partitioning="hive")
    schema = parquet_dataset.schema
    batches = parquet_dataset.to_batches(
        batch_size=max(1, CHUNK_CHARACTERS // (8 * len(schema))),
        batch_readahead=0,
        fragment_readahead=0,
        use_threads=False,
    )
    row_offset = 0
    for batch in chain([next(batches, schema.empty_table())], batches):
        yield Table(
            source_name=str(path),
            arrays=[to_arrow_array(column) for column in batch.columns],
            column_names=schema.names,
            format_position=partial(format_row_number, offset=row_offset),
        )
        row_offset += len(batch)


def _iter_table_chunks(path: Path, role: TableRole, spill: SpillContext) -> Iterator[Table]:
    """Yield a table file of any format in chunks, without its empty rows."""
    suffix = get_format_suffix(path)
    with report_read_errors(path, suffix[1:] or "text"):
        if suffix in PARQUET_SUFFIXES:
            chunks = _iter_parquet_chunks(path)
        elif suffix in WORKBOOK_SUFFIXES:
            chunks = iter([_read_workbook_table(path, role)])
        elif suffix in JSON_SUFFIXES:
            chunks = iter([_read_json_table(path, role)])
        else:
            chunks = _iter_text_table_chunks(path, role)
        # Unlike a for loop, map keeps no reference to a chunk after yielding it.
        yield from map(partial(Table.drop_empty_rows, spill=spill), chunks)


def read_table(path: Path, role: TableRole, spill: SpillContext) -> Table:
    """Read a table file. For an edge table, the result is the first chunk; :meth:`Table.iter_chunks` reads the rest."""
    chunks = _iter_table_chunks(path, role, spill)
    table = next(chunks)
    second_chunk = next(chunks, None)
    if second_chunk is not None:
        open_iterators = [chain([second_chunk], chunks)]

        def iter_remaining_chunks() -> Iterator[Table]:
            """Continue with the open file on the first call, and read the file again on later calls."""
            if open_iterators:
                return open_iterators.pop()
            return islice(_iter_table_chunks(path, role, spill), 1, None)

        table = replace(table, iter_remaining_chunks=iter_remaining_chunks)

    if role != "edges":
        table = table.concatenate_chunks(spill)
    if get_format_suffix(path) == ".content":
        return name_linqs_columns(table)
    return table.drop_leading_empty_columns()


def name_linqs_columns(table: Table) -> Table:
    """Name the columns of a LINQS ``.content`` file: the id, one column per word, and the label."""
    word_names = [f"word {number}" for number in range(1, table.num_columns - 1)]
    return replace(table, column_names=["id", *word_names, LINQS_LABEL_COLUMN])
