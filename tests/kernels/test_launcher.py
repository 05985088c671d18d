"""Direct launches of compiled Triton kernels, against Triton's own launch path on a fake driver."""

from pathlib import Path

import pytest
import torch

from fake_driver import run_without_interpreter

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

from semigcn.kernels.cuda.launcher import BoundKernel  # noqa: E402


@triton.jit
def fill_kernel(out_ptr, VALUE: tl.constexpr, OFFSET: tl.constexpr):
    tl.store(out_ptr + tl.program_id(0) + OFFSET, VALUE)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    script = Path(__file__).with_name("record_launches.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "0")  # as in Triton 3.10
        return run_without_interpreter(script, cache_directory=tmp_path_factory.mktemp("triton"))


def test_direct_launch_passes_the_same_kernel_grid_stream_and_arguments_as_triton(recorded):
    for case, launches in recorded["launch_paths"].items():
        assert launches["direct"] == launches["triton"], case
        assert launches["first"] == launches["triton"] | {"stream": launches["triton"]["stream"] - 100}, case


def test_each_specialization_and_device_has_its_own_compiled_kernel(recorded):
    kernels = {case: launches["direct"]["kernel"] for case, launches in recorded["launch_paths"].items()}
    cases_with_default_kernel = [case for case, kernel in kernels.items() if kernel == kernels["default"]]
    assert cases_with_default_kernel == ["default", "aligned view", "integer", "unspecialized 1", "float"]
    assert len(set(kernels.values())) == len(kernels) - len(cases_with_default_kernel) + 1


def test_launch_uses_the_device_of_the_first_argument_and_its_stream(recorded):
    assert recorded["other_device"] == [[1, 301], [1, 301]]


def test_other_hyperparameters_and_numbers_of_runs_compile_nothing(recorded):
    first, *others = [call["compiled_names"] for call in recorded["hyperparameters"]]
    assert first == ["spmm_kernel", "reduce_split_rows_kernel", "adam_step_kernel"]
    assert others == [[], [], []]


def test_other_attention_slopes_and_dropout_rates_compile_nothing(recorded):
    first, *others = recorded["attention_compilation_counts"]
    assert first > 0
    assert others == [0, 0]


def test_hyperparameters_are_passed_as_float64(recorded):
    first_call = recorded["hyperparameters"][0]
    assert first_call["float_types"] == ["fp64"] * 8
    epilogue_args = [0.0, 1.0, 1 / (1 - 0.3)]  # the two weights of a residual, and the dropout scale
    assert first_call["float_args"] == [*epilogue_args, *epilogue_args, 0.01, 5e-4]


def test_floating_point_fusion_does_not_depend_on_the_default(recorded):
    assert recorded["hyperparameters"][0]["has_fp_fusion"] == [True] * 3


def test_bound_constants_reach_the_kernel_and_an_empty_grid_is_skipped(launched_kernels):
    out = torch.zeros(4, dtype=torch.int32)
    bound_kernel = BoundKernel(fill_kernel, OFFSET=1, VALUE=7, num_warps=1)
    bound_kernel.launch((2,), out)
    bound_kernel.launch((2,), out)
    bound_kernel.launch((3, 0), out)
    assert out.tolist() == [0, 7, 7, 0]
    assert launched_kernels == ["fill_kernel"] * 2


def test_bound_parameters_must_come_last():
    with pytest.raises(TypeError, match="must be the last"):
        BoundKernel(fill_kernel, VALUE=7)
