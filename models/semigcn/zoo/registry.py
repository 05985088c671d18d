"""The models that ``fit`` can train, with their default hyperparameters. This module does not import torch.

To add a model, add a :class:`ModelSpec` here and the schema of its configuration to ``serialization/classifier.py``.
"""

from .spec import Algorithm, DatasetStats, FeatureSet, GraphUsage, Hyperparameters, ModelSpec

# The value of the ``model`` parameter that cross-validates all searched models and ensembles them.
AUTO = "auto"
# The model that ``AUTO`` means once a hyperparameter is given.
DEFAULT_NETWORK = "gcn"

# With more classes, propagating all nodes' logits and the consistency loss on them cost too much in each epoch.
MAX_CONSISTENCY_CLASSES = 100
# With fewer labels, the models of high capacity get no weight in the ensemble, or only add variance to it.
MIN_HIGH_CAPACITY_LABELS = 400
# Each block of ``resnet`` takes about 720 bytes per node, and the memory estimate of a fit covers only two blocks.
MAX_RESNET_NODE_LAYERS = 800_000


def _get_weight_decay(stats: DatasetStats) -> float:
    """Return the L2 penalty on the mean loss. It stands for a fixed prior, so it decreases with more labels."""
    return min(max(0.25 / stats.num_labels, 1e-5), 2e-3)


def _get_dropout(stats: DatasetStats) -> float:
    """Return the dropout rate, which is low if there are many labels per dense feature."""
    if stats.num_dense_features and stats.num_labels > 20 * stats.num_dense_features:
        return 0.1
    return 0.5


def _get_linear_defaults(stats: DatasetStats) -> Hyperparameters:
    return {"dropout": 0.0, "learning_rate": 0.1, "weight_decay": 0.05 / stats.num_labels, "layers": 1}


def _get_mlp_defaults(stats: DatasetStats) -> Hyperparameters:
    return {"dropout": _get_dropout(stats), "learning_rate": 0.02, "weight_decay": _get_weight_decay(stats) / 4}


def _get_structural_mlp_defaults(stats: DatasetStats) -> Hyperparameters:
    return {"dropout": 0.0, "learning_rate": 0.02, "weight_decay": _get_weight_decay(stats), "hidden_dropout": 0.2}


def _get_gnn_defaults(stats: DatasetStats) -> Hyperparameters:
    return {"dropout": _get_dropout(stats), "learning_rate": 0.01, "weight_decay": _get_weight_decay(stats)}


def _get_root_gcn_defaults(stats: DatasetStats) -> Hyperparameters:
    return {**_get_gnn_defaults(stats), "learning_rate": 0.02, "epochs": 150, "aggregate_neighbors": True}


def _get_gat_defaults(stats: DatasetStats) -> Hyperparameters:
    return {**_get_gnn_defaults(stats), "epochs": 200}


def _get_rgcn_defaults(stats: DatasetStats) -> Hyperparameters:
    return {
        **_get_gnn_defaults(stats),
        "dropout": 0.3,
        "epochs": 100,
        "hidden": 16,
        "num_relations": stats.num_relations,
    }


def _get_resnet_defaults(stats: DatasetStats) -> Hyperparameters:
    """Return a deep network if there are many labels per feature, and otherwise a shallow, regularized one."""
    defaults: dict[str, float] = {"hidden": 64, "label_inputs": True}
    max_layers = max(2, MAX_RESNET_NODE_LAYERS // stats.num_nodes)
    features_per_label = stats.num_features / stats.num_labels
    if features_per_label > 1 / 20:
        return defaults | {
            "layers": min(3, max_layers),
            "symmetric_normalization": True,
            "dropout": 0.5,
            "input_dropout": min(3 * features_per_label, 0.8),
            "learning_rate": 0.02,
            "weight_decay": 0.5,
            "epochs": 150,
        }
    defaults |= {"dropout": 0.2, "epochs": 200}
    if stats.mean_degree > 20:  # a block costs more, fewer blocks reach most nodes, and the network overfits sooner
        return defaults | {"layers": min(4, max_layers), "learning_rate": 0.01, "weight_decay": 0.01}
    return defaults | {"layers": min(8, max_layers), "learning_rate": 0.03, "weight_decay": 0.2}


def _get_deep_propagation_defaults(stats: DatasetStats) -> Hyperparameters:
    defaults = {
        **_get_gnn_defaults(stats),
        "learning_rate": 0.02,
        "epochs": 250,
        "hops": 6,
        "node_dropout": 0.0,
        "squared": True,
        "temperature": 0.5,
        "members": 1,
    }
    if stats.num_classes > MAX_CONSISTENCY_CLASSES:
        return defaults | {"spread_first": True, "consistency": 0.0}
    return defaults if stats.is_classification else defaults | {"consistency": 0.0}


# The order is that of the report. The ensemble falls back to the first model if no model gets a positive weight.
_SPECS = (
    ModelSpec(
        name="majority",
        title="Majority class",
        algorithm=Algorithm.CLASS_PRIOR,
        graph_usage=GraphUsage.NONE,
        is_searched=True,
        relative_cost=0.0,
    ),
    ModelSpec(
        name="features",
        title="Logistic regression on node features",
        config_class="semigcn.zoo.networks:LayerStack",
        get_default_hyperparameters=_get_linear_defaults,
        graph_usage=GraphUsage.NONE,
        requires_features=True,
        is_searched=True,
        relative_cost=0.1,
    ),
    ModelSpec(
        name="mlp",
        title="MLP on node features",
        config_class="semigcn.zoo.networks:LayerStack",
        get_default_hyperparameters=_get_mlp_defaults,
        graph_usage=GraphUsage.NONE,
        requires_features=True,
        is_searched=True,
        relative_cost=0.5,
    ),
    # Without this baseline, the verdict would credit the graph with what ``trees`` gains on the node's own columns.
    ModelSpec(
        name="feature-trees",
        title="Boosted trees on node features",
        algorithm=Algorithm.BOOSTED_TREES,
        graph_usage=GraphUsage.NONE,
        requires_features=True,
        is_searched=True,
        min_searched_labels=MIN_HIGH_CAPACITY_LABELS,
        relative_cost=0.7,
    ),
    ModelSpec(
        name="structure",
        title="MLP on structural features",
        config_class="semigcn.zoo.networks:LayerStack",
        get_default_hyperparameters=_get_structural_mlp_defaults,
        feature_set=FeatureSet.STRUCTURAL_FEATURES,
        graph_usage=GraphUsage.STRUCTURAL_FEATURES,
        is_searched=True,
        relative_cost=0.3,
    ),
    ModelSpec(
        name="lp",
        title="Label propagation",
        algorithm=Algorithm.LABEL_PROPAGATION,
        reads_labels=True,
        is_searched=True,
        relative_cost=0.05,
        prior_ensemble_weight=1.0,  # most graphs are homophilous
    ),
    ModelSpec(
        name="gcn",
        title="GCN (Kipf & Welling)",
        config_class="semigcn.baselines:PlainGCN",
        is_searched=True,
    ),
    ModelSpec(
        name="root-gcn",
        title="GCN with a separate root weight",
        config_class="semigcn.zoo.networks:LayerStack",
        get_default_hyperparameters=_get_root_gcn_defaults,
        feature_set=FeatureSet.COMBINED,
        is_searched=True,
        relative_cost=3.0,
    ),
    ModelSpec(
        name="best",
        title="Deep propagation with consistency loss",
        config_class="semigcn.baselines:Best",
        get_default_hyperparameters=_get_deep_propagation_defaults,
        requires_full_batch=True,
        is_searched=True,
        relative_cost=6.0,
    ),
    ModelSpec(
        name="trees",
        title="Boosted trees on aggregated features",
        algorithm=Algorithm.BOOSTED_TREES,
        feature_set=FeatureSet.COMBINED,
        reads_labels=True,
        is_searched=True,
        min_searched_labels=MIN_HIGH_CAPACITY_LABELS,
        relative_cost=2.0,
    ),
    ModelSpec(
        name="resnet",
        title="Deep residual GNN with label inputs",
        config_class="semigcn.zoo.networks:ResidualNetwork",
        get_default_hyperparameters=_get_resnet_defaults,
        feature_set=FeatureSet.QUANTILE_NORMAL,
        reads_labels=True,
        is_searched=True,
        min_searched_labels=MIN_HIGH_CAPACITY_LABELS,
        relative_cost=8.0,
    ),
    ModelSpec(
        name="spectral",
        title="Ridge regression on a spectral embedding",
        algorithm=Algorithm.SPECTRAL,
        requires_full_batch=True,
        is_searched=True,
        min_searched_labels=MIN_HIGH_CAPACITY_LABELS,
        is_searched_with_features=False,
        relative_cost=1.5,
    ),
    ModelSpec(
        name="rgcn",
        title="Relational GCN",
        config_class="semigcn.zoo.networks:RelationalGCN",
        get_default_hyperparameters=_get_rgcn_defaults,
        uses_edge_types=True,
        requires_full_batch=True,
        is_searched=True,
        max_searched_edge_types=500,  # each type costs one kernel launch per layer
        relative_cost=4.0,
    ),
    ModelSpec(
        name="sage",
        title="GraphSAGE",
        config_class="semigcn.baselines:GraphSAGE",
        get_default_hyperparameters=_get_gnn_defaults,
    ),
    ModelSpec(
        name="gat",
        title="Graph attention network",
        config_class="semigcn.baselines:GAT",
        get_default_hyperparameters=_get_gat_defaults,
    ),
    ModelSpec(
        name="jk",
        title="Jumping knowledge network",
        config_class="semigcn.baselines:JumpingKnowledge",
        get_default_hyperparameters=_get_gnn_defaults,
        requires_full_batch=True,
    ),
    ModelSpec(
        name="light",
        title="MLP with LightGCN propagation",
        config_class="semigcn.zoo.networks:SmoothedMLP",
        get_default_hyperparameters=_get_gnn_defaults,
    ),
)
MODELS = {spec.name: spec for spec in _SPECS}
