"""The paper's settings and figures (arXiv 1609.02907v4). The figures are shown beside our results."""

from typing import Any, NamedTuple


class DatasetStatistics(NamedTuple):
    """One row of Table 1."""

    nodes: int
    listed_edges: int
    classes: int
    features: int
    label_rate: float


class Hyperparameters(NamedTuple):
    """The GCN's settings for one dataset, and the size of its training set."""

    hidden: int
    dropout: float
    weight_decay: float
    labels_per_class: int


EXPERIMENTS = {
    "table1": "Table 1: dataset statistics.",
    "table2": "Table 2: the GCN and its baselines on Citeseer, Cora, Pubmed and NELL, and our best method.",
    "table3": "Table 3: seven propagation models, and a learned self-loop weight.",
    "depth": "Figure 5: accuracy by depth, with and without residual connections.",
    "karate": "Figures 3 and 4: node embeddings of the karate club during training.",
    "tsne": "Figure 1b: t-SNE of Cora's hidden layer.",
    "wl": "The appendix: nodes that 1-WL cannot distinguish get equal outputs.",
    "tuning": "Sensitivity of the GCN on Cora to its hyperparameters and to edge noise.",
    "nell": "Ablations on NELL, where the GCN scores below the published accuracy.",
}
CITATION_DATASETS = ("citeseer", "cora", "pubmed")
DATASET_TITLES = {"citeseer": "Citeseer", "cora": "Cora", "pubmed": "Pubmed", "nell": "NELL"}
_CITATION_HYPERPARAMETERS = Hyperparameters(hidden=16, dropout=0.5, weight_decay=5e-4, labels_per_class=20)
HYPERPARAMETERS = {
    "citeseer": _CITATION_HYPERPARAMETERS,
    "cora": _CITATION_HYPERPARAMETERS,
    "pubmed": _CITATION_HYPERPARAMETERS,
    "nell": Hyperparameters(hidden=64, dropout=0.1, weight_decay=1e-5, labels_per_class=1),
}

TABLE1 = {
    "citeseer": DatasetStatistics(nodes=3327, listed_edges=4732, classes=6, features=3703, label_rate=0.036),
    "cora": DatasetStatistics(nodes=2708, listed_edges=5429, classes=7, features=1433, label_rate=0.052),
    "pubmed": DatasetStatistics(nodes=19717, listed_edges=44338, classes=3, features=500, label_rate=0.003),
    "nell": DatasetStatistics(nodes=65755, listed_edges=266144, classes=210, features=5414, label_rate=0.001),
}

# Test accuracy in percent, by method and dataset.
TABLE2: dict[str, dict[str, float]] = {
    "manireg": {"citeseer": 60.1, "cora": 59.5, "pubmed": 70.7, "nell": 21.8},
    "semiemb": {"citeseer": 59.6, "cora": 59.0, "pubmed": 71.1, "nell": 26.7},
    "lp": {"citeseer": 45.3, "cora": 68.0, "pubmed": 63.0, "nell": 26.5},
    "deepwalk": {"citeseer": 43.2, "cora": 67.2, "pubmed": 65.3, "nell": 58.1},
    "ica": {"citeseer": 69.1, "cora": 75.1, "pubmed": 73.9, "nell": 23.1},
    "planetoid": {"citeseer": 64.7, "cora": 75.7, "pubmed": 77.2, "nell": 61.9},
    "gcn": {"citeseer": 70.3, "cora": 81.5, "pubmed": 79.0, "nell": 66.0},
    "gcn-random-splits": {"citeseer": 67.9, "cora": 80.1, "pubmed": 78.9, "nell": 58.4},
    "best": {},
}
# The paper gives standard errors for this row only.
TABLE2_STANDARD_ERRORS = {"gcn-random-splits": {"citeseer": 0.5, "cora": 0.5, "pubmed": 0.7, "nell": 1.7}}
# On the same splits: GRAND (Feng et al., 2020), and for Cora GCNII (Chen et al., 2020).
BEST_LATER_ACCURACY = {"citeseer": 75.4, "cora": 85.5, "pubmed": 82.7}
# The settings in the scripts of GRAND's authors, where they differ from the defaults of `GRAND`, which are Cora's.
GRAND_SETTINGS: dict[str, dict[str, Any]] = {
    "citeseer": {"hops": 2, "passes": 2, "dropout": 0.0, "hidden_dropout": 0.2, "consistency": 0.7, "temperature": 0.3},
    "cora": {},
    "pubmed": {
        "hops": 5,
        "dropout": 0.6,
        "hidden_dropout": 0.8,
        "temperature": 0.2,
        "batch_norm": True,
        "learning_rate": 0.2,
        "patience": 100,
    },
}
TABLE3: dict[str, dict[str, float]] = {
    "cheb3": {"citeseer": 69.8, "cora": 79.5, "pubmed": 74.4},
    "cheb2": {"citeseer": 69.6, "cora": 81.2, "pubmed": 73.8},
    "first-order": {"citeseer": 68.3, "cora": 80.0, "pubmed": 77.5},
    "single-parameter": {"citeseer": 69.3, "cora": 79.2, "pubmed": 77.4},
    "renormalization": {"citeseer": 70.3, "cora": 81.5, "pubmed": 79.0},
    "first-order-term": {"citeseer": 68.7, "cora": 80.5, "pubmed": 77.8},
    "mlp": {"citeseer": 46.5, "cora": 55.1, "pubmed": 71.4},
    "learned-lambda": {},
}
