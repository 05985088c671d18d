"""Triton kernels for the cross-entropy loss and Adam, and their launchers."""

import math
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import reference
from ..backend import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON, AdamState, choose_tile_width
from .grid import TILE_NUMEL, ceil_div
from .launcher import BoundKernel

# A Triton kernel can read only globals that are `tl.constexpr`.
BETA1 = tl.constexpr(ADAM_BETA1)
BETA2 = tl.constexpr(ADAM_BETA2)
EPSILON = tl.constexpr(ADAM_EPSILON)
LOG_BETA1 = tl.constexpr(math.log(ADAM_BETA1))
LOG_BETA2 = tl.constexpr(math.log(ADAM_BETA2))


@triton.jit(do_not_specialize=["num_nodes"])
def cross_entropy_kernel(
    logits_ptr: tl.tensor,
    target_ptr: tl.tensor,
    sample_weight_ptr: tl.tensor,
    block_losses_ptr: tl.tensor,
    grad_logits_ptr: tl.tensor,
    num_nodes: tl.tensor,
    NUM_CLASSES: tl.constexpr,
    BLOCK_NODES: tl.constexpr,
    BLOCK_CLASSES: tl.constexpr,
) -> None:
    """Write the loss of one block of nodes in one run, and its gradient unless ``grad_logits_ptr`` is ``None``."""
    num_blocks = tl.cdiv(num_nodes, BLOCK_NODES)
    run = (tl.program_id(0) // num_blocks).to(tl.int64)
    nodes = tl.program_id(0) % num_blocks * BLOCK_NODES + tl.arange(0, BLOCK_NODES)
    classes = tl.arange(0, BLOCK_CLASSES)
    node_mask = nodes < num_nodes
    class_mask = (classes < NUM_CLASSES)[None, :]
    offsets = (run * num_nodes + nodes)[:, None] * NUM_CLASSES + classes[None, :]

    logits = tl.load(logits_ptr + offsets, node_mask[:, None] & class_mask, 0.0)
    logits = tl.where(class_mask, logits, -float("inf"))
    logits -= tl.max(logits, 1)[:, None]
    is_target = classes[None, :] == tl.load(target_ptr + nodes, node_mask, 0)[:, None]
    exp_logits = tl.exp(logits)
    sum_exp = tl.sum(exp_logits, 1)
    node_losses = tl.log(sum_exp) - tl.sum(tl.where(is_target, logits, 0.0), 1)

    if sample_weight_ptr is not None:
        node_weight = tl.load(sample_weight_ptr + run * num_nodes + nodes, node_mask, 0.0)
    else:
        node_weight = node_mask.to(logits.dtype) / num_nodes
    tl.store(block_losses_ptr + tl.program_id(0), tl.sum(node_losses * node_weight))
    if grad_logits_ptr is not None:
        grad_logits = (exp_logits / sum_exp[:, None] - is_target.to(logits.dtype)) * node_weight[:, None]
        tl.store(grad_logits_ptr + offsets, grad_logits, node_mask[:, None] & class_mask)


@cache
def _bind_cross_entropy_kernel(num_classes: int, block_nodes: int, block_classes: int) -> BoundKernel:
    return BoundKernel(
        cross_entropy_kernel, NUM_CLASSES=num_classes, BLOCK_NODES=block_nodes, BLOCK_CLASSES=block_classes
    )


def cross_entropy(
    logits: Tensor, target: Tensor, compute_grad: bool, sample_weight: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Compute the softmax cross-entropy loss of each run and, if ``compute_grad``, its gradient."""
    num_runs, num_nodes, num_classes = logits.shape
    if num_classes > TILE_NUMEL:  # a row of logits must fit in one tile
        return reference.cross_entropy(logits, target, compute_grad, sample_weight)
    logits = logits.contiguous()
    block_classes = choose_tile_width(num_classes, TILE_NUMEL)
    block_nodes = TILE_NUMEL // block_classes
    block_losses = logits.new_empty(num_runs, ceil_div(num_nodes, block_nodes))
    grad_logits = torch.empty_like(logits) if compute_grad else None
    if sample_weight is not None:
        sample_weight = sample_weight.contiguous()
    _bind_cross_entropy_kernel(num_classes, block_nodes, block_classes).launch(
        (block_losses.numel(),), logits, target, sample_weight, block_losses, grad_logits, num_nodes
    )
    return block_losses.sum(1), grad_logits


@triton.jit
def adam_step_kernel(
    param_ptr: tl.tensor,
    exp_avg_ptr: tl.tensor,
    exp_avg_sq_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    squared_norm_ptr: tl.tensor,
    numel: tl.tensor,
    lr: tl.float64,
    weight_decay: tl.float64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Apply Adam in place to one block of one run's parameter, and write the squared norm of the updated block."""
    num_blocks = tl.cdiv(numel, BLOCK_SIZE)
    run = (tl.program_id(0) // num_blocks).to(tl.int64)
    index = (tl.program_id(0) % num_blocks).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    offsets = run * numel + index
    mask = index < numel

    step = tl.load(steps_ptr + run).to(tl.float64)
    param = tl.load(param_ptr + offsets, mask, 0.0)
    bias_correction2_sqrt = tl.sqrt(1 - tl.exp(step * LOG_BETA2))
    step_size = (bias_correction2_sqrt * lr / (1 - tl.exp(step * LOG_BETA1))).to(param.dtype)
    grad = tl.load(grad_ptr + offsets, mask, 0.0) + param * tl.full([], weight_decay, param.dtype)
    exp_avg = tl.load(exp_avg_ptr + offsets, mask, 0.0) * BETA1 + grad * (1 - BETA1)
    exp_avg_sq = tl.load(exp_avg_sq_ptr + offsets, mask, 0.0) * BETA2 + grad * grad * (1 - BETA2)
    param -= step_size * exp_avg / (tl.sqrt(exp_avg_sq) + (bias_correction2_sqrt * EPSILON).to(param.dtype))

    tl.store(exp_avg_ptr + offsets, exp_avg, mask)
    tl.store(exp_avg_sq_ptr + offsets, exp_avg_sq, mask)
    tl.store(param_ptr + offsets, param, mask)
    tl.store(squared_norm_ptr + tl.program_id(0), tl.sum(param * param))


_bound_adam_step_kernel = BoundKernel(adam_step_kernel, BLOCK_SIZE=TILE_NUMEL)


def adam_step(state: AdamState, grad: Tensor, steps: Tensor, lr: float, weight_decay: float) -> Tensor:
    """Update ``state`` in place by one Adam step. Return partial sums of the updated parameter's squared norm."""
    num_runs, numel = grad.shape
    squared_norm = grad.new_empty(num_runs, ceil_div(numel, TILE_NUMEL))
    _bound_adam_step_kernel.launch(
        (squared_norm.numel(),),
        state.param,
        state.exp_avg,
        state.exp_avg_sq,
        grad.contiguous(),
        steps.contiguous(),
        squared_norm,
        numel,
        float(lr),
        float(weight_decay),
    )
    return squared_norm
