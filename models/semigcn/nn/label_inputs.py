"""Node features together with the labels that a network may read, as in UniMP (Shi et al., 2021)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


class VisibleLabels(NamedTuple):
    """The labels of some nodes, as the input of a network.

    Args:
        y: The targets as for :func:`~semigcn.train`: class indices or numbers of shape ``[num_nodes]``, or label sets
            of shape ``[num_nodes, out_channels]``. A hidden node's target may have any value, including NaN.
        is_visible: Whether each label is an input, shape ``[num_nodes]`` or ``[num_runs, num_nodes]``.
    """

    y: Tensor
    is_visible: Tensor

    def select_nodes(self, nodes: Tensor) -> "VisibleLabels":
        """Return the labels at the indices ``nodes``."""
        return VisibleLabels(self.y[nodes], self.is_visible[..., nodes])

    def encode(self, out_channels: int, dtype: torch.dtype) -> Tensor:
        """Return each node's targets followed by a 1, or zeros if it is hidden: ``[..., num_nodes, out_channels + 1]``.

        A class index is one-hot encoded.
        """
        y = self.y
        if y.dim() == 1 and not y.is_floating_point():
            targets = y.unsqueeze(-1) == torch.arange(out_channels, device=y.device)
        else:
            targets = y.reshape(len(y), out_channels)
        encoded = torch.nn.functional.pad(targets.to(dtype), (0, 1), value=1.0)
        return torch.where(self.is_visible.unsqueeze(-1), encoded, 0.0)


@dataclass(frozen=True)
class LabeledFeatures:
    """The input of the first layer of a network with ``label_inputs``.

    Args:
        features: The node features, in any format that the network or layer-wise inference takes.
        labels: The labels of the same nodes.
    """

    features: Any
    labels: VisibleLabels

    def to(self, device: torch.device) -> "LabeledFeatures":
        """Return the same input on ``device``."""
        labels = VisibleLabels(self.labels.y.to(device), self.labels.is_visible.to(device))
        return LabeledFeatures(self.features.to(device), labels)


def attach_labels[Input](features: Input, labels: VisibleLabels | None) -> Input | LabeledFeatures:
    """Return the input of a network: ``features``, together with ``labels`` if there are any."""
    return features if labels is None else LabeledFeatures(features, labels)
