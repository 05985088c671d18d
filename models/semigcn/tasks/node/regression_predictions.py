"""The predictions of a regression, and their output columns."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...errors import InputError
from .numeric_targets import parse_targets
from .predictions import NodePredictions

if TYPE_CHECKING:
    from .regression import RegressionTask


@dataclass(frozen=True, eq=False)
class RegressionPredictions(NodePredictions):
    """The result of :meth:`NodeRegressor.answers`. The columns of ``values`` are the three properties below."""

    task: "RegressionTask"

    @property
    def prediction(self) -> np.ndarray:
        """Each node's predicted target: its mean or, if the target is long-tailed, its median."""
        return self.values[:, 0]

    @property
    def lower(self) -> np.ndarray:
        """The lower bound of each node's 90% prediction interval."""
        return self.values[:, 1]

    @property
    def upper(self) -> np.ndarray:
        """The upper bound of each node's 90% prediction interval."""
        return self.values[:, 2]

    @cached_property
    def _given_values(self) -> np.ndarray:
        """The graph's labels as numbers, or NaN. Prediction needs no labels, so invalid ones are not an error."""
        if self.graph.labels is not None:
            with suppress(InputError):
                return parse_targets(self.graph.labels, "", decimal_mark=self.task.decimal_mark).values
        return np.full(len(self.values), np.nan)

    def _build_columns(self, rows: slice, *, dictionary_encode: bool) -> dict[str, pa.Array]:
        prediction, lower, upper = self.values[rows].round(self.task.transform.num_decimals).T
        return {
            "prediction": pa.array(prediction),
            "lower": pa.array(lower),
            "upper": pa.array(upper),
            "given_value": pa.array(self._given_values[rows], from_pandas=True),
        }
