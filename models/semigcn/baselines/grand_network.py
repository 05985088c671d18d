"""The network of GRAND, which computes several stochastic forward passes in each training step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..graph.features import Features, to_dense
from ..graph.views import GraphView
from ..kernels import get_backend
from ..kernels.backend import Residual
from ..kernels.dropout import Dropout
from ..nn import GCN, Conv, MLPConv, PowerMeanConv
from ..nn.batch_norm import EPSILON, BatchNorm
from ..nn.functional import LinearWeight, apply_bias_and_relu, apply_linear
from ..nn.models.gcn import NetworkInput
from ..nn.speculation import RngState
from ..ops.residual_spmm import spmm_with_residual
from ..ops.sparse_matrix import SparseMatrix

# The number of feature columns that are propagated together, which bounds the size of the temporary tensors.
CHUNK_CHANNELS = 64

# The dropout masks of one pass. The mask of feature chunk `i` is `_INPUT_MASK + i`.
_NODE_MASK = 0
_HIDDEN_MASK = 1
_INPUT_MASK = 2

_CHUNKS_BY_MATRIX: WeakKeyDictionary[SparseMatrix, list[Tensor]] = WeakKeyDictionary()


def _split_features(x: Features) -> Sequence[Tensor]:
    """Return the dense column chunks of ``x``. Those of a sparse matrix are cached for as long as it exists."""
    if not isinstance(x, SparseMatrix):
        return to_dense(x).split(CHUNK_CHANNELS, dim=-1)
    if x not in _CHUNKS_BY_MATRIX:
        _CHUNKS_BY_MATRIX[x] = [chunk.contiguous() for chunk in x.to_dense().split(CHUNK_CHANNELS, dim=-1)]
    return _CHUNKS_BY_MATRIX[x]


class _AffineBatchNorm(BatchNorm):
    """A batch normalization that returns its affine map, which the caller fuses with the next linear layer."""

    def compute_affine(self, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the scale and the shift of each channel, both ``[..., 1, num_channels]``.

        They are for the running statistics, or for those of a constant ``batch``, which then update the former.
        """
        mean = self.running_mean
        variance = self.running_var
        if batch is not None:
            mean, variance = get_backend(batch).compute_moments(batch)
            self._update_running_statistics(mean, variance, batch.size(-2))
        scale = self.weight * (variance + EPSILON).rsqrt()
        shift = self.bias - scale * mean
        return scale.unsqueeze(-2), shift.unsqueeze(-2)


class _AffineDropoutLinearFunction(torch.autograd.Function):
    """``dropout(scale * x + shift) @ weight`` for a constant ``x``, which is the only large tensor that is saved."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, weight: Tensor, apply_dropout: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(x, scale, shift, weight)
        ctx.apply_dropout = apply_dropout
        return get_backend(x).matmul(apply_dropout(torch.addcmul(shift, x, scale)), weight, None, False)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, shift, weight = ctx.saved_tensors
        backend = get_backend(x)
        mask = ctx.apply_dropout(x.new_ones(x.shape[-2:]))
        mask_product = backend.matmul(mask.mT, grad_out, None, False)
        x_product = backend.matmul(mask.mul_(x).mT, grad_out, None, False)
        grad_scale = (weight * x_product).sum(-1).unsqueeze(-2)
        grad_shift = (weight * mask_product).sum(-1).unsqueeze(-2)
        return None, grad_scale, grad_shift, scale.mT * x_product + shift.mT * mask_product, None


class GRANDNetwork(GCN):
    """A two-layer MLP on randomly propagated features, for :func:`~semigcn.train` with a ``PassConsistency`` term.

    The arguments are the fields of :class:`~semigcn.baselines.GRAND`.
    """

    decays_all_parameters = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        hops: int,
        num_passes: int,
        node_dropout: float,
        dropout: float,
        hidden_dropout: float,
        batch_norm: bool,
    ) -> None:
        layers: list[Callable[..., Conv]] = [partial(PowerMeanConv, hops=hops, node_dropout=node_dropout), MLPConv]
        super().__init__(
            in_channels, hidden_channels, out_channels, dropout=[dropout, hidden_dropout], bias=True, layer=layers
        )
        self.hops = hops
        self.num_passes = num_passes
        self.node_dropout = node_dropout
        self.input_dropout = dropout
        self.hidden_dropout = hidden_dropout
        # The authors' code scales the features by `1 - node_dropout` in evaluation, and not at all in training.
        self.input_scale = (1 - node_dropout) / (hops + 1)
        self.input_norms = torch.nn.ModuleList()  # one for each chunk
        self.hidden_norm = None
        if batch_norm:
            for start in range(0, in_channels, CHUNK_CHANNELS):
                self.input_norms.append(_AffineBatchNorm(min(CHUNK_CHANNELS, in_channels - start)))
            self.hidden_norm = BatchNorm(hidden_channels)

    def reset_parameters(self) -> None:
        """Reset the layers and the batch normalizations."""
        super().reset_parameters()
        for module in self.modules():
            if isinstance(module, BatchNorm):
                module.reset_parameters()

    def convolve(self, x: NetworkInput, views: Sequence[GraphView], rng_state: RngState | None = None) -> Tensor:
        """Return the logits, which with an ``rng_state`` are the mean over the passes."""
        logits = super().convolve(x, views, rng_state)
        return logits if rng_state is None else logits.mean(1)

    def iter_activations(
        self, x: NetworkInput, views: Sequence[GraphView], rng_state: RngState | None = None
    ) -> Iterator[Tensor]:
        """Yield the logits. With an ``rng_state``, they are ``[num_runs, num_passes, num_nodes, num_classes]``.

        Without one, the hidden layer is yielded before them.
        """
        x = cast(Features, x)
        input_view, output_view = views
        if rng_state is None:
            hidden = self._compute_evaluation_hidden(x, input_view)
            yield hidden
            yield self._classify_hidden(hidden, output_view, dropout=None)
            return

        # Without batch statistics or dropout between them, the first layer commutes with the propagation.
        commutes = not (self.input_norms or self.input_dropout)
        transformed = apply_linear(self.layers[0].lin, x, input_view) if commutes else None
        logits_by_pass = []
        for pass_index in range(self.num_passes):
            create_dropout = partial(self._create_dropout, rng_state, pass_index)
            node_scale = torch.full((input_view.num_nodes, 1), self.input_scale, dtype=x.dtype, device=x.device)
            node_scale = input_view.apply_dropout(node_scale, create_dropout(self.node_dropout, _NODE_MASK))
            if transformed is not None:
                hidden = self._sum_powers(transformed * node_scale, input_view)
            else:
                hidden = self._propagate_and_transform(x, node_scale, input_view, create_dropout)
            hidden = apply_bias_and_relu(hidden, self.layers[0].bias, relu=True)
            hidden_dropout = create_dropout(self.hidden_dropout, _HIDDEN_MASK)
            logits_by_pass.append(self._classify_hidden(hidden, output_view, hidden_dropout))
        yield torch.stack(logits_by_pass, dim=1)

    def _create_dropout(self, rng_state: RngState, pass_index: int, p: float, mask_index: int) -> Dropout:
        """Return a dropout whose mask is independent of those of all other passes and mask indices."""
        seeds, steps = rng_state
        return Dropout(p, seeds, steps, layer=mask_index * self.num_passes + pass_index)

    def _sum_powers(self, x: Tensor, graph: GraphView) -> Tensor:
        """Return ``Σ_{k≤K} Â^k x`` by Horner's rule."""
        matrices = graph.get_hop_matrices(self.layers[0].get_normalization(), self.hops)
        out = x
        for hop in reversed(range(self.hops)):
            out = spmm_with_residual(matrices[hop], out, Residual(graph.select_dst(x, hop)))
        return out

    def _propagate_and_transform(
        self, x: Features, node_scale: Tensor, graph: GraphView, create_dropout: Callable[[float, int], Dropout]
    ) -> Tensor:
        """Propagate ``x * node_scale``, and apply batch normalization, dropout and the first weight, chunk by chunk."""
        weights = self.layers[0].lin.weight.mT.split(CHUNK_CHANNELS, dim=-2)
        out = None
        for chunk_index, (chunk, weight) in enumerate(zip(_split_features(x), weights, strict=True)):
            propagated = self._sum_powers(chunk * node_scale, graph)
            dropout = create_dropout(self.input_dropout, _INPUT_MASK + chunk_index)
            if self.input_norms:
                scale, shift = cast(_AffineBatchNorm, self.input_norms[chunk_index]).compute_affine(propagated)
                apply_dropout = partial(graph.apply_dropout, dropout=dropout)
                product = _AffineDropoutLinearFunction.apply(propagated, scale, shift, weight, apply_dropout)
            else:
                product = apply_linear(LinearWeight(weight.mT), propagated, graph, dropout)
            out = product if out is None else out + product
        return cast(Tensor, out)

    def _compute_evaluation_hidden(self, x: Features, graph: GraphView) -> Tensor:
        """Return the hidden layer without dropout. The input's normalization is folded into the weight and the bias."""
        weight = self.layers[0].lin.weight
        bias = self.layers[0].bias
        if self.input_norms:
            affine_maps = [cast(_AffineBatchNorm, norm).compute_affine() for norm in self.input_norms]
            scale, shift = (torch.cat(chunks, dim=-1) for chunks in zip(*affine_maps, strict=True))
            bias = bias + (weight * shift).sum(-1)
            weight = weight * scale
        transformed = apply_linear(LinearWeight(weight), x, graph) * self.input_scale
        return apply_bias_and_relu(self._sum_powers(transformed, graph), bias, relu=True)

    def _classify_hidden(self, hidden: Tensor, graph: GraphView, dropout: Dropout | None) -> Tensor:
        """Return the logits of the hidden layer. Batch statistics are used in training, which passes a ``dropout``."""
        if self.hidden_norm is not None:
            hidden = self.hidden_norm(hidden, use_batch_statistics=dropout is not None)
        return self.layers[1].convolve(hidden, graph, dropout)
