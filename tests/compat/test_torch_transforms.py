"""Torch's private names for function transforms and dispatch modes still behave as the package assumes."""

import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from semigcn._compat import torch_transforms as compat


def inspect_input(transform, inspect, x):
    """Return ``inspect(x)``, evaluated inside a function that runs under ``transform``."""
    results = []

    def record_result(wrapped_x):
        results.append(inspect(wrapped_x))
        return wrapped_x.sum()

    transform(record_result)(x)
    return results[0]


def test_is_functorch_active_only_inside_a_transform():
    assert not compat.is_functorch_active()
    assert inspect_input(torch.func.grad, lambda _: compat.is_functorch_active(), torch.ones(2))


def test_interpreter_stack_lists_the_active_transforms():
    def get_transform_types(_):
        return [interpreter.key() for interpreter in compat.get_interpreter_stack()]

    actual = inspect_input(torch.func.functionalize, get_transform_types, torch.ones(2))
    assert actual == [compat.TransformType.Functionalize]


def test_interpreter_stack_is_cleared_and_restored():
    def get_activity(_):
        with compat.temporarily_clear_interpreter_stack():
            is_active_inside = compat.is_functorch_active()
        return is_active_inside, compat.is_functorch_active()

    assert inspect_input(torch.func.vmap, get_activity, torch.ones(2)) == (False, True)


def test_count_dispatch_modes_counts_an_active_mode():
    assert compat.count_dispatch_modes() == 0
    with FlopCounterMode(display=False):
        assert compat.count_dispatch_modes() == 1


def test_forward_ad_level_is_negative_only_outside_a_dual_level():
    assert compat.get_forward_ad_level() == -1
    with forward_ad.dual_level():
        assert compat.get_forward_ad_level() == 0


def test_wrapper_predicates_distinguish_grad_from_vmap():
    def classify_wrapper(x):
        return compat.is_functorch_wrapped_tensor(x), compat.is_grad_tracking_tensor(x), compat.is_batched_tensor(x)

    x = torch.ones(2)
    assert classify_wrapper(x) == (False, False, False)
    assert inspect_input(torch.func.grad, classify_wrapper, x) == (True, True, False)
    assert inspect_input(torch.func.vmap, classify_wrapper, x) == (True, False, True)


def test_get_unwrapped_returns_the_original_tensor():
    x = torch.ones(2)
    assert inspect_input(torch.func.grad, compat.get_unwrapped, x) is x


def test_is_legacy_batched_tensor_detects_batched_gradients():
    x = torch.ones(2, requires_grad=True)
    out = 2 * x
    results = []
    out.register_hook(lambda grad_out: results.append(compat.is_legacy_batched_tensor(grad_out)))
    torch.autograd.grad(out, x, torch.eye(2), is_grads_batched=True)
    assert results == [True]
    assert not compat.is_legacy_batched_tensor(x)


def test_tree_map_pairs_the_leaves_of_two_trees():
    assert compat.tree_map(lambda first, second: first + second, (1, [2, 3]), (10, [20, 30])) == (11, [22, 33])


def test_get_saved_tensors_hooks_returns_the_active_hooks():
    assert compat.get_saved_tensors_hooks() is None
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.detach):
        assert compat.get_saved_tensors_hooks() == (torch.clone, torch.detach)
