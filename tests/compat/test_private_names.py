"""Ruff finds private names outside ``_compat``, except those used through ``self`` or as a string."""

import ast
from pathlib import Path

import torch
from torch_geometric import nn as pyg

import semigcn

PACKAGE_DIRECTORY = Path(semigcn.__file__).parent


def list_private_module_attributes():
    modules = [torch.nn.Linear(1, 1), pyg.Linear(1, 1), pyg.GCNConv(1, 1), pyg.GATConv(1, 1), pyg.RGCNConv(1, 1, 1)]
    return {name for module in modules for name in dir(module) if name.startswith("_") and not name.endswith("__")}


def list_attributes_and_strings(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_private_attributes_of_torch_and_pyg_modules_are_used_only_in_compat():
    private_names = list_private_module_attributes()
    assert {"_forward_hooks", "_explain"} <= private_names
    # These two are part of the documented drop-in interface.
    private_names -= {"_cached_edge_index", "_cached_adj_t"}
    violations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}: {name}"
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if path.parent.name != "_compat"
        for name in private_names.intersection(list_attributes_and_strings(path))
    ]
    assert violations == []
