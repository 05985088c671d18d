"""End-to-end tasks: node classification and regression from a few labels, and recommendation from interactions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..io.prepare import prepare
    from .node.estimators import NodeClassifier, NodeRegressor
    from .recommendation.recommender import Recommender

__all__ = ["NodeClassifier", "NodeRegressor", "Recommender", "prepare"]

_MODULE_BY_NAME = {
    "NodeClassifier": ".node.estimators",
    "NodeRegressor": ".node.estimators",
    "Recommender": ".recommendation.recommender",
    "prepare": "..io.prepare",
}


def __getattr__(name: str) -> Any:
    """Import each task on first use, so that it does not load the dependencies of the others."""
    if name in _MODULE_BY_NAME:
        return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
