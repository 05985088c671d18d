"""The records of a node model's file that describe features derived from the encoded columns and from the edges."""

from .schema import Schema

DERIVED_FEATURES = Schema("derived features", "quantile_scaler", "edge_aggregator")
QUANTILE_SCALER = Schema("quantile scaler", "numeric_indices", "quantiles", "count_scale")
EDGE_AGGREGATOR = Schema("edge aggregates", "attributes", "directed", "keys", "scaler", "edges_per_pair")
EDGE_ATTRIBUTE = Schema(
    "edge attribute", "name", "is_weight", "is_date", "latest_time", "statistics", "present_fraction"
)
# A key of an aggregate is a list of its side, the name of its attribute or an empty string, and its statistic.
AGGREGATE_SIDES = Schema("sides of a node", "in", "out", "any")
AGGREGATE_STATISTICS = Schema(
    "statistics of edges",
    *("count", "neighbor_count", "mean_repeats", "max_repeats", "reciprocity", "balance"),
    *("mean", "minimum", "maximum", "median", "range", "deviation", "distinct_fraction", "present_fraction"),
    *("sum", "net_inflow", "mean_gap", "minimum_gap", "maximum_gap", "gap_deviation", "first_delay", "last_delay"),
)
