"""The supervised losses of :func:`~semigcn.train`. The shape and the dtype of ``y`` select one."""

from abc import ABC, abstractmethod
from typing import Self, cast

import torch
from torch import Tensor

from ..errors import InputError
from ..ops.cross_entropy import CrossEntropy


class ElementwiseLoss(ABC):
    """A loss that is a sum over the output channels. It has the interface of :class:`CrossEntropy`.

    Args:
        target: The expected output of each node, ``[num_nodes, out_channels]``, in the dtype of the model.
    """

    def __init__(self, target: Tensor) -> None:
        self._target = target

    def select_nodes(self, index: Tensor) -> Self:
        """Return the loss against ``target[index]``."""
        return type(self)(self._target[index])

    def __call__(
        self, logits: Tensor, sample_weight: Tensor | None = None, *, compute_grad: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Return each run's mean loss, or its weighted sum with ``sample_weight``, and the gradient or ``None``."""
        logits = logits.detach()
        node_weight = 1 / len(self._target) if sample_weight is None else sample_weight.unsqueeze(-1)
        loss = (self._compute_terms(logits) * node_weight).sum((1, 2))
        return loss, self._compute_derivatives(logits) * node_weight if compute_grad else None

    @abstractmethod
    def _compute_terms(self, logits: Tensor) -> Tensor:
        """Return the loss of each element of ``logits``."""

    @abstractmethod
    def _compute_derivatives(self, logits: Tensor) -> Tensor:
        """Return the derivative of each term with respect to its element of ``logits``."""


class SquaredError(ElementwiseLoss):
    """The squared difference between a node's output and its target value."""

    def _compute_terms(self, logits: Tensor) -> Tensor:
        return (logits - self._target).square()

    def _compute_derivatives(self, logits: Tensor) -> Tensor:
        return 2 * (logits - self._target)


class BinaryCrossEntropy(ElementwiseLoss):
    """The negative log-likelihood of a node's label set: the sum of its labels' binary cross-entropies."""

    def _compute_terms(self, logits: Tensor) -> Tensor:
        return torch.nn.functional.softplus(logits) - logits * self._target

    def _compute_derivatives(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() - self._target


Criterion = CrossEntropy | ElementwiseLoss


def compute_loss_and_gradient(
    criterion: Criterion, logits: Tensor, sample_weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return each run's loss, and its gradient with respect to ``logits``.

    Args:
        criterion: The loss.
        logits: Shape ``[num_runs, num_nodes, out_channels]``. A model that makes several stochastic passes in a step
            returns ``[num_runs, num_passes, num_nodes, out_channels]``, and its loss is the mean over the passes.
        sample_weight: Shape ``[num_runs, num_nodes]``, or ``None`` for equal weights.
    """
    num_runs = len(logits)
    if logits.dim() == 3:
        loss, grad_logits = criterion(logits, sample_weight, compute_grad=True)
        return loss, cast(Tensor, grad_logits)
    num_passes = logits.size(1)
    if sample_weight is not None:
        sample_weight = sample_weight.unsqueeze(1).expand(-1, num_passes, -1).flatten(0, 1)
    loss, grad_logits = compute_loss_and_gradient(criterion, logits.detach().flatten(0, 1), sample_weight)
    return loss.view(num_runs, num_passes).mean(1), grad_logits.reshape(logits.shape) / num_passes


def select_loss(y: Tensor, num_nodes: int, out_channels: int) -> type[Criterion]:
    """Return the loss for the targets ``y`` of a model with ``out_channels`` outputs.

    Raises:
        InputError: If ``y`` does not hold a class index, a number or a label set for each node.
    """
    if y.shape == (num_nodes,) and not y.is_floating_point():
        return CrossEntropy
    if y.shape == (num_nodes,) and out_channels == 1:
        return SquaredError
    if y.shape == (num_nodes, out_channels):
        return BinaryCrossEntropy
    raise InputError(
        f"y must have one class index for each of the {num_nodes} nodes, got {y.dtype} {list(y.shape)}; "
        f"for regression, pass a floating-point y of shape [{num_nodes}] and a model with out_channels=1, "
        f"and for multi-label classification, zeros and ones of shape [{num_nodes}, {out_channels}]"
    )


def build_criterion(y: Tensor, nodes: Tensor, mask_name: str, out_channels: int, dtype: torch.dtype) -> Criterion:
    """Return the loss against the targets of ``nodes``.

    Args:
        y: The targets of all nodes, as for :func:`select_loss`.
        nodes: The indices of the labeled nodes.
        mask_name: The name of their mask in error messages.
        out_channels: The output size of the model.
        dtype: The dtype of the model.

    Raises:
        InputError: If one of ``nodes`` has a target that is missing or out of range.
    """

    def check_targets(is_valid: Tensor, explanation: str) -> None:
        if not is_valid.all():
            node = int(nodes[~is_valid][0])
            raise InputError(f"node {node} in {mask_name} has the label {y[node].tolist()}, but {explanation}")

    loss_class = select_loss(y, len(y), out_channels)
    target = y.detach()[nodes]
    remedy = "exclude unlabeled nodes from the mask"
    if loss_class is CrossEntropy:
        explanation = f"the model's classes are 0 to {out_channels - 1}; {remedy}, or increase out_channels"
        check_targets((target >= 0) & (target < out_channels), explanation)
        return CrossEntropy(target, out_channels)

    target = target.to(dtype)
    if loss_class is SquaredError:
        check_targets(target.isfinite(), f"regression needs finite values; {remedy}")
        return SquaredError(target.unsqueeze(-1))
    explanation = f"a y with two dimensions needs values from 0 to 1; {remedy}, or pass a one-dimensional y"
    check_targets(((target >= 0) & (target <= 1)).all(1), explanation)
    return BinaryCrossEntropy(target)
