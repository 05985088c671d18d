"""Private names of torch's dispatcher, for recording the operators that a function calls."""

from functools import cache
from typing import NamedTuple

import torch
from torch._library.effects import EffectType
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = [
    "OpOverload",
    "OutVariant",
    "TorchDispatchMode",
    "find_out_variant",
    "is_mutating_operator",
    "is_view_operator",
    "register_ordered_effect",
    "tree_leaves",
    "tree_map_only",
]


class OutVariant(NamedTuple):
    """An overload that writes into existing tensors, and the names of its ``out=`` parameters."""

    operator: OpOverload
    output_names: list[str]


@cache
def find_out_variant(operator: OpOverload) -> OutVariant | None:
    """Find the ``out=`` overload whose other arguments are those of ``operator``, or ``None`` if there is none."""
    expected_inputs = [(argument.name, argument.type) for argument in operator._schema.arguments]
    for overload_name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, overload_name)
        arguments = overload._schema.arguments
        inputs = [(argument.name, argument.type) for argument in arguments if not argument.is_out]
        output_names = [argument.name for argument in arguments if argument.is_out]
        if output_names and inputs == expected_inputs:
            return OutVariant(overload, output_names)
    return None


def is_mutating_operator(operator: OpOverload) -> bool:
    """Return whether ``operator`` writes into one of its arguments."""
    return operator._schema.is_mutable


def register_ordered_effect(operator: torch.library.CustomOpDef) -> None:
    """Keep compilers from removing or reordering the calls of a custom operator that has no output."""
    operator.register_effect(EffectType.ORDERED)


def is_view_operator(operator: OpOverload) -> bool:
    """Return whether ``operator`` only reinterprets its input's storage, and so launches no kernel."""
    # The schema of _unsafe_view does not declare that its result is an alias.
    return (
        operator.is_view or torch.Tag.inplace_view in operator.tags or operator is torch.ops.aten._unsafe_view.default
    )
