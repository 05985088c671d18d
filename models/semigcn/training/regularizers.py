"""Unsupervised loss terms. Each reads one layer's output on all nodes, and supplies its gradient in closed form."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.edges import Edges
from ..ops.sparse_matrix import SparseMatrix
from ..ops.spmm import spmm

# Returns the gradient of a regularizer with respect to a layer's output. Its arguments are:
#   1. that output, [num_runs, num_nodes, num_channels];
#   2. a state buffer that persists between epochs and starts at zero, [num_runs, num_channels, num_nodes];
#   3. each run's current epoch, counted from 1, [num_runs].
RegularizerGradient = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Smoothness:
    """A graph Laplacian regularizer: the weighted mean of ``‖f_i − f_j‖²`` over the edges ``(i, j)``.

    Args:
        weight: The coefficient of this term in the training loss.
        layer: The index of the layer whose output is ``f``.
    """

    weight: float = 1.0
    layer: int = -1

    def build_gradient_function(self, edges: Edges) -> RegularizerGradient:
        """Return a function that computes this term's gradient, as the product of a scaled Laplacian and ``f``."""
        source = edges.source
        target = edges.target
        edge_weight = edges.weight * (2 * self.weight / edges.weight.sum().clamp(min=1e-30))
        rows = torch.cat([source, target, source, target])
        columns = torch.cat([source, target, target, source])
        values = torch.cat([edge_weight, edge_weight, -edge_weight, -edge_weight])
        laplacian = SparseMatrix.from_coo(rows, columns, values, (edges.num_nodes, edges.num_nodes))

        def compute_gradient(layer_output: Tensor, _state: Tensor, _epochs: Tensor) -> Tensor:
            return spmm(laplacian, layer_output)

        return compute_gradient


@dataclass(frozen=True)
class Consistency:
    """Consistency regularization: the mean over all nodes of ``−Σ q log p``.

    ``p`` is a node's class probabilities under dropout, and the target ``q`` is their sharpened running mean. The
    method follows GRAND (Feng et al., 2020), but averages over past epochs instead of several passes in each epoch.

    Args:
        weight: The coefficient of this term in the training loss.
        temperature: ``q`` is the running mean raised to ``1 / temperature`` and normalized.
        window: The approximate number of epochs in the running mean.
        warmup: The number of epochs over which the coefficient rises linearly from zero.
        squared: Whether a node's loss is GRAND's ``‖p − q‖²``, instead of the cross-entropy.

    Raises:
        InputError: If ``temperature`` is not positive, or ``window`` or ``warmup`` is less than 1.
    """

    weight: float = 1.0
    temperature: float = 0.7
    window: int = 10
    warmup: int = 100
    squared: bool = False
    layer = -1  # not a field: this term always reads the logits

    def __post_init__(self) -> None:
        if not (self.temperature > 0 and self.window >= 1 and self.warmup >= 1):
            raise InputError(f"{self} needs temperature > 0, window ≥ 1 and warmup ≥ 1")

    def build_gradient_function(self, edges: Edges) -> RegularizerGradient:
        """Return a function that computes this term's gradient with respect to the logits. ``edges`` is unused."""
        return self._compute_gradient

    def _compute_gradient(self, logits: Tensor, running_mean: Tensor, epochs: Tensor) -> Tensor:
        """Update ``running_mean`` in place, and return the gradient with respect to ``logits`` for fixed targets."""
        probabilities = _compute_transposed_softmax(logits)
        epoch = epochs.to(logits.dtype)[:, None, None]
        running_mean.lerp_(probabilities, epoch.clamp(max=self.window).reciprocal())
        targets = _sharpen_probabilities(running_mean, self.temperature)

        derivative_factor = 2 if self.squared else 1
        scale_per_warmup_epoch = derivative_factor * self.weight / self.warmup / probabilities.size(2)
        grad = (probabilities - targets) * (epoch.clamp(max=self.warmup) * scale_per_warmup_epoch)
        if self.squared:
            grad = _backpropagate_softmax(grad, probabilities)
        return grad.mT.contiguous()


@dataclass(frozen=True)
class PassConsistency:
    """GRAND's consistency regularization (Feng et al., 2020): the mean over all nodes and passes of ``‖p − q‖²``.

    ``p`` is a node's class probabilities in one stochastic forward pass, and the target ``q`` is their sharpened mean
    over the passes of the same step. The training logits must be ``[num_runs, num_passes, num_nodes, num_classes]``.

    Args:
        weight: The coefficient of this term in the training loss.
        temperature: ``q`` is the mean raised to ``1 / temperature`` and normalized.

    Raises:
        InputError: If ``temperature`` is not positive.
    """

    weight: float = 1.0
    temperature: float = 0.5
    layer = -1  # not a field: this term always reads the logits

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise InputError(f"{self} needs temperature > 0")

    def build_gradient_function(self, edges: Edges) -> RegularizerGradient:
        """Return a function that computes this term's gradient with respect to the logits. ``edges`` is unused."""
        return self._compute_gradient

    def _compute_gradient(self, logits: Tensor, _state: Tensor, _epochs: Tensor) -> Tensor:
        """Return the gradient with respect to ``logits`` for fixed targets."""
        _, num_passes, num_nodes, _ = logits.shape
        probabilities = _compute_transposed_softmax(logits)
        targets = _sharpen_probabilities(probabilities.mean(1, keepdim=True), self.temperature)
        grad = (probabilities - targets) * (2 * self.weight / (num_passes * num_nodes))
        return _backpropagate_softmax(grad, probabilities).mT.contiguous()


def _compute_transposed_softmax(logits: Tensor) -> Tensor:
    """Return the probabilities as ``[..., num_classes, num_nodes]``: torch reduces a short last dimension slowly."""
    return logits.mT.contiguous().softmax(-2)


def _sharpen_probabilities(probabilities: Tensor, temperature: float) -> Tensor:
    """Raise transposed ``probabilities`` to ``1 / temperature``, and normalize them."""
    return (probabilities.clamp(min=1e-20).log() / temperature).softmax(-2)


def _backpropagate_softmax(grad: Tensor, probabilities: Tensor) -> Tensor:
    """Convert a gradient with respect to transposed ``probabilities`` to one with respect to their logits."""
    return probabilities * (grad - (probabilities * grad).sum(-2, keepdim=True))
