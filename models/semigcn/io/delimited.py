"""Read delimited text: detect its delimiter, title lines and comments, and parse the rest with Arrow."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..errors import InputError
from .header import MAX_TITLE_ROWS, lacks_index_name
from .table import Table
from .values import to_arrow_array

# In order of preference. Whitespace is the last resort.
DELIMITERS = "\t;,|"
# MovieLens' delimiter. The parsers need a single character, so it is replaced by ASCII's unit separator.
DOUBLE_COLON = "::"
UNIT_SEPARATOR = "\x1f"
COMMENT_PREFIXES = ("#", "%")
# The size of the sample from which the delimiter is detected.
MAX_SAMPLE_ROWS = 200
MAX_SAMPLE_CHARACTERS = 2**18
# Limits on a quoted value that continues in the next chunk, and on the text that is buffered until it is closed.
MAX_VALUE_CHARACTERS = 2**24
MAX_BUFFERED_CHARACTERS = 16 * MAX_VALUE_CHARACTERS

# "#python" may be a node id, so this does not match a prefix that is directly followed by a word. Such a line is a
# comment only if it has the wrong number of columns.
_COMMENT_PATTERN = re.compile(r"\n[#%](?:[ #%=-].*|(?=\n))")
# What follows an opening quote, up to the closing one.
_QUOTED_TEXT_PATTERN = r'[^"]*+(?:""[^"]*+)*+'
# A quoted value under any delimiter.
_QUOTED_VALUE_PATTERN = rf'"(?<=[\n {DELIMITERS}]"){_QUOTED_TEXT_PATTERN}"(?=[\n {DELIMITERS}])'


class _Dialect(NamedTuple):
    """The layout of a file. The delimiter ``" "`` stands for any run of spaces and tabs."""

    delimiter: str
    num_columns: int


class _DelimiterStatistics(NamedTuple):
    """How a candidate delimiter splits a sample, counting only the rows that it splits into several values."""

    num_split_rows: int
    modal_num_columns: int
    num_modal_rows: int  # those that have modal_num_columns values


def _iter_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based starting line number and the values of each non-blank row."""
    csv.field_size_limit(2**31 - 1)
    lines = (match[0] for match in re.finditer(r".*\n", text))
    reader = csv.reader(lines, delimiter=delimiter)
    line_number = 1
    for row in reader:
        if row:
            yield line_number, row
        line_number = reader.line_num + 1


def _collapse_whitespace(text: str) -> str:
    """Replace each run of spaces and tabs by one space, and strip every line."""
    if any(sequence in text for sequence in ("\t", "  ", " \n", "\n ")) or text.startswith(" "):
        return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
    return text


def _find_match_end(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    """Return the offset at which a match of ``pattern`` at ``start`` ends, or ``start`` if there is none."""
    match = pattern.match(text, start, end)
    return match.end() if match else start


def _blank_out_comments(text: str, delimiter: str) -> str:
    """Replace comment lines by blank lines, which preserves the line numbers. Lines of a quoted value are kept."""
    last_prefix_offset = max(text.rfind(prefix) for prefix in COMMENT_PREFIXES)
    if last_prefix_offset < 0:
        return text
    search_end = text.index("\n", last_prefix_offset) + 1
    remaining_text = text[search_end:]
    text = f"\n{text[:search_end]}"
    if '"' not in text:
        return _COMMENT_PATTERN.sub("\n", text)[1:] + remaining_text

    value_starts = " \t" if delimiter == " " else re.escape(delimiter)
    complete_values = re.compile(rf'(?:[^"]++|(?<![\n{value_starts}])"|"{_QUOTED_TEXT_PATTERN}")*+')
    quoted_value = re.compile(f'"{_QUOTED_TEXT_PATTERN}"?')
    parts = []
    offset = 0  # never inside a quoted value
    while comment := _COMMENT_PATTERN.search(text, offset):
        end = _find_match_end(complete_values, text, offset, comment.start())
        if end < comment.start():
            end = _find_match_end(quoted_value, text, end, len(text))
            parts.append(text[offset:end])
            offset = end
        else:
            parts.append(text[offset : end + 1])
            offset = comment.end()
    return "".join([*parts, text[offset:]])[1:] + remaining_text


def _strip_spaces_before_quotes(text: str, delimiter: str) -> str:
    """Remove the spaces between a delimiter and a quoted value, whose quotes the parser would read as text."""
    if '"' not in text or f'{delimiter} "' not in text:
        return text
    separator = re.escape(delimiter)
    quoted_value = rf'(?<![^\n{separator}]) *+("{_QUOTED_TEXT_PATTERN}")(?= *+[\n{separator}])'
    return re.sub(quoted_value, r"\1", text)


def _normalize_text(text: str, delimiter: str) -> str:
    """Rewrite text for a parser with a single-character delimiter and no comments. Every row stays on its line."""
    if delimiter == UNIT_SEPARATOR:
        text = text.replace(DOUBLE_COLON, UNIT_SEPARATOR)
    if delimiter == " ":
        return _collapse_whitespace(_blank_out_comments(text, delimiter))
    return _blank_out_comments(_strip_spaces_before_quotes(text, delimiter), delimiter)


def _extract_sample(text: str) -> str:
    """Return the leading rows without comments, and with a placeholder for each quoted value."""
    sample_end = text.find("\n", MAX_SAMPLE_CHARACTERS)
    sample = "\n" + (text if sample_end < 0 else text[: sample_end + 1])
    # The last alternative is a value of several lines that the end of the sample truncates.
    truncated_value = rf'"(?<=[{DELIMITERS}]"){_QUOTED_TEXT_PATTERN}\Z'
    pattern = f"{_COMMENT_PATTERN.pattern}|{_QUOTED_VALUE_PATTERN}|{truncated_value}"
    return re.sub(pattern, lambda match: "x" if match[0][0] == '"' else "\n", sample) + "\n"


def _compute_delimiter_statistics(sample: str, delimiter: str) -> _DelimiterStatistics:
    rows = islice(_iter_rows(sample, delimiter), MAX_SAMPLE_ROWS)
    row_counts = Counter(len(row) for _, row in rows if len(row) > 1)
    num_modal_rows, modal_num_columns = max(
        ((num_rows, num_columns) for num_columns, num_rows in row_counts.items()), default=(0, 1)
    )
    return _DelimiterStatistics(row_counts.total(), modal_num_columns, num_modal_rows)


def _detect_dialect(text: str) -> _Dialect:
    """Choose the delimiter that splits the most rows into the same number of columns."""
    sample = _extract_sample(text)
    statistics = {delimiter: _compute_delimiter_statistics(sample, delimiter) for delimiter in DELIMITERS}
    best_delimiter = max(DELIMITERS, key=lambda delimiter: statistics[delimiter].num_modal_rows)
    best = statistics[best_delimiter]

    whitespace = _compute_delimiter_statistics(_collapse_whitespace(sample), " ")
    double_colon = _compute_delimiter_statistics(sample.replace(DOUBLE_COLON, UNIT_SEPARATOR), UNIT_SEPARATOR)
    if double_colon.num_modal_rows > max(best.num_modal_rows, whitespace.num_modal_rows):
        return _Dialect(UNIT_SEPARATOR, double_colon.modal_num_columns)

    mixes_tabs_and_spaces = (
        best_delimiter == "\t"
        and whitespace.num_split_rows > best.num_split_rows + 1
        and whitespace.modal_num_columns == best.modal_num_columns
    )
    if mixes_tabs_and_spaces or whitespace.num_split_rows > 2 * best.num_split_rows:
        return _Dialect(" ", whitespace.modal_num_columns)
    return _Dialect(best_delimiter, best.modal_num_columns)


def _find_unclosed_quote(text: str, delimiter: str) -> int | None:
    """Return the offset of the first opening quote that is closed neither on its line nor at the end of a value.

    The parser would treat all following rows as part of that value.
    """
    if '"' not in text:
        return None
    terminators = re.escape(delimiter) + "\n"
    # Arrow's regular expressions are several times as fast, and suffice for a file that is strictly valid.
    strict_value = f'"(?:[^"]|"")*"|[^"{terminators}]*'
    if pc.match_substring_regex(pa.scalar(text), f"^(?:(?:{strict_value})[{terminators}])*$").as_py():
        return None
    # The three valid continuations after a quote character.
    inside_unquoted_value = f'(?<=[^{terminators}]")'
    closed_on_same_line = '[^"\n]*+(?:""[^"\n]*+)*+"'
    closed_at_end_of_value = f'[^"]*+(?:""[^"]*+)*+"(?=[{terminators} ])'
    pattern = f'(?:[^"]++|"(?:{inside_unquoted_value}|{closed_on_same_line}|{closed_at_end_of_value}))*+'
    valid_prefix = re.match(pattern, text)
    assert valid_prefix is not None  # the pattern matches the empty string
    return valid_prefix.end() if valid_prefix.end() < len(text) else None


def _pad_ragged_rows(source_name: str, text: str, dialect: _Dialect, line_offset: int) -> str:
    """Rewrite ``text`` so that every row has ``dialect.num_columns`` values and stays on its line.

    Short rows are padded with empty values. Rows of the wrong length that start with a comment prefix are dropped.

    Raises:
        InputError: If a row has a non-empty value after the last column.
    """
    delimiter, num_columns = dialect
    output = io.StringIO()
    writer = csv.writer(output, delimiter=delimiter, lineterminator="\n")
    padding = [""] * num_columns
    output_line_number = 1
    for line_number, row in _iter_rows(text, delimiter):
        if len(row) != num_columns and row[0].startswith(COMMENT_PREFIXES):
            continue
        if any(row[num_columns:]):
            raise InputError(
                f"{source_name} line {line_offset + line_number} has {len(row)} columns where the other lines have "
                f"{num_columns}; quote any value that contains the delimiter"
            )
        output.write("\n" * (line_number - output_line_number))
        writer.writerow((row + padding)[:num_columns])
        output_line_number = line_number + 1 + sum(value.count("\n") for value in row)
    return output.getvalue()


def _parse_with_arrow(text: str, dialect: _Dialect) -> pa.Table:
    """Parse rows of exactly ``dialect.num_columns`` values into string columns."""
    column_names = [str(index) for index in range(dialect.num_columns)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(text.encode()),
        pyarrow.csv.ReadOptions(column_names=column_names, block_size=2**25),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values='"' in text),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
    )


def _parse_chunk(source_name: str, text: str, dialect: _Dialect, line_offset: int) -> Table:
    """Parse a chunk of text that follows ``line_offset`` lines of the file."""
    try:
        arrow_table = _parse_with_arrow(text, dialect)
    except pa.ArrowInvalid:
        text = _pad_ragged_rows(source_name, text, dialect, line_offset)
        arrow_table = _parse_with_arrow(text, dialect)

    def format_position(row: int) -> str:
        line_number, _ = next(islice(_iter_rows(text, dialect.delimiter), row, None))
        return f"line {line_offset + line_number}"

    arrays = [to_arrow_array(column) for column in arrow_table.columns]
    return Table(source_name, arrays, format_position=format_position)


def _is_table_row(row: list[str], num_columns: int) -> bool:
    """Return whether a row is not a title: it is complete, or it is short but starts with an id-like value."""
    if len(row) >= num_columns:
        return len(row) == num_columns
    return bool(re.fullmatch(r"\S*\d\S*", row[0])) and not row[0].startswith(COMMENT_PREFIXES)


def _find_commented_header(raw_text: str, num_skipped_lines: int, dialect: _Dialect) -> list[str] | None:
    """Return the column names in the last skipped line, if that is a comment with one name per column."""
    if num_skipped_lines == 0:
        return None
    line = raw_text.split("\n", num_skipped_lines)[num_skipped_lines - 1]
    if not line.startswith(COMMENT_PREFIXES):
        return None
    names = line.lstrip("#% ").split(None if dialect.delimiter == " " else dialect.delimiter)
    return [name.strip('" ') for name in names] if len(names) == dialect.num_columns else None


def _complete_header(text: str, dialect: _Dialect) -> str:
    """Add an empty name to a header with one name too few: above R's row names, or after a trailing delimiter."""
    delimiter, num_columns = dialect
    leading_rows = _iter_rows(text, delimiter)
    line_number, names = next(leading_rows, (1, []))
    if not names or len(names) != num_columns - 1:
        return text
    rows = [row for _, row in islice(leading_rows, MAX_SAMPLE_ROWS) if len(row) == num_columns]
    *blank_lines, line, remaining_text = text.split("\n", line_number)
    if len(names) > 1 and not any(row[-1] for row in rows) and not line.startswith(COMMENT_PREFIXES):
        line = f'{line}{delimiter}""'
    elif lacks_index_name(names, rows, is_quoted=line.startswith('"'), is_space_delimited=delimiter == " "):
        line = f'""{delimiter}{line}'
    return "\n".join([*blank_lines, line, remaining_text])


def _parse_first_chunk(source_name: str, raw_text: str, text: str, dialect: _Dialect) -> Table:
    """Parse the first chunk of a file, skipping its title lines. ``raw_text`` is ``text`` with its comments."""
    text = _complete_header(text, dialect)
    leading_rows = list(islice(_iter_rows(text, dialect.delimiter), MAX_TITLE_ROWS + 1))
    if not leading_rows:
        raise InputError(f"{source_name} has no rows; check that it is the correct file")
    table_line_numbers = (line_number for line_number, row in leading_rows if _is_table_row(row, dialect.num_columns))
    first_line_number = next(table_line_numbers, 1)
    *skipped_lines, text = text.split("\n", first_line_number - 1)

    table = _parse_chunk(source_name, text, dialect, line_offset=len(skipped_lines))
    notes = tuple(
        f"{source_name}: line {line_number} is skipped as a title."
        for line_number, line in enumerate(skipped_lines, start=1)
        if line.strip()
    )
    return replace(table, commented_header=_find_commented_header(raw_text, len(skipped_lines), dialect), notes=notes)


def read_delimited(source_name: str, text_chunks: Iterable[str]) -> Iterator[Table]:
    """Parse delimited text into tables of string columns, one chunk at a time.

    Args:
        source_name: The path of the file, for messages.
        text_chunks: The file's text, in chunks of complete lines with ``\\n`` line endings. A chunk that ends inside a
            quoted value is merged with the next one.
    """
    dialect = None
    line_offset = 0
    raw_text = ""
    for text_chunk, next_text_chunk in pairwise(chain(text_chunks, [None])):
        assert text_chunk is not None
        raw_text += text_chunk if text_chunk.endswith("\n") else f"{text_chunk}\n"
        if dialect is None:
            dialect = _detect_dialect(raw_text)
        text = _normalize_text(raw_text, dialect.delimiter)

        quote_offset = _find_unclosed_quote(text, dialect.delimiter)
        if quote_offset is not None:
            is_within_limits = len(text) - quote_offset < MAX_VALUE_CHARACTERS and len(text) < MAX_BUFFERED_CHARACTERS
            if next_text_chunk and is_within_limits:
                continue
            line_number = line_offset + text.count("\n", 0, quote_offset) + 1
            raise InputError(
                f'{source_name} line {line_number} opens a quote that is not closed; close it, or escape it as ""'
            )

        if line_offset == 0:
            yield _parse_first_chunk(source_name, raw_text, text, dialect)
        elif text.strip("\n"):
            yield _parse_chunk(source_name, text, dialect, line_offset)
        line_offset += raw_text.count("\n")
        raw_text = ""
