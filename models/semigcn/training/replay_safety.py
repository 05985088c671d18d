"""Decide whether an epoch can be replayed without running its Python code."""

from collections.abc import Iterator

from .._compat.torch_modules import has_global_forward_hooks, has_hooks
from ..nn import GCN
from .config import Settings

# The code of these packages computes the same operators in every epoch.
STATELESS_PACKAGES = frozenset({"builtins", "semigcn", "torch", "torch_geometric"})


def runs_user_code(model: GCN, settings: Settings) -> bool:
    """Return whether an epoch can call a class, function or hook from outside this package, torch and PyG.

    Such code may read a counter, a schedule or Python's random numbers, all of which a replay would freeze.
    """
    if has_global_forward_hooks() or any(has_hooks(module) for module in model.modules()):
        return True
    return any(package not in STATELESS_PACKAGES for package in _iter_packages(model, settings))


def _iter_packages(model: GCN, settings: Settings) -> Iterator[str]:
    """Yield the package of the regularizer, and of each module's class, methods and callable attributes."""
    yield _get_package(type(settings.unlabelled))
    for module in model.modules():
        yield _get_package(type(module))
        yield from (_get_package(value) for value in vars(module).values() if callable(value))
        if hasattr(type(module), "convolve"):  # it may have been patched on one of this package's classes
            yield _get_package(type(module).convolve)  # type: ignore[attr-defined]


def _get_package(definition: object) -> str:
    module_name = getattr(definition, "__module__", None) or type(definition).__module__
    return module_name.partition(".")[0]
