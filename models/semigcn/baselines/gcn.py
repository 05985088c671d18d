"""Kipf & Welling's GCN as a baseline."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..nn import GCN, GCNConv, MLPConv
from ..training import Run, train
from .base import FitContext
from .network_method import NetworkMethod


@dataclass
class PlainGCN(NetworkMethod):
    """The graph convolutional network, trained with patience-based early stopping.

    From "Semi-Supervised Classification with Graph Convolutional Networks" (Kipf & Welling, 2017).

    Args:
        dropout: The dropout probability on each layer's input.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the first layer's weights.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        hidden: The size of each hidden layer.
        layers: The number of layers.
        residual: Whether to add residual connections between hidden layers.
        graph: Whether to use the edges. Without them, the network is the paper's MLP.
        trees: The number of boosting rounds of a LightGBM classifier on the last hidden layer, which replaces the
            output layer in prediction. 0 uses the output layer.

    >>> from torch_geometric.datasets import KarateClub
    >>> PlainGCN().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    hidden: int = 16
    layers: int = 2
    residual: bool = False
    graph: bool = True
    trees: int = 0
    positive_fields = ("hidden", "layers")

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        return GCN(
            in_channels=in_channels,
            hidden_channels=self.hidden,
            out_channels=out_channels,
            num_layers=self.layers,
            dropout=self.dropout,
            residual=self.residual,
            layer=GCNConv if self.graph else MLPConv,
        )

    def _fit_runs(self, context: FitContext) -> Tensor:
        if self.trees:
            return self._fit_runs_with_boosting(context)
        return super()._fit_runs(context)

    def _fit_runs_with_boosting(self, context: FitContext) -> Tensor:
        """Train each run's network, and classify its node embeddings with gradient-boosted trees."""
        import lightgbm

        model, data, settings = self.prepare_training(context.data, context.num_classes)
        device = context.nodes.device
        train_mask = data.train_mask.numpy(force=True)
        y = data.y.numpy(force=True)
        nodes = context.nodes.numpy(force=True)
        booster_params = {
            "objective": "multiclass",
            "num_class": max(2, context.num_classes),
            # With few labels, LightGBM's default leaf size and greedy splits lose 10 points of validation accuracy on
            # Cora.
            "min_data_in_leaf": 3,
            "extra_trees": True,
            "feature_fraction": 0.3,
            "verbosity": -1,
            "num_threads": 1,
        }

        def classify_embeddings(run: Run) -> Tensor:
            model.to(device).load_state_dict(run.weights)
            embeddings = model.embed(data.x, data.edge_index, data.edge_weight).numpy(force=True)
            train_set = lightgbm.Dataset(embeddings[train_mask], y[train_mask])
            booster = lightgbm.train(booster_params | {"seed": run.seed}, train_set, num_boost_round=self.trees)
            context.on_finish()
            probabilities = torch.as_tensor(booster.predict(embeddings[nodes]), device=device)
            return probabilities[:, : context.num_classes]

        return torch.stack([classify_embeddings(run) for run in train(model, data, context.seeds, settings)])
