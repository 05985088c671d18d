"""The specializations of the loss, Adam and the fingerprint to compile."""

from itertools import product

import torch

from semigcn.kernels.backend import AdamState


def launch_kernels():
    from semigcn.kernels import cuda

    steps = torch.ones(2, dtype=torch.int32)
    target = torch.zeros(2, dtype=torch.long)
    for (dtype, num_classes), compute_grad in product([(torch.float32, 7), (torch.float64, 1)], [False, True]):
        x = torch.ones(2, num_classes, dtype=dtype)
        sample_weight = x[:1, :2] if compute_grad else None
        cuda.cross_entropy(x[None], target, compute_grad, sample_weight)
        cuda.adam_step(AdamState(x, x, x), x, steps, lr=0.01, weight_decay=0.1)

    for dtype in (torch.float16, torch.float32, torch.int64):
        cuda.compute_fingerprint(torch.ones(2, dtype=dtype))
