"""The fitted state of the features that are derived from the encoded columns and from the edges, and its record."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...preprocessing.edge_aggregates import AggregateKey
from ...preprocessing.edge_aggregator import AttributeSpec, EdgeAggregator
from ...preprocessing.quantile_scaling import QUANTILE_LEVELS, QuantileScaler
from ...serialization import derived_features as schemas
from .statistics_records import decode_number_statistics, encode_number_statistics

Record = dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedFeatures:
    """The default has no derived features, like a model file before format version 4.

    Args:
        quantile_scaler: Scales the quantile-normal feature set; ``None`` if no model has read it.
        edge_aggregator: Computes the last columns of the structural features, if there are aggregates of the edges.
    """

    quantile_scaler: QuantileScaler | None = None
    edge_aggregator: EdgeAggregator | None = None

    def to_record(self) -> Record:
        """Return the JSON record for a model file."""
        return schemas.DERIVED_FEATURES.encode(
            {
                "quantile_scaler": self.quantile_scaler and _encode_quantile_scaler(self.quantile_scaler),
                "edge_aggregator": self.edge_aggregator and _encode_aggregator(self.edge_aggregator),
            }
        )

    @classmethod
    def from_record(cls, record: Record | None) -> Self:
        """Undo :meth:`to_record`. ``None`` gives the default."""
        if record is None:
            return cls()
        values = schemas.DERIVED_FEATURES.decode(record)
        return cls(
            quantile_scaler=values["quantile_scaler"] and _decode_quantile_scaler(values["quantile_scaler"]),
            edge_aggregator=values["edge_aggregator"] and _decode_aggregator(values["edge_aggregator"]),
        )


def _encode_quantile_scaler(scaler: QuantileScaler) -> Record:
    return schemas.QUANTILE_SCALER.encode(
        {
            "numeric_indices": scaler.numeric_indices.tolist(),
            "quantiles": scaler.quantiles.tolist(),
            "count_scale": scaler.count_scale,
        }
    )


def _decode_quantile_scaler(record: Record) -> QuantileScaler:
    values = schemas.QUANTILE_SCALER.decode(record)
    quantiles = np.array(values["quantiles"], float).reshape(-1, len(QUANTILE_LEVELS))
    return QuantileScaler(np.array(values["numeric_indices"], int), quantiles, values["count_scale"])


def _encode_attribute(spec: AttributeSpec) -> Record:
    return schemas.EDGE_ATTRIBUTE.encode(vars(spec) | {"statistics": encode_number_statistics(spec.statistics)})


def _decode_attribute(record: Record) -> AttributeSpec:
    values = schemas.EDGE_ATTRIBUTE.decode(record)
    values["statistics"] = decode_number_statistics(values["statistics"])
    return AttributeSpec(**values)


def _encode_aggregator(aggregator: EdgeAggregator) -> Record:
    values = vars(aggregator).copy()
    values["attributes"] = [_encode_attribute(spec) for spec in aggregator.attributes]
    values["keys"] = [
        [schemas.AGGREGATE_SIDES.encode_name(side), attribute, schemas.AGGREGATE_STATISTICS.encode_name(statistic)]
        for side, attribute, statistic in aggregator.keys
    ]
    values["scaler"] = _encode_quantile_scaler(aggregator.scaler)
    return schemas.EDGE_AGGREGATOR.encode(values)


def _decode_aggregator(record: Record) -> EdgeAggregator:
    values = schemas.EDGE_AGGREGATOR.decode(record)
    values["attributes"] = [_decode_attribute(attribute) for attribute in values["attributes"]]
    values["keys"] = [
        AggregateKey(
            schemas.AGGREGATE_SIDES.decode_key(side), attribute, schemas.AGGREGATE_STATISTICS.decode_key(statistic)
        )
        for side, attribute, statistic in values["keys"]
    ]
    values["scaler"] = _decode_quantile_scaler(values["scaler"])
    return EdgeAggregator(**values)
