"""Parse memory sizes."""

import re

from ..errors import InputError, format_argument

_SIZE_PATTERN = re.compile(r"(?P<number>\d+\.?\d*|\.\d+)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?")
_EXPONENT_BY_PREFIX = {"k": 1, "m": 2, "g": 3, "t": 4}


def parse_byte_size(text: str) -> int:
    """Convert a value of ``max_memory`` with a decimal or binary unit to a positive number of bytes.

    >>> parse_byte_size("2GB"), parse_byte_size("1.5 KiB")
    (2000000000, 1536)
    """
    num_bytes = 0
    match = _SIZE_PATTERN.fullmatch(text.strip().lower())
    if match:
        base = 1024 if match["binary"] else 1000
        num_bytes = int(float(match["number"]) * base ** _EXPONENT_BY_PREFIX.get(match["prefix"], 0))
    if num_bytes == 0:
        raise InputError(f"{format_argument('max_memory', text)} is invalid; give a size such as 2GB or 512MiB")
    return num_bytes
