"""The record that describes one model of the registry."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..baselines.network_method import NetworkMethod

Hyperparameters = Mapping[str, Any]


class Algorithm(Enum):
    """How a model predicts."""

    CLASS_PRIOR = auto()
    LABEL_PROPAGATION = auto()
    NETWORK = auto()
    BOOSTED_TREES = auto()
    SPECTRAL = auto()


class FeatureSet(Enum):
    """The input matrix of a model. The values are used in the names of temporary files and of stored tensors."""

    NODE_FEATURES = "features"
    STRUCTURAL_FEATURES = "structure"
    COMBINED = "combined"
    QUANTILE_NORMAL = "quantile-normal"


class GraphUsage(IntEnum):
    """How much of the graph a model reads. Each level includes the ones before it."""

    NONE = 0
    STRUCTURAL_FEATURES = 1  # degrees and PageRank, but not the neighbors' labels or features
    NEIGHBORS = 2


class DatasetStats(NamedTuple):
    """The sizes that default hyperparameters depend on. ``num_dense_features`` is ``None`` for sparse features."""

    num_labels: int
    num_classes: int
    num_dense_features: int | None
    num_relations: int
    num_nodes: int = 1
    num_features: int = 0
    mean_degree: float = 0.0
    is_classification: bool = True


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Everything that ``fit`` and ``predict`` need to know about a model.

    Args:
        name: The value of the ``model`` parameter.
        title: The description in tables and progress bars.
        algorithm: How the model predicts.
        config_class: For a network, the ``"module:class"`` of the dataclass that holds its hyperparameters and builds
            it. It is imported on first use, so that listing the models does not import torch.
        get_default_hyperparameters: Returns the fields of ``config_class`` that differ from their defaults.
        feature_set: The input matrix of a network or of trees.
        graph_usage: Decides which baselines include the model when ``fit`` measures whether the graph helps.
        uses_edge_types: Whether the model reads edge types, and no edge weights. It then requires at least two types.
        reads_labels: Whether the model reads the training labels at inference too.
        requires_features: Whether the model is unusable on a graph without node features.
        requires_full_batch: Whether the model supports neither neighbor sampling nor out-of-core inference.
        is_searched: Whether ``model="auto"`` includes the model.
        max_searched_edge_types: The number of edge types above which the search skips the model.
        min_searched_labels: The number of labels below which the search skips the model.
        is_searched_with_features: Whether the search includes the model on a graph with node features.
        relative_cost: The approximate duration of one run, in runs of ``gcn``. The search starts with the cheapest.
        prior_ensemble_weight: The mean of the Gaussian prior on the model's ensemble weight, given no labels.
    """

    name: str
    title: str
    algorithm: Algorithm = Algorithm.NETWORK
    config_class: str | None = None
    get_default_hyperparameters: Callable[[DatasetStats], Hyperparameters] = lambda stats: {}
    feature_set: FeatureSet = FeatureSet.NODE_FEATURES
    graph_usage: GraphUsage = GraphUsage.NEIGHBORS
    uses_edge_types: bool = False
    reads_labels: bool = False
    requires_features: bool = False
    requires_full_batch: bool = False
    is_searched: bool = False
    max_searched_edge_types: int | None = None
    min_searched_labels: int = 0
    is_searched_with_features: bool = True
    relative_cost: float = 1.0
    prior_ensemble_weight: float = 0.0

    @property
    def is_network(self) -> bool:
        return self.algorithm is Algorithm.NETWORK

    @property
    def reads_inputs(self) -> bool:
        """Whether the model reads ``feature_set``."""
        return self.algorithm in (Algorithm.NETWORK, Algorithm.BOOSTED_TREES)

    def create_config(self, hyperparameters: Hyperparameters) -> "NetworkMethod":
        """Instantiate the network's ``config_class``, whose ``build_model`` returns the module."""
        assert self.config_class is not None
        return pkgutil.resolve_name(self.config_class)(**hyperparameters)

    def get_default_config(self, stats: DatasetStats) -> "NetworkMethod":
        """Return the network's default configuration for a dataset of the given size."""
        # No labels are set aside for early stopping, and the preprocessor has already scaled the features.
        return self.create_config({**self.get_default_hyperparameters(stats), "patience": 0, "scaling": "none"})
