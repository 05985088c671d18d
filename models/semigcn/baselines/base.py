"""The base class of the baselines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..errors import InputError
from ..training.workers import map_in_parallel


class FitContext(NamedTuple):
    """The validated arguments of :meth:`Method.fit`.

    Args:
        data: The graph. ``y`` holds class indices from 0 under ``train_mask`` and ``val_mask``, and -1 elsewhere.
            There is no ``val_mask`` if there are no validation nodes.
        num_classes: The number of classes among the training nodes.
        seeds: One seed per run.
        nodes: The indices of the nodes to classify, on the device of ``data``.
        on_finish: Must be called once per finished run.
    """

    data: Data
    num_classes: int
    seeds: list[int]
    nodes: Tensor
    on_finish: Callable[[], None]

    def map_seeds(self, fit_run: Callable[[int], Tensor]) -> Tensor:
        """Call ``fit_run(seed)`` for each seed in parallel threads, and stack the results on the device."""
        device = self.nodes.device

        def fit_run_and_notify(seed: int) -> Tensor:
            probabilities = fit_run(seed).to(device)
            self.on_finish()
            return probabilities

        return torch.stack(map_in_parallel(fit_run_and_notify, self.seeds, device))


@dataclass
class Method(ABC):
    """A semi-supervised node classifier. Its dataclass fields are its hyperparameters.

    Attributes:
        classes_: After :meth:`fit`, the sorted labels of the training nodes, ``[num_classes]``.
        runs_: After :meth:`fit`, each run's probabilities of those classes, ``[num_runs, num_nodes, num_classes]``.
        needs_features: Whether the method reads ``data.x``.
        deterministic: Whether every seed gives the same result.
        positive_fields: The fields that must be positive. All other numeric fields must be nonnegative.
    """

    needs_features: ClassVar[bool] = True
    deterministic: ClassVar[bool] = False
    positive_fields: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int | float):
                continue
            # The comparisons are negated so that NaN fails them.
            if field.name in self.positive_fields and not value > 0:
                raise InputError(f"{type(self).__name__} needs {field.name} > 0, got {value}")
            if not value >= 0:
                raise InputError(f"{type(self).__name__} needs {field.name} ≥ 0, got {value}")

    def fit(
        self,
        data: Data,
        seeds: Iterable[int] = (0,),
        nodes: Tensor | None = None,
        on_finish: Callable[[], None] = lambda: None,
    ) -> Self:
        """Train one run per seed, and store each run's class probabilities for ``nodes``.

        Args:
            data: The graph, with ``edge_index``, ``y`` and a boolean ``train_mask`` (both ``[num_nodes]``), and ``x``
                if the method needs features. It may have ``edge_weight``, and a ``val_mask`` for choosing the epoch.
                No label outside those masks is read.
            seeds: One seed per run.
            nodes: A boolean mask or an index tensor of the nodes to classify. The default is all nodes.
            on_finish: Called when each run finishes, possibly from a worker thread.

        Returns:
            This method, with ``classes_`` and ``runs_`` set.

        Raises:
            InputError: If ``data`` is invalid or ``seeds`` is empty.
        """
        self._check_attributes(data)
        num_nodes = len(data.y if data.x is None else data.x)
        train_mask = data.train_mask
        val_mask = data.get("val_mask", torch.zeros_like(train_mask))
        _check_labels(data.y, train_mask, val_mask, num_nodes)
        seeds = list(seeds)
        if not seeds:
            raise InputError("seeds is empty; pass one seed per run")

        self.classes_ = data.y[train_mask].unique()
        val_mask = val_mask & torch.isin(data.y, self.classes_)
        y = torch.where(train_mask | val_mask, torch.searchsorted(self.classes_, data.y.contiguous()), -1)
        masked_data = Data(
            x=data.x,
            edge_index=data.edge_index,
            y=y,
            edge_weight=data.edge_weight,
            train_mask=train_mask,
            num_nodes=num_nodes,
        )
        masked_data.val_mask = val_mask if val_mask.any() else None

        node_indices = torch.arange(num_nodes, device=y.device)
        if nodes is not None:
            node_indices = node_indices[nodes]
        self.runs_ = self._fit_runs(FitContext(masked_data, len(self.classes_), seeds, node_indices, on_finish))
        return self

    def _check_attributes(self, data: Data) -> None:
        """Raise ``InputError`` if ``data`` lacks an attribute that this method reads."""
        required_names = ["edge_index", "y", "train_mask"]
        if self.needs_features:
            required_names.append("x")
        for name in required_names:
            if name not in data:
                raise InputError(f"data has no '{name}'; {type(self).__name__} needs {', '.join(required_names)}")

    @abstractmethod
    def _fit_runs(self, context: FitContext) -> Tensor:
        """Train one run per seed, and return their class probabilities, ``[num_runs, num_nodes, num_classes]``."""

    def predict_proba(self) -> Tensor:
        """Return the class probabilities averaged over the runs, ``[num_nodes, num_classes]``."""
        return self.runs_.mean(0)

    def predict(self) -> Tensor:
        """Return the most probable label of each node, ``[num_nodes]``."""
        return self.classes_[self.predict_proba().argmax(1)]

    def compute_accuracies(self, labels: Tensor, subset: Tensor | slice = slice(None)) -> list[float]:
        """Return each run's accuracy in percent.

        Args:
            labels: The true labels of the ``nodes`` that were passed to :meth:`fit`, in the same order.
            subset: A mask, index tensor or slice that selects which of those nodes are evaluated.
        """
        predicted_labels = self.classes_[self.runs_.argmax(2)]
        is_correct = (predicted_labels == labels)[:, subset]
        return [100 * num_correct / is_correct.size(1) for num_correct in is_correct.sum(1).tolist()]


def _check_labels(y: Tensor, train_mask: Tensor, val_mask: Tensor, num_nodes: int) -> None:
    """Raise ``InputError`` unless ``y`` and the masks have one value per node, and there are training labels."""
    for name, mask in (("train_mask", train_mask), ("val_mask", val_mask)):
        if mask.dtype is not torch.bool or mask.shape != (num_nodes,):
            raise InputError(
                f"{name} must be a boolean mask of shape [{num_nodes}], got {mask.dtype} {list(mask.shape)}"
            )
    if y.shape != (num_nodes,):
        raise InputError(f"y must have one label per node, shape [{num_nodes}], got {list(y.shape)}")
    if not train_mask.any():
        raise InputError("train_mask selects no node; select at least one labeled node")
    min_label = y[train_mask].min()
    if min_label < 0:
        raise InputError(f"train_mask selects a node with the label {min_label.item()}; select only labeled nodes")
