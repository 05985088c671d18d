"""The mapping between the keys in a file and the names in the code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError


class SchemaError(ValueError):
    """A key is unknown or missing."""


class Schema:
    """The keys of one record in a file. A released key never changes; a rename changes the name that it maps to.

    Args:
        title: What error messages call the record.
        *keys: The keys that equal their names in the code.
        renamed: The other keys, each with its name in the code.
        partial: Whether a record may leave out keys.

    >>> schema = Schema("graph", "directed", renamed={"n": "num_nodes"})
    >>> schema.decode({"directed": True, "n": 3})
    {'directed': True, 'num_nodes': 3}
    """

    def __init__(self, title: str, *keys: str, renamed: Mapping[str, str] | None = None, partial: bool = False) -> None:
        self._title = title
        self._partial = partial
        self._name_by_key = {key: key for key in keys} | dict(renamed or {})
        self._key_by_name = {name: key for key, name in self._name_by_key.items()}

    def encode(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``values`` under their keys in the file, in the same order."""
        return self._translate_record(values, self._key_by_name)

    def decode(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Return a record of the file under the names in the code, in the same order."""
        return self._translate_record(record, self._name_by_key)

    def encode_name(self, name: str) -> str:
        """Return the key in the file for a field's ``name`` in the code."""
        return self._translate_key(name, self._key_by_name)

    def decode_key(self, key: str) -> str:
        """Return a field's name in the code for its ``key`` in the file."""
        return self._translate_key(key, self._name_by_key)

    def encode_prefix(self, text: str, separator: str) -> str:
        """Replace the name before the first ``separator``, or all of a ``text`` without one, by its key."""
        name = text.partition(separator)[0]
        return self.encode_name(name) + text.removeprefix(name)

    def decode_prefix(self, text: str, separator: str) -> str:
        """Undo :meth:`encode_prefix`."""
        key = text.partition(separator)[0]
        return self.decode_key(key) + text.removeprefix(key)

    def _translate_key(self, key: str, table: Mapping[str, str]) -> str:
        if key not in table:
            raise SchemaError(f"the key {key!r} in the {self._title} is unknown")
        return table[key]

    def _translate_record(self, record: Mapping[str, Any], table: Mapping[str, str]) -> dict[str, Any]:
        translated = {self._translate_key(key, table): value for key, value in record.items()}
        missing_keys = [key for key in table if key not in record]
        if missing_keys and not self._partial:
            raise SchemaError(f"the key {missing_keys[0]!r} in the {self._title} is missing")
        return translated


@contextmanager
def report_schema_errors(path: Path) -> Iterator[None]:
    """Turn a :class:`SchemaError` from decoding the file at ``path`` into a message for the user."""
    try:
        yield
    except SchemaError as error:
        raise InputError(f"{path} cannot be read: {error}; upgrade semigcn, or create the file again") from error
