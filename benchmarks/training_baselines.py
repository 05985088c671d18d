"""Plain PyTorch and PyG trainers of the Kipf & Welling GCN: the baselines of ``semigcn bench training``."""

import warnings
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from semigcn.errors import SemigcnWarning
from semigcn.kernels.cuda_graph import capture_graph, use_capture_stream

from .torch_csr import CsrWithTranspose, TorchAddmmSpmm, TorchSpmm

HIDDEN_CHANNELS = 16
DROPOUT = 0.5
LEARNING_RATE = 0.01
WEIGHT_DECAY = 5e-4
NUM_CAPTURE_WARMUP_EPOCHS = 3


class BaselineTrainer(ABC):
    """One training run of a two-layer GCN with Adam.

    Args:
        data: The graph, with ``y``, ``train_mask`` and ``val_mask``.
        first_layer_parameters: The parameters to which weight decay applies.
        second_layer_parameters: The parameters without weight decay.
        fused: The ``fused`` argument of ``torch.optim.Adam``.

    Attributes:
        capture_error: The reason why a trainer that should replay a CUDA graph runs eagerly, or None.
    """

    capture_error: str | None = None

    def __init__(
        self,
        data: Data,
        first_layer_parameters: list[Tensor],
        second_layer_parameters: list[Tensor],
        fused: bool | None,
    ) -> None:
        parameter_groups: list[dict[str, Any]] = [
            {"params": first_layer_parameters, "weight_decay": WEIGHT_DECAY},
            {"params": second_layer_parameters},
        ]
        capturable = bool(fused and data.y.is_cuda)
        self._optimizer = torch.optim.Adam(parameter_groups, lr=LEARNING_RATE, fused=fused, capturable=capturable)
        self._train_index = data.train_mask.nonzero().flatten()
        self._val_index = data.val_mask.nonzero().flatten()
        self._y_train = data.y[self._train_index]
        self._y_val = data.y[self._val_index]

    @abstractmethod
    def compute_logits(self, training: bool) -> Tensor:
        """Return the logits of all nodes, shape ``[num_nodes, num_classes]``, with dropout if ``training``."""

    def run_epoch(self) -> Tensor:
        """Take one optimizer step and return the validation loss, without waiting for a GPU."""
        self._optimizer.zero_grad()
        cross_entropy(self.compute_logits(training=True).index_select(0, self._train_index), self._y_train).backward()
        self._optimizer.step()
        with torch.no_grad():
            val_logits = self.compute_logits(training=False).index_select(0, self._val_index)
            return cross_entropy(val_logits, self._y_val)


class StockPyGTrainer(BaselineTrainer):
    """The model of PyG's GCN example with ``cached=True``, on dense features as PyG's loader returns them."""

    def __init__(self, data: Data, num_classes: int) -> None:
        self._x = data.x.to_dense()
        self._edge_index = data.edge_index
        self._conv1 = GCNConv(data.num_features, HIDDEN_CHANNELS, cached=True).to(data.y.device)
        self._conv2 = GCNConv(HIDDEN_CHANNELS, num_classes, cached=True).to(data.y.device)
        super().__init__(data, list(self._conv1.parameters()), list(self._conv2.parameters()), fused=None)

    def compute_logits(self, training: bool) -> Tensor:
        hidden = self._conv1(dropout(self._x, DROPOUT, training), self._edge_index).relu()
        return self._conv2(dropout(hidden, DROPOUT, training), self._edge_index)


def _apply_dropout(x: Tensor) -> Tensor:
    """Apply dropout by thresholding uniform samples, which torch draws faster than Bernoulli samples on the CPU."""
    return x * torch.rand_like(x).ge_(DROPOUT).mul_(1 / (1 - DROPOUT))


def _create_glorot_weight(like: Tensor, in_channels: int, out_channels: int) -> Tensor:
    """Create a trainable Glorot-initialized weight with the dtype and device of ``like``."""
    return torch.nn.init.xavier_uniform_(like.new_empty((in_channels, out_channels))).requires_grad_()


class TunedTorchTrainer(BaselineTrainer):
    """CSR features with dropout on their nonzeros, a CSR Â, both transposes built once, and fused Adam."""

    def __init__(self, data: Data, num_classes: int) -> None:
        x = data.x.coalesce()
        num_nodes = data.num_nodes
        edge_index, edge_weight = gcn_norm(data.edge_index, num_nodes=num_nodes)
        self._x = CsrWithTranspose(x.indices(), x.values(), x.shape)
        self._adjacency = CsrWithTranspose(edge_index.flip(0), edge_weight, (num_nodes, num_nodes))
        self._spmm = (TorchAddmmSpmm if x.is_cuda else TorchSpmm).apply
        self._weight1 = _create_glorot_weight(x.values(), data.num_features, HIDDEN_CHANNELS)
        self._weight2 = _create_glorot_weight(x.values(), HIDDEN_CHANNELS, num_classes)
        super().__init__(data, [self._weight1], [self._weight2], fused=True)

    def compute_logits(self, training: bool) -> Tensor:
        x = self._x.build_pair(_apply_dropout(self._x.values)) if training else self._x.pair
        hidden = self._spmm(self._spmm(self._weight1, x), self._adjacency.pair).relu_()
        if training:
            hidden = _apply_dropout(hidden)
        return self._spmm(hidden @ self._weight2, self._adjacency.pair)


class CudaGraphTrainer(TunedTorchTrainer):
    """:class:`TunedTorchTrainer` with the entire epoch captured in one CUDA graph, or eager if the capture fails."""

    def __init__(self, data: Data, num_classes: int) -> None:
        """Train for ``NUM_CAPTURE_WARMUP_EPOCHS``, and then capture one epoch."""
        super().__init__(data, num_classes)
        self._captured_epoch = None
        with use_capture_stream(data.y.device):
            for _ in range(NUM_CAPTURE_WARMUP_EPOCHS):  # allocates Adam's state and the libraries' workspaces
                super().run_epoch()
            try:
                with warnings.catch_warnings(action="error", category=SemigcnWarning):
                    self._captured_epoch = capture_graph(super().run_epoch)
            except SemigcnWarning as warning:
                self.capture_error = str(warning)

    def run_epoch(self) -> Tensor:
        if self._captured_epoch is None:
            return super().run_epoch()
        self._captured_epoch.graph.replay()
        return self._captured_epoch.output
