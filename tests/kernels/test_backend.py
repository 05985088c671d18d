"""The selection of a backend, and the interface that all backends share."""

import inspect
import sys

import torch

from semigcn import kernels
from semigcn.kernels import reference
from semigcn.kernels.backend import Backend


def test_cuda_falls_back_to_the_reference_backend_without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert kernels._load_cuda_backend.__wrapped__() is reference


def test_other_devices_use_the_reference_backend():
    assert kernels.get_backend(torch.empty(1, device="meta")) is reference


def test_backend_has_the_functions_and_parameter_names_of_the_protocol(any_backend):
    for name, method in inspect.getmembers(Backend, inspect.isfunction):
        if not name.startswith("_"):
            parameters = inspect.signature(getattr(any_backend, name)).parameters
            expected = list(inspect.signature(method).parameters)[1:]  # without self
            assert list(parameters)[: len(expected)] == expected, name
            further_parameters = list(parameters.values())[len(expected) :]
            assert all(parameter.default is not parameter.empty for parameter in further_parameters), name
