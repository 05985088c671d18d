"""The base class of the baselines that are trained by :func:`~semigcn.train`."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..data import normalise_rows, reduce_features
from ..nn import GCN
from ..training import Patience, Settings, train
from .base import FitContext, Method


@dataclass
class NetworkMethod(Method):
    """A method that preprocesses the features and trains a neural network on them with Adam.

    Args:
        dropout: The dropout probability on each layer's input.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
    """

    dropout: float = 0.5
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 200
    patience: int = 20
    scaling: str = "l1"
    components: int = 0

    @abstractmethod
    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        """Return an untrained network with the given input and output sizes."""

    def build_settings(self) -> Settings:
        """Return the training hyperparameters for :func:`~semigcn.train`."""
        return Settings(
            epochs=self.epochs,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            stopping=Patience(self.patience) if self.patience else None,
        )

    def prepare_training(self, data: Data, num_classes: int) -> tuple[GCN, Data, Settings]:
        """Preprocess the features and build the network.

        Args:
            data: The graph. It is not modified.
            num_classes: The output size of the network.

        Returns:
            The ``model``, ``data`` and ``settings`` arguments of :func:`~semigcn.train`. Early stopping needs both
            ``patience`` and a ``val_mask``; if either is missing, the result has neither.
        """
        data = normalise_rows(data, self.scaling)
        settings = self.build_settings()
        if self.components:
            data = reduce_features(data, self.components)
        if not (settings.stopping and "val_mask" in data):
            settings = replace(settings, stopping=None)
            data = copy(data)
            data.val_mask = None
        return self.build_model(data.x.size(1), num_classes), data, settings

    def _fit_runs(self, context: FitContext) -> Tensor:
        model, data, settings = self.prepare_training(context.data, context.num_classes)
        runs = train(
            model,
            data,
            context.seeds,
            settings,
            predict=context.nodes,
            keep_weights=False,
            on_finish=lambda _: context.on_finish(),
        )
        return torch.stack([run.logits for run in runs]).softmax(2)
