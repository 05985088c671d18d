"""Launch kernels on the fake driver, and print as JSON what the low-level launcher and the compiler received."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

from semigcn.kernels.attention import AdditiveScore, AttentionInputs, AttentionMask
from semigcn.kernels.backend import AdamState, Csr
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget

from fake_driver import activate_fake_driver

triton = pytest.importorskip("triton")  # pytest imports this file to collect doctests
tl = pytest.importorskip("triton.language")


@triton.jit(do_not_specialize=["index"])
def store_kernel(out_ptr, bias_ptr, size, index, scale: tl.float64, VALUE: tl.constexpr):
    value = scale * scale + size + VALUE
    if bias_ptr is not None:
        value += tl.load(bias_ptr)
    tl.store(out_ptr + index, value)


def describe_launch(launch):
    """Describe a launch in JSON. The compiled kernel and the tensors are identified by their addresses."""
    args = [id(arg) if isinstance(arg, torch.Tensor) else repr(arg) for arg in launch.args]
    return launch._replace(kernel=id(launch.kernel), args=args)._asdict()


def compare_launch_paths(driver):
    """Launch each case twice through one ``BoundKernel``, on two streams, and then through Triton."""
    from semigcn.kernels.cuda.launcher import BoundKernel

    buffer = torch.zeros(8)
    defaults = {"out_ptr": buffer, "bias_ptr": None, "size": 3, "index": 0, "scale": 0.1}
    cases = {
        "default": {},
        "aligned view": {"out_ptr": buffer[4:]},
        "misaligned view": {"out_ptr": buffer[1:]},
        "dtype": {"out_ptr": buffer.double()},
        "optional tensor": {"bias_ptr": buffer},
        "integer": {"size": 5},
        "integer 1": {"size": 1},
        "multiple of 16": {"size": 32},
        "int64": {"size": 2**31 + 1},
        "unspecialized 1": {"index": 1},
        "unspecialized int64": {"index": 2**31},
        "float": {"scale": 1.0},
        "device": {},
    }
    bound_kernel = BoundKernel(store_kernel, VALUE=7, num_warps=2)
    results = {}
    for case_index, (name, changes) in enumerate(cases.items()):
        args = list((defaults | changes).values())
        grid = (5, 4, 3)[: 1 + case_index % 3]
        driver.device_index = int(name == "device")
        driver.launches.clear()
        driver.stream = 100
        bound_kernel.launch(grid, *args)
        driver.stream = 200
        with patch.object(store_kernel, "run", side_effect=AssertionError("the second launch must be direct")):
            bound_kernel.launch(grid, *args)
        store_kernel[grid](*args, 7, enable_fp_fusion=True, num_warps=2)  # their order is part of Triton's key
        results[name] = dict(zip(["first", "direct", "triton"], map(describe_launch, driver.launches), strict=True))
    driver.device_index = 0
    return results


def launch_on_other_device(driver):
    """Launch twice on a tensor of device 1 while device 0 is current. Return each launch's device and stream."""
    from semigcn.kernels.cuda.launcher import BoundKernel

    @contextmanager
    def select_device_of(tensor):
        with patch.object(driver, "device_index", tensor.get_device()):
            yield

    out = torch.zeros(8)
    out.get_device = lambda: 1
    bound_kernel = BoundKernel(store_kernel, VALUE=7, num_warps=2)
    driver.launches.clear()
    driver.stream = 300
    with patch("torch.cuda.device_of", select_device_of):
        for _ in range(2):
            bound_kernel.launch((1,), out, None, 3, 0, 0.1)
    return [[launch.kernel.device_index, launch.stream] for launch in driver.launches]


def vary_hyperparameters(driver):
    """Run SpMM and Adam with other hyperparameters and numbers of runs. Return the compilations and float arguments."""
    from semigcn.kernels import cuda
    from semigcn.kernels.cuda.schedule import build_schedule

    indptr = torch.tensor([0, 5, 5], dtype=torch.int32)
    indices = torch.zeros(5, dtype=torch.int32)
    csr = Csr(indptr, indices, build_schedule(indptr, nnz=5, segment_size=2))
    results = []
    for num_runs, p, lr, weight_decay in [(2, 0.3, 0.01, 5e-4), (1, 0.5, 1, 0), (16, 1, 0.3, 1.0), (3, 0, 1e-50, 0.1)]:
        driver.compiled_kernels.clear()
        driver.launches.clear()
        steps = torch.ones(num_runs, dtype=torch.int32)
        x = torch.ones(num_runs, 2, 3, dtype=torch.float64)
        mask = DropoutMask(Dropout(p, steps, steps, layer=num_runs), DropoutTarget.OUTPUT, rng_offsets=indices)
        cuda.spmm(csr, x.new_ones(5), x, mask, bias=x.new_ones(num_runs, 3), relu=False)
        param = x.flatten(1)
        cuda.adam_step(AdamState(param, param, param), param, steps, lr, weight_decay)
        signatures = [kernel.src.signature.values() for kernel in driver.compiled_kernels]
        results.append(
            {
                "compiled_names": [kernel.name for kernel in driver.compiled_kernels],
                "has_fp_fusion": [kernel.metadata.enable_fp_fusion for kernel in driver.compiled_kernels],
                "float_types": [dtype for signature in signatures for dtype in signature if dtype.startswith("fp")],
                "float_args": [arg for launch in driver.launches for arg in launch.args if isinstance(arg, float)],
            }
        )
    return results


def vary_attention_hyperparameters(driver):
    """Run attention, forward and backward, with other slopes and dropout rates. Return each call's compilations."""
    from semigcn.kernels import cuda

    indices = torch.zeros(1, dtype=torch.int32)
    csr = Csr(torch.tensor([0, 1], dtype=torch.int32), indices)
    values = torch.ones(1)
    x = torch.ones(1, 1)
    compilation_counts = []
    for negative_slope, p in [(0.2, 0.6), (1, 0.1), (0.0, 1)]:
        driver.compiled_kernels.clear()
        mask = AttentionMask(Dropout(p, seeds=indices, steps=indices, layer=-1), dst_ids=None, src_ids=None)
        inputs = AttentionInputs(AdditiveScore(x, x, negative_slope), x, mask)
        out, state = cuda.attention(csr, values, inputs, bias=None, save_state=True)
        cuda.attention_backward(csr, values, csr, values, inputs, state, grad_out=out)
        compilation_counts.append(len(driver.compiled_kernels))
    return compilation_counts


def main():
    driver = activate_fake_driver(90)
    results = {
        "launch_paths": compare_launch_paths(driver),
        "other_device": launch_on_other_device(driver),
        "hyperparameters": vary_hyperparameters(driver),
        "attention_compilation_counts": vary_attention_hyperparameters(driver),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
