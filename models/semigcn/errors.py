"""Errors and warnings that a user can act on. The command line prints their message without a traceback."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

# Takes a Python parameter's name and its value, which is None if the message gives only the name.
ArgumentFormatter = Callable[[str, object], str]

_PACKAGE_DIRECTORY = str(Path(__file__).parent)


class SemigcnError(Exception):
    """Base class of the errors whose message gives the location, the cause and the remedy."""


class InputError(SemigcnError, ValueError):
    """An argument or an input file is invalid or ambiguous."""


class InSampleError(InputError):
    """A model is to be scored, but it was trained on all the labeled nodes."""


class TrainingError(SemigcnError, RuntimeError):
    """Training cannot continue, for example because the loss is not finite."""


class SemigcnWarning(UserWarning):
    """A call succeeded, but its result or its speed may not be what the caller expects."""


def warn(message: str) -> None:
    """Issue a :class:`SemigcnWarning`, attributed to the first stack frame outside this package."""
    warnings.warn(message, SemigcnWarning, stacklevel=2, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def _format_python_argument(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


_argument_formatter = ContextVar[ArgumentFormatter]("argument_formatter", default=_format_python_argument)


def format_argument(name: str, value: object = None) -> str:
    """Format an argument for a message as the user would write it: in Python, or as a command-line flag.

    Args:
        name: The name of the Python parameter.
        value: Its value, or ``None`` to give only the name.

    >>> format_argument("fanout", 10)
    '`fanout=10`'
    """
    return _argument_formatter.get()(name, value)


@contextmanager
def use_argument_formatter(formatter: ArgumentFormatter) -> Iterator[None]:
    """Make :func:`format_argument` call ``formatter`` within the ``with`` block."""
    token = _argument_formatter.set(formatter)
    try:
        yield
    finally:
        _argument_formatter.reset(token)
