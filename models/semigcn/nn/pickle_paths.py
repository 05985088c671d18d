"""The module paths under which version 0.1.0 pickled its layers and networks.

A pickle names each class by its module. Unpickling imports ``semigcn.nn`` before any module below it, and then finds
these paths in ``sys.modules``, so it needs no earlier import.
"""

import sys
from importlib import import_module

# Path in a pickle -> module that defines the class, both relative to ``semigcn.nn``.
_PICKLED_MODULES = {
    "accelerated": "accelerate",
    "cheb_conv": "conv.cheb_conv",
    "first_order_conv": "conv.first_order_conv",
    "first_order_term_conv": "conv.first_order_term_conv",
    "gat_conv": "conv.gat_conv",
    "gcn": "models.gcn",
    "gcn_conv": "conv.gcn_conv",
    "jk_net": "models.jk_net",
    "learned_loop_conv": "conv.learned_loop_conv",
    "lg_conv": "conv.lg_conv",
    "light_gcn": "models.light_gcn",
    "mlp_conv": "conv.mlp_conv",
    "power_mean_conv": "conv.power_mean_conv",
    "rgcn_conv": "conv.rgcn_conv",
    "sage_conv": "conv.sage_conv",
    "single_parameter_conv": "conv.single_parameter_conv",
}


def register_pickle_paths() -> None:
    """Make each module path in a pickle of version 0.1.0 resolve to the module that defines its classes."""
    for pickled_path, module_path in _PICKLED_MODULES.items():
        sys.modules[f"semigcn.nn.{pickled_path}"] = import_module(f".{module_path}", __package__)
