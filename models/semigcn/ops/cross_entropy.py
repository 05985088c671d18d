"""The cross-entropy loss and its gradient, batched over runs."""

from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend
from .checks import check_index_range


class CrossEntropy:
    """The cross-entropy loss against fixed targets, whose range is checked once rather than in every epoch.

    Args:
        target: The class index of each node, shape ``[num_nodes]``. It is copied.
        num_classes: The number of classes.

    Raises:
        IndexError: If a class index is not in ``range(num_classes)``.
    """

    def __init__(self, target: Tensor, num_classes: int) -> None:
        check_index_range("target", target, num_classes)
        self._target = target.long().flatten().clone()
        self._logits_shape = (target.numel(), num_classes)

    def select_nodes(self, index: Tensor) -> "CrossEntropy":
        """Return the loss against ``target[index]``."""
        return CrossEntropy(self._target[index], num_classes=self._logits_shape[1])

    def __call__(
        self, logits: Tensor, sample_weight: Tensor | None = None, *, compute_grad: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Compute the loss of each run, outside autograd.

        Args:
            logits: Shape ``[num_runs, num_nodes, num_classes]``.
            sample_weight: Shape ``[num_runs, num_nodes]``. With it, the loss is a weighted sum instead of the mean.
            compute_grad: Whether to compute the gradient with respect to ``logits`` too.

        Returns:
            The loss, shape ``[num_runs]``, and the gradient or ``None``.

        Raises:
            InputError: If ``logits`` or ``sample_weight`` has another shape, or their dtypes differ.
        """
        if logits.shape[1:] != self._logits_shape:
            num_nodes, num_classes = self._logits_shape
            raise InputError(f"logits must have shape [num_runs, {num_nodes}, {num_classes}], got {list(logits.shape)}")
        if sample_weight is not None:
            if sample_weight.shape != logits.shape[:2] or sample_weight.dtype is not logits.dtype:
                raise InputError(
                    f"sample_weight must be {logits.dtype} {list(logits.shape[:2])}, one value for each run and node, "
                    f"got {sample_weight.dtype} {list(sample_weight.shape)}"
                )
        return get_backend(logits).cross_entropy(logits.detach(), self._target, compute_grad, sample_weight)
