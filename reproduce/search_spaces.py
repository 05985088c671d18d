"""The hyperparameter search space of each method in Table 2."""

from typing import Any

from semigcn.baselines.grid_search import Grid

from .paper import GRAND_SETTINGS

# A grid, or an explicit list of overrides. Each stage is applied to the best settings of the stages before it.
Stage = Grid | list[dict[str, Any]]

PLANETOID_VARIANTS = {"planetoid-t": "T", "planetoid-i": "I", "planetoid-g": "G"}
DEFAULT_RUNS_PER_TRIAL = 2
RUNS_PER_TRIAL = {"manireg": 4, "semiemb": 4, "ica": 4}

_GRAPH_REGULARIZATION_STAGES: list[Stage] = [
    {"smoothness": [0.01, 0.1, 1.0]},
    {"weight_decay": [1e-5, 1e-4, 5e-4, 5e-3]},
    {"dropout": [0.0, 0.5]},
]
_PLANETOID_CONTEXT_STAGES: list[Stage] = [{"walk_steps": [400, 1600]}, {"label_steps": [5, 20]}]
_PLANETOID_FEATURE_STAGES: list[Stage] = [{"scaling": ["l1", "l2"]}, {"weight_decay": [1e-3, 1e-2]}]
_BEST_WITH_CENTERED_FEATURES = {
    "centred": True,
    "spread_first": True,
    "hops": 6,
    "scaling": "l2",
    "weight_decay": 2e-3,
    "squared": True,
    "consistency": 1.0,
    "temperature": 0.2,
    "node_dropout": 0.5,
    "hidden": 16,
    "dropout": 0.5,
    "epochs": 600,
}

STAGES: dict[str, list[Stage]] = {
    "manireg": _GRAPH_REGULARIZATION_STAGES,
    "semiemb": _GRAPH_REGULARIZATION_STAGES,
    "lp": [{"steps": [2, 5, 10, 20, 50, 100, 200]}],
    "deepwalk": [{"penalty": [0.1, 1.0]}, {"window": [5, 10, 20]}, {"learning_rate": [0.01, 0.02]}],
    "ica": [{"proportions": [False, True], "scaling": ["none", "l2"], "penalty": [0.1, 1.0, 10.0]}],
    "planetoid-t": [*_PLANETOID_CONTEXT_STAGES, *_PLANETOID_FEATURE_STAGES],
    "planetoid-i": [*_PLANETOID_CONTEXT_STAGES, *_PLANETOID_FEATURE_STAGES],
    "planetoid-g": _PLANETOID_CONTEXT_STAGES,
    "best": [
        [
            {"scaling": scaling, "weight_decay": weight_decay}
            for scaling, weight_decay in [("l1", 2e-4), ("l1", 5e-4), ("l2", 5e-4), ("l2", 2e-3), ("l2", 5e-3)]
        ],
        {"hops": [2, 4, 8, 12]},
        {"spread_first": [False, True]},
        {"consistency": [0.5, 1.0, 2.0], "temperature": [0.5, 0.7]},
        {"dropout": [0.5, 0.7, 0.85]},
        {"node_dropout": [0.0, 0.5]},
        {"hidden_dropout": [0.2, 0.5, 0.8]},
        {"epochs": [400, 800]},
        [
            {"squared": True, "consistency": weight, "temperature": temperature, "centred": is_centered}
            for weight, temperature in [(1.5, 0.5), (1.0, 0.25)]
            for is_centered in (False, True)
        ],
        [_BEST_WITH_CENTERED_FEATURES | {"hidden_dropout": rate} for rate in (0.2, 0.7)],
        {"hops": [6, 10]},
    ],
}

# A run on NELL takes about thirty times as long as one on Cora, so these search spaces are smaller.
_BEST_ON_NELL = {
    "members": 1,
    "epochs": 150,
    "hidden": 64,
    "spread_first": True,
    "weight_decay": 1e-5,
    "hops": 4,
    "dropout": 0.1,
    "hidden_dropout": 0.1,
    "node_dropout": 0.0,
}
NELL_STAGES: dict[str, list[Stage]] = {
    "manireg": [{"smoothness": [0.01, 0.1, 1.0], "weight_decay": [1e-5]}],
    "semiemb": [{"smoothness": [0.01, 0.1, 1.0], "weight_decay": [1e-5], "hidden": [64]}],
    "deepwalk": [{"walks": [5], "window": [5, 10, 20]}],
    "planetoid-t": [{"walk_steps": [1600], "learning_rate": [0.02]}],
    "planetoid-i": [{"walk_steps": [400], "learning_rate": [0.005, 0.02]}],
    "planetoid-g": [{"walk_steps": [1600], "learning_rate": [0.005, 0.02]}],
    "best": [
        [_BEST_ON_NELL | {"consistency": weight} for weight in (0.0, 0.5)],
        {"hops": [4, 8]},
    ],
}

# GRAND starts from its authors' settings. It propagates dense features on Cora and Pubmed, where a run takes minutes,
# so nothing else is tried there. NELL has no published settings, and its dense features would take 16 GB.
GRAND_STAGES: dict[str, list[Stage]] = {
    "citeseer": [
        [GRAND_SETTINGS["citeseer"]],
        {"hops": [2, 4, 6]},
        {"consistency": [0.7, 1.2]},
        {"hidden_dropout": [0.2, 0.5]},
        {"members": [1, 4]},
    ],
    "cora": [[GRAND_SETTINGS["cora"]]],
    "pubmed": [[GRAND_SETTINGS["pubmed"]]],
}
GRAND_RUNS_PER_TRIAL = {"cora": 1}

SEARCHED_METHODS = (*STAGES, "grand")
# The methods of which Table 2's last row is the one with the highest validation accuracy.
BEST_CANDIDATES = ("best", "grand")


def get_stages(name: str, dataset_name: str) -> list[Stage]:
    """Return the stages of a method's search on a dataset. They are empty if the method is not run on it."""
    if name == "grand":
        return GRAND_STAGES.get(dataset_name, [])
    if dataset_name == "nell":
        return NELL_STAGES.get(name, STAGES[name])
    return STAGES[name]


def get_runs_per_trial(name: str, dataset_name: str) -> int:
    """Return the number of runs whose mean validation accuracy is the score of a trial."""
    if name == "grand":
        return GRAND_RUNS_PER_TRIAL.get(dataset_name, DEFAULT_RUNS_PER_TRIAL)
    return RUNS_PER_TRIAL.get(name, DEFAULT_RUNS_PER_TRIAL)
