"""Batch normalization over nodes, for one run or several."""

import torch
from torch import Tensor
from torch.nn import Parameter

from ..graph.fused_graph import FusedGraphView
from ..graph.views import GraphView
from ..kernels import get_backend
from ..kernels.batch_norm import ChannelNorm, compute_moments, normalize_channels
from ..kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets
from ..kernels.fingerprint import end_speculation
from ..ops.batch_norm import BatchNormReluFunction
from ..ops.modes import is_transform_active
from ..ops.spmm import flatten_run_dims

EPSILON = 1e-5
MOMENTUM = 0.1


class BatchNorm(torch.nn.Module):
    """The batch normalization of Ioffe & Szegedy (2015), with the defaults of torch's ``BatchNorm1d``.

    In :func:`~semigcn.train`, its parameters and running statistics have a leading run dimension.

    Args:
        num_channels: Size of each sample.
    """

    run_buffer_names = ("running_mean", "running_var")
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_channels: int) -> None:
        super().__init__()
        self.weight = Parameter(torch.ones(num_channels))
        self.bias = Parameter(torch.zeros(num_channels))
        self.register_buffer("running_mean", torch.zeros(num_channels))
        self.register_buffer("running_var", torch.ones(num_channels))

    def reset_parameters(self) -> None:
        """Reset the parameters and the running statistics to those of the identity."""
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)
        self.running_mean.zero_()
        self.running_var.fill_(1)

    def forward(self, x: Tensor, *, use_batch_statistics: bool | None = None) -> Tensor:
        """Normalize each channel of ``x``, of shape ``[..., num_nodes, num_channels]``.

        With ``use_batch_statistics``, which defaults to ``self.training``, the mean and the variance are those of a
        run's rows of ``x``, and they update the running statistics. Otherwise the running statistics are used.
        """
        mean = self.running_mean
        variance = self.running_var
        if self.training if use_batch_statistics is None else use_batch_statistics:
            samples = x if self.weight.dim() == 2 else x.flatten(0, -2)
            mean, variance = compute_moments(samples)
            self._update_running_statistics(mean, variance, samples.size(-2))
        return normalize_channels(x, ChannelNorm(mean, (variance + EPSILON).rsqrt(), self.weight, self.bias))

    def add_activation(
        self, residual: Tensor, x: Tensor, view: GraphView, dropout: Dropout | None, *, use_batch_statistics: bool
    ) -> Tensor:
        """Return ``residual + dropout(relu(self(x)))``, from the fused kernels if they support the operands.

        Args:
            residual: Has the shape of ``x``.
            x: The features of the target nodes of ``view``, of shape ``[..., num_dst, num_channels]``.
            view: Supplies the node ids, which determine the dropout mask.
            dropout: The dropout on the output of ReLU.
            use_batch_statistics: As for :meth:`forward`.
        """
        if not (isinstance(view, FusedGraphView) and self._supports_fused_kernel(residual, x)):
            out = self(x, use_batch_statistics=use_batch_statistics).relu()
            return residual + view.apply_dropout(out, dropout)

        batched_x = flatten_run_dims(x)
        num_runs, num_nodes, num_channels = batched_x.shape
        if use_batch_statistics:
            mean, variance = get_backend(x).compute_moments(batched_x.detach())
            self._update_running_statistics(mean, variance, num_nodes)
        else:
            mean = self.running_mean.clone()  # a later call may update the buffer before this call's backward pass
            variance = self.running_var
        mask = None
        if dropout is not None:
            mask = DropoutMask(dropout, DropoutTarget.OUTPUT, compute_rng_offsets(view.nodes[:num_nodes]))
        coefficients = (self.weight, self.bias, mean, (variance + EPSILON).rsqrt())
        out = BatchNormReluFunction.apply(
            batched_x,
            flatten_run_dims(residual),
            *(tensor.view(num_runs, num_channels) for tensor in coefficients),
            mask,
            use_batch_statistics,
        )
        return out.view(x.shape)

    def _supports_fused_kernel(self, residual: Tensor, x: Tensor) -> bool:
        """Return whether the operands have one nonempty matrix per run, in a dtype that the kernels read."""
        return (
            x.dtype in (torch.float32, torch.float64)
            and x.dtype is residual.dtype is self.weight.dtype
            and x.shape == residual.shape
            and x.size(-2) > 0
            and x.size(-1) == self.weight.size(-1)
            and x.shape[:-2].numel() == self.weight.shape[:-1].numel()
            and not is_transform_active()
        )

    @torch.no_grad()
    def _update_running_statistics(self, mean: Tensor, variance: Tensor, num_samples: int) -> None:
        """Move the running statistics towards ``mean`` and the unbiased form of ``variance``."""
        if num_samples < 2:  # the variance is undefined
            return
        end_speculation()  # a repeated call must not update them twice
        unbiased_variance = variance * (num_samples / (num_samples - 1))
        self.running_mean.lerp_(mean.view_as(self.running_mean).to(self.running_mean.dtype), MOMENTUM)
        self.running_var.lerp_(unbiased_variance.view_as(self.running_var).to(self.running_var.dtype), MOMENTUM)
