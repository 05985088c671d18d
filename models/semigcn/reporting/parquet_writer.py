"""Write a table as Parquet, in which ids and labels are exact and keep their type."""

from collections.abc import Iterable
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    """Write one or more tables with the same schema as one Parquet file."""
    tables = iter(tables)
    first_table = next(tables)
    with pq.ParquetWriter(file, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)
