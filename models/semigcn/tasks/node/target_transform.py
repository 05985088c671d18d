"""Map regression targets to the standardized scale that the models are trained on, and back."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

IDENTITY = "identity"
LOG = "log"
ASINH = "asinh"

# Targets are long-tailed above this kurtosis. That of a normal distribution is 3, and of an exponential one 9.
MAX_KURTOSIS = 10
# A small sample cannot reach that kurtosis, so positive targets also are if the largest is this multiple of the median.
MAX_MEDIAN_RATIO = 20
# A transform is used only if it multiplies the kurtosis by at most this factor.
MAX_KURTOSIS_FACTOR = 0.5
# The shift under the logarithm of targets with zeros is this quantile of the positive ones, which is 1 for counts.
SHIFT_QUANTILE = 0.05
# In scoring, a target outside the domain of the logarithm is this many standard deviations below the mean.
OUT_OF_DOMAIN_Z_SCORE = 6
# It keeps exponentials and their squares finite in float64.
MAX_EXPONENT = 300
# With fewer targets, the absence of negative ones may be chance.
MIN_TARGETS_FOR_SIGN = 30
# Predictions are rounded to this many digits of the distance that one standard deviation spans.
NUM_SIGNIFICANT_DIGITS = 5
MIN_RESOLUTION = 1e-100


@dataclass(frozen=True, kw_only=True)
class TargetTransform:
    """``z = (f((y - center) / scale) - mean) / std``, where ``f`` is the function that ``kind`` names.

    Args:
        kind: ``identity``, ``log`` or ``asinh``.
        center: Subtracted from the targets before ``f``.
        scale: Divides them before ``f``.
        mean: The mean of the training targets after ``f``.
        std: Their standard deviation.
        is_nonnegative: Whether predictions are clipped at 0, because no training target is negative.
    """

    kind: str = IDENTITY
    center: float = 0.0
    scale: float = 1.0
    mean: float = 0.0
    std: float = 1.0
    is_nonnegative: bool = False

    @classmethod
    def fit(cls, targets: np.ndarray, *, allows_compression: bool = True) -> Self:
        """Standardize finite ``targets`` that are not all equal, after compressing a long tail if they have one.

        >>> TargetTransform.fit(np.arange(100.0)).kind, TargetTransform.fit(1.2 ** np.arange(100)).kind
        ('identity', 'log')
        """
        transform = cls()
        if allows_compression and _has_long_tail(targets):
            max_kurtosis = MAX_KURTOSIS_FACTOR * _compute_kurtosis(targets)
            for compression in cls._list_compressions(targets):
                if _compute_kurtosis(compression.compress(targets)) <= max_kurtosis:
                    transform = compression
                    break
        compressed = transform.compress(targets)
        return replace(
            transform,
            mean=float(compressed.mean()),
            std=float(compressed.std()),
            is_nonnegative=bool(len(targets) >= MIN_TARGETS_FOR_SIGN and targets.min() >= 0),
        )

    @classmethod
    def _list_compressions(cls, targets: np.ndarray) -> list[Self]:
        """Return the logarithm if it is defined, and an arcsinh that is nearly linear over the central half."""
        median = float(np.median(targets))
        deviations = np.abs(targets - median)
        compressions = [cls(kind=ASINH, center=median, scale=float(np.median(deviations[deviations > 0])))]
        if targets.min() > 0:
            compressions.insert(0, cls(kind=LOG))
        elif targets.min() == 0:
            shift = np.quantile(targets[targets > 0], SHIFT_QUANTILE, method="lower")
            compressions.insert(0, cls(kind=LOG, center=-float(shift)))
        return compressions

    @property
    def is_linear(self) -> bool:
        return self.kind == IDENTITY

    @property
    def formula(self) -> str:
        """The compression as text, such as ``log(y + 1)``."""
        argument = "y" if self.center == 0 else f"y {'-' if self.center > 0 else '+'} {abs(self.center):.4g}"
        if self.scale != 1:
            argument = f"({argument}) / {self.scale:.4g}" if self.center else f"y / {self.scale:.4g}"
        return argument if self.is_linear else f"{self.kind}({argument})"

    @property
    def num_decimals(self) -> int:
        """The number of decimals that predictions need."""
        compressed = self.mean + self.std * np.arange(-3, 4)
        step = 0.01
        resolution = (self._expand(compressed + step * self.std) - self._expand(compressed)).min() / step
        return NUM_SIGNIFICANT_DIGITS - int(np.floor(np.log10(max(resolution, MIN_RESOLUTION))))

    def compress(self, targets: np.ndarray) -> np.ndarray:
        """Apply ``f``, without standardizing the result."""
        arguments = (targets - self.center) / self.scale
        if self.kind == LOG:
            substitute = np.exp(self.mean - OUT_OF_DOMAIN_Z_SCORE * self.std)
            return np.log(np.where(arguments <= 0, substitute, arguments))
        return np.arcsinh(arguments) if self.kind == ASINH else arguments

    def encode(self, targets: np.ndarray) -> np.ndarray:
        """Return the standardized targets in float32."""
        return ((self.compress(targets) - self.mean) / self.std).astype(np.float32)

    def decode(self, standardized: np.ndarray) -> np.ndarray:
        """Undo :meth:`encode`, in float64."""
        targets = self._expand(standardized.astype(float) * self.std + self.mean)
        return targets.clip(min=0) if self.is_nonnegative else targets

    def _expand(self, compressed: np.ndarray) -> np.ndarray:
        if not self.is_linear:
            inverse = np.exp if self.kind == LOG else np.sinh
            compressed = inverse(compressed.clip(-MAX_EXPONENT, MAX_EXPONENT))
        return compressed * self.scale + self.center


def _compute_kurtosis(values: np.ndarray) -> float:
    return float((((values - values.mean()) / values.std()) ** 4).mean())


def _has_long_tail(targets: np.ndarray) -> bool:
    is_skewed = targets.min() > 0 and targets.max() > MAX_MEDIAN_RATIO * np.median(targets)
    return bool(is_skewed or _compute_kurtosis(targets) > MAX_KURTOSIS)
