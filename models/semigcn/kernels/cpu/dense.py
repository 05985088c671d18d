"""Numba kernels for ReLU's backward pass, the cross-entropy loss and Adam, and their launchers."""

import math

import numpy as np
from numba import uint64
from torch import Tensor

from .. import reference
from ..backend import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON, AdamState
from .buffer_pool import allocate_tensor
from .compiler import jit_kernel
from .exponential import exponentiate_in_place
from .openmp import run_parallel_region
from .operands import EMPTY_FLOAT_2D, count_cache_lines_per_row, to_array
from .parallel import parallel_for
from .simd import DEFAULT_LANES, fabs, load, reduce_sum, sqrt, store, zero_where, zeros

ADAM_CHUNK_NUMEL = 2**16  # fixed, so that the partial sums do not depend on the number of threads

# A weight whose only gradient is the weight decay tends to zero, and subnormal numbers are slow on many processors. A
# gradient or first moment below this value is flushed to zero. Its square is still normal, and Adam's epsilon is 10**9
# times larger.
FLUSH_TO_ZERO_THRESHOLD = 1e-17


@jit_kernel()
def relu_backward_kernel(
    grad_out: np.ndarray, out: np.ndarray, grad_input: np.ndarray, task_index: int, num_tasks: int
) -> None:
    """Copy the task's range of the flat ``grad_out`` to ``grad_input``, with zeros where ``out <= 0``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    start = uint64(len(grad_out) * task_index // num_tasks)
    end = uint64(len(grad_out) * (task_index + 1) // num_tasks)
    for index in range(start, end):
        grad = grad_out[index]
        grad_input[index] = 0 if out[index] <= 0 else grad


def relu_backward(grad_out: Tensor, out: Tensor) -> Tensor:
    """Return ``grad_out`` with zeros where ``out``, which may be boolean, is not positive."""
    if grad_out.element_size() < 4:  # half precision
        return reference.relu_backward(grad_out, out)
    grad_input = allocate_tensor(grad_out, *grad_out.shape)
    work = grad_out.numel() // 8
    parallel_for(
        relu_backward_kernel, work, to_array(grad_out).ravel(), to_array(out).ravel(), to_array(grad_input).ravel()
    )
    return grad_input


@jit_kernel()
def cross_entropy_kernel(
    logits: np.ndarray,
    target: np.ndarray,
    sample_weight: np.ndarray,
    loss: np.ndarray,
    workspace: np.ndarray,
    compute_grad: bool,
    task_index: int,
    num_tasks: int,
) -> None:
    """Write the cross-entropy loss of the task's runs. An empty ``sample_weight`` means equal weights.

    ``workspace`` has the shape of ``logits``. It holds their exponentials and, if ``compute_grad``, finally the
    gradient.
    """
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_runs, num_nodes, num_classes = logits.shape
    flat_logits = logits.reshape(-1)
    for run in range(num_runs * task_index // num_tasks, num_runs * (task_index + 1) // num_tasks):
        run_start = run * num_nodes * num_classes
        run_end = (run + 1) * num_nodes * num_classes
        loss_sum = 0.0
        sum_exp_product = 1.0

        for node in range(num_nodes):
            row_start = run_start + node * num_classes
            max_logit = flat_logits[uint64(row_start)]
            for class_index in range(1, num_classes):
                max_logit = max(max_logit, flat_logits[uint64(row_start + class_index)])
            target_margin = max_logit - flat_logits[uint64(row_start + target[node])]
            loss_sum += target_margin * (sample_weight[run, node] * num_nodes if len(sample_weight) else 1)
            for offset in range(row_start, row_start + num_classes, DEFAULT_LANES):
                num_active = min(DEFAULT_LANES, row_start + num_classes - offset)
                store(workspace, offset, num_active, load(logits, offset, num_active, DEFAULT_LANES) - max_logit)

        exponentiate_in_place(workspace, run_start, run_end)  # across rows, to fill the lanes if there are few classes

        for node in range(num_nodes):
            row_start = run_start + node * num_classes
            lane_sums = zeros(logits, DEFAULT_LANES)
            for class_index in range(0, num_classes, DEFAULT_LANES):
                offset = row_start + class_index
                num_active = min(DEFAULT_LANES, num_classes - class_index)
                lane_sums = lane_sums + load(workspace, offset, num_active, DEFAULT_LANES)
            sum_exp = reduce_sum(lane_sums)
            node_weight = sample_weight[run, node] if len(sample_weight) else 1 / num_nodes
            if len(sample_weight):
                loss_sum += node_weight * num_nodes * math.log(sum_exp)
            else:
                sum_exp_product *= sum_exp  # one logarithm of the product replaces one for each node
            if sum_exp_product > 1e200:  # before it overflows
                loss_sum = loss_sum + math.log(sum_exp_product)
                sum_exp_product = 1.0
            if compute_grad:
                scale = node_weight / sum_exp
                for class_index in range(num_classes):
                    weighted_proba = workspace[run, node, class_index] * scale
                    workspace[run, node, class_index] = weighted_proba - (class_index == target[node]) * node_weight

        loss[run] = (loss_sum + math.log(sum_exp_product)) / num_nodes


def cross_entropy(
    logits: Tensor, target: Tensor, compute_grad: bool, sample_weight: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Compute the softmax cross-entropy loss of each run and, if ``compute_grad``, its gradient."""
    num_runs, num_nodes, num_classes = logits.shape
    loss = logits.new_empty(num_runs)
    grad_logits = allocate_tensor(logits, num_runs, num_nodes, num_classes)
    # The tasks divide the runs, so a single run is not parallelized.
    work = 8 * num_runs * num_nodes * count_cache_lines_per_row(logits) if num_runs > 1 else 0
    parallel_for(
        cross_entropy_kernel,
        work,
        to_array(logits),
        to_array(target),
        EMPTY_FLOAT_2D[logits.element_size()] if sample_weight is None else to_array(sample_weight),
        loss.numpy(),
        grad_logits.numpy(),
        compute_grad,
    )
    return loss, grad_logits if compute_grad else None


@jit_kernel()
def adam_step_kernel(
    param: np.ndarray,
    exp_avg: np.ndarray,
    exp_avg_sq: np.ndarray,
    grad: np.ndarray,
    steps: np.ndarray,
    lr: float,
    weight_decay: float,
    squared_norm: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    """Apply Adam in place to the task's chunks, and write the squared norm of each updated chunk of ``param``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_runs, num_chunks = squared_norm.shape
    numel = param.shape[1]
    first_item = num_runs * num_chunks * task_index // num_tasks
    end_item = num_runs * num_chunks * (task_index + 1) // num_tasks
    for item in range(first_item, end_item):
        run = item // num_chunks
        chunk = item % num_chunks
        bias_correction2_sqrt = math.sqrt(1 - math.pow(ADAM_BETA2, steps[run]))
        step_size = lr * bias_correction2_sqrt / (1 - math.pow(ADAM_BETA1, steps[run]))
        epsilon = ADAM_EPSILON * bias_correction2_sqrt
        lane_sums = zeros(param, DEFAULT_LANES)
        end = run * numel + min(numel, (chunk + 1) * ADAM_CHUNK_NUMEL)
        for offset in range(run * numel + chunk * ADAM_CHUNK_NUMEL, end, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, end - offset)
            param_tile = load(param, offset, num_active, DEFAULT_LANES)
            grad_tile = load(grad, offset, num_active, DEFAULT_LANES) + weight_decay * param_tile
            grad_tile = zero_where(fabs(grad_tile) < FLUSH_TO_ZERO_THRESHOLD, grad_tile)

            exp_avg_tile = load(exp_avg, offset, num_active, DEFAULT_LANES)
            exp_avg_tile = ADAM_BETA1 * exp_avg_tile + (1 - ADAM_BETA1) * grad_tile
            exp_avg_tile = zero_where(fabs(exp_avg_tile) < FLUSH_TO_ZERO_THRESHOLD, exp_avg_tile)
            exp_avg_sq_tile = load(exp_avg_sq, offset, num_active, DEFAULT_LANES)
            exp_avg_sq_tile = ADAM_BETA2 * exp_avg_sq_tile + (1 - ADAM_BETA2) * (grad_tile * grad_tile)
            param_tile = param_tile - step_size * exp_avg_tile / (sqrt(exp_avg_sq_tile) + epsilon)

            store(exp_avg, offset, num_active, exp_avg_tile)
            store(exp_avg_sq, offset, num_active, exp_avg_sq_tile)
            store(param, offset, num_active, param_tile)
            lane_sums = lane_sums + param_tile * param_tile
        squared_norm[run, chunk] = reduce_sum(lane_sums)


def adam_step(state: AdamState, grad: Tensor, steps: Tensor, lr: float, weight_decay: float) -> Tensor:
    """Update ``state`` in place by one Adam step. Return partial sums of the updated parameter's squared norm."""
    num_runs, numel = grad.shape
    num_chunks = -(-numel // ADAM_CHUNK_NUMEL)
    squared_norm = grad.new_empty(num_runs, num_chunks)
    work = num_runs * numel // 2
    parallel_for(
        adam_step_kernel,
        work,
        to_array(state.param),
        to_array(state.exp_avg),
        to_array(state.exp_avg_sq),
        to_array(grad),
        to_array(steps),
        float(lr),
        float(weight_decay),
        squared_norm.numpy(),
    )
    return squared_norm
