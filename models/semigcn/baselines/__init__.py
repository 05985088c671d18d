"""The methods of Kipf & Welling's Table 2, later GNNs, and a grid search over their hyperparameters."""

from .base import Method
from .consistency_training import Best
from .deepwalk import DeepWalk
from .gcn import PlainGCN
from .gnn_variants import GAT, GraphSAGE, JumpingKnowledge
from .grand import GRAND
from .graph_regularization import ManiReg, SemiEmb
from .grid_search import Trial, sweep
from .ica import ICA
from .label_propagation import LabelPropagation
from .planetoid import Planetoid

# Each method by its name on the command line.
METHODS: dict[str, type[Method]] = {
    "manireg": ManiReg,
    "semiemb": SemiEmb,
    "lp": LabelPropagation,
    "deepwalk": DeepWalk,
    "ica": ICA,
    "planetoid": Planetoid,
    "gcn": PlainGCN,
    "best": Best,
    "grand": GRAND,
    "sage": GraphSAGE,
    "gat": GAT,
    "jk": JumpingKnowledge,
}

__all__ = [
    "GAT",
    "GRAND",
    "ICA",
    "METHODS",
    "Best",
    "DeepWalk",
    "GraphSAGE",
    "JumpingKnowledge",
    "LabelPropagation",
    "ManiReg",
    "Method",
    "PlainGCN",
    "Planetoid",
    "SemiEmb",
    "Trial",
    "sweep",
]
