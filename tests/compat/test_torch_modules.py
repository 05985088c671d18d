"""The private attributes of ``torch.nn.Module`` that the package reads still have their meaning."""

import pytest
import torch

from semigcn._compat.torch_modules import get_submodules, get_unhooked_parameters, has_global_forward_hooks, has_hooks


@pytest.mark.parametrize("hook_kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_each_kind_of_hook_is_detected(hook_kind):
    module = torch.nn.Linear(2, 2)
    with getattr(module, f"register_{hook_kind}_hook")(lambda *_: None):
        assert has_hooks(module)
        assert get_unhooked_parameters(module) is None
    assert not has_hooks(module)


@pytest.mark.parametrize("hook_kind", ["forward", "forward_pre"])
def test_global_forward_hooks_are_detected(hook_kind):
    with getattr(torch.nn.modules.module, f"register_module_{hook_kind}_hook")(lambda *_: None):
        assert has_global_forward_hooks()
    assert not has_global_forward_hooks()


def test_get_submodules_returns_the_children_by_name():
    module = torch.nn.Sequential(torch.nn.Sequential(torch.nn.ReLU()))
    assert get_submodules(module) == dict(module.named_children())


def test_forward_set_on_the_instance_is_detected():
    module = torch.nn.Linear(2, 2)
    module.forward = torch.tanh
    assert has_hooks(module)


def test_parameters_include_an_absent_bias_and_exclude_a_parametrized_weight():
    module = torch.nn.Linear(2, 2, bias=False)
    parameters = get_unhooked_parameters(module)
    assert parameters["weight"] is module.weight
    assert parameters["bias"] is None
    torch.nn.utils.parametrize.register_parametrization(module, "weight", torch.nn.Tanh())
    assert "weight" not in get_unhooked_parameters(module)
