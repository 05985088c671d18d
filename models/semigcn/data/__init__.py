"""The datasets of Kipf & Welling (2017), and the transforms applied to them before training."""

from .color_refinement import refine_colours
from .planetoid import NAMES, Dataset, load_planetoid
from .relation_nodes import RelationNodes
from .transforms import normalise_rows, random_split, reduce_features

__all__ = [
    "NAMES",
    "Dataset",
    "RelationNodes",
    "load_planetoid",
    "normalise_rows",
    "random_split",
    "reduce_features",
    "refine_colours",
]
