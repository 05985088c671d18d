"""The ``semigcn`` command. Other packages add subcommands through the ``semigcn.commands`` entry point."""

import atexit
import gc
import os
import re
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Annotated

import typer

from .. import __version__
from ..errors import SemigcnError, use_argument_formatter
from ..utils.resources import get_cpu_quota
from .demo import run_demo
from .evaluate import run_evaluate
from .explain import run_explain
from .fit import run_fit
from .graph_options import InputFileCommand
from .messages import format_flag, print_warnings_on_exit
from .predict import run_predict
from .prepare import run_prepare
from .recommend import run_recommend
from .sweep import run_sweep

_COMMANDS: dict[str, Callable[..., None]] = {
    "fit": run_fit,
    "predict": run_predict,
    "evaluate": run_evaluate,
    "explain": run_explain,
    "prepare": run_prepare,
    "recommend": run_recommend,
    "demo": run_demo,
    "sweep": run_sweep,
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"semigcn {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Graph convolutional networks on fused kernels."""


def build_app() -> typer.Typer:
    """Create the Typer application with all commands. A command imports torch only when it runs."""
    app = typer.Typer(callback=_declare_global_options, no_args_is_help=True, pretty_exceptions_enable=False)
    for name, command in _COMMANDS.items():
        app.command(name, cls=InputFileCommand)(command)
    for entry_point in entry_points(group="semigcn.commands"):
        app.add_typer(entry_point.load(), name=entry_point.name)
    return app


def _is_out_of_memory_error(error: Exception) -> bool:
    """Return whether an allocation failed. torch's CPU allocator reports that as a plain ``RuntimeError``."""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|(allocate|not enough) memory", str(error)))


def main() -> None:
    """Run the command line. An error or a warning that the user can act on is printed as one line."""
    # Importing torch and PyG creates many long-lived objects, which frequent garbage collections would scan in vain.
    gc.set_threshold(100_000)
    # PyG calls torch.jit.script when it is imported. No command runs TorchScript.
    warnings.filterwarnings("ignore", r"`torch\.jit\.script` is ", module=r"torch\.jit\.")
    cpu_quota = get_cpu_quota()
    if cpu_quota is not None and cpu_quota < (os.cpu_count() or 1):  # torch, Arrow and BLAS all read this variable
        os.environ.setdefault("OMP_NUM_THREADS", str(cpu_quota))
    try:
        with use_argument_formatter(format_flag), print_warnings_on_exit():
            build_app()(prog_name="semigcn")
    except SemigcnError as error:
        sys.exit(f"error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory_error(error):
            raise
        sys.exit("error: out of memory; use a smaller network or graph, or pass a lower --max-memory to fit")
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {location}{error.strerror or error}; check the path, its permissions and the free space")


def run_as_process() -> None:
    """Run :func:`main`, and exit without tearing down the interpreter, which takes over a second with torch loaded."""
    exit_status: int | None = None

    def exit_without_teardown() -> None:
        if exit_status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_status)

    atexit.register(exit_without_teardown)  # before the libraries register their handlers, so that it runs after those
    try:
        main()
    except SystemExit as request:
        exit_status = 1 if isinstance(request.code, str) else request.code or 0
        raise
