"""Convert the statistics of numeric columns to and from their record in a model file."""

from typing import Any

import numpy as np

from ...preprocessing.statistics import QUANTILE_LEVELS, NumberStatistics
from ...serialization.classifier import NUMBER_STATISTICS


def encode_number_statistics(statistics: NumberStatistics) -> dict[str, Any]:
    """Return the JSON record of ``statistics``."""
    return NUMBER_STATISTICS.encode({name: array.tolist() for name, array in vars(statistics).items()})


def decode_number_statistics(record: dict[str, Any]) -> NumberStatistics:
    """Return the statistics of a JSON record."""
    arrays = {name: np.array(values) for name, values in NUMBER_STATISTICS.decode(record).items()}
    for name in ("quantiles", "magnitudes"):
        arrays[name] = arrays[name].reshape(-1, len(QUANTILE_LEVELS))  # an empty list has lost its shape
    return NumberStatistics(**arrays)
