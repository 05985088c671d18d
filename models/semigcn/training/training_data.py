"""Validate a graph for training, and prune it to the receptive field of each set of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..errors import InputError
from ..graph.blocks import build_receptive_field
from ..graph.features import Features
from ..graph.fused_graph import FusedGraph
from ..graph.mapped_graph import MappedGraph
from ..graph.views import FullGraphView, GraphView
from ..nn import GCN
from ..nn.label_inputs import LabeledFeatures, VisibleLabels
from ..nn.models.gcn import NetworkInput
from ..nn.run_buffers import get_run_buffers
from ..ops.checks import check_index_range
from ..ops.cross_entropy import CrossEntropy
from ..utils.distributed import SINGLE_PROCESS
from .config import Settings
from .inference import LayerwiseInference
from .losses import Criterion, build_criterion, select_loss
from .regularizers import Consistency, PassConsistency, RegularizerGradient
from .sampling import get_layer_normalizations, select_feature_rows

# Dense features with a smaller fraction of nonzeros are converted to a sparse matrix, which is faster.
MAX_SPARSE_DENSITY = 0.25


@dataclass(frozen=True)
class ForwardInputs:
    """The inputs of a forward pass that computes the logits of a set of nodes.

    Args:
        x: The features of the first layer's input nodes.
        views: The graph, or the block of it, that each layer aggregates over.
        output_index: The row of each of the nodes in the model's output, or ``None`` if they are all its rows in order.
    """

    x: NetworkInput
    views: Sequence[GraphView]
    output_index: Tensor | None

    def compute_logits(self, model: GCN) -> Tensor:
        """Return the logits of the nodes, without dropout."""
        return self.select_outputs(model.convolve(self.x, self.views))

    def select_outputs(self, model_output: Tensor) -> Tensor:
        """Return the rows of ``model_output`` that belong to the nodes."""
        return model_output if self.output_index is None else model_output.index_select(-2, self.output_index)


class LabeledNodes(NamedTuple):
    """The union of the training nodes, or of the validation nodes, over all splits.

    Args:
        inputs: Computes their logits.
        criterion: Their loss.
        sample_weight: Each node's weight in each split, ``[num_splits, num_labeled_nodes]``, where each row sums to 1.
            ``None`` weights all nodes equally.
    """

    inputs: ForwardInputs | LayerwiseInference
    criterion: Criterion
    sample_weight: Tensor | None

    def get_split_weight(self, split_index: int) -> Tensor:
        """Return one split's row of ``sample_weight``, which must not be ``None``."""
        assert self.sample_weight is not None
        return self.sample_weight[split_index]


class TrainingData:
    """The validated and preprocessed data that all runs of one call to ``train`` share.

    Args:
        model: The model. It is moved to the device of ``data``, and its lazy layers are initialized.
        data: The graph, as for :func:`~semigcn.train`. For an out-of-core graph, ``edge_index`` is a
            :class:`MappedGraph`, and the device is that of ``y``.
        settings: The training hyperparameters.
        predict: A boolean mask or an index tensor of the nodes to predict, or ``None`` for all nodes.
        prune: Whether to restrict each forward pass to its receptive field, if the model allows it.

    Attributes:
        train: The training nodes.
        train_masks: Those of each split, ``[num_splits, num_nodes]``.
        validation: The validation nodes, if there are any.
        prediction_nodes: The indices of the nodes to predict, or ``None`` for all nodes.
        prediction_inputs: Computes their logits.
        regularizer_gradient: Computes the gradient of ``settings.unlabelled``, if it is set.

    Raises:
        InputError: If ``data`` is invalid, or ``model`` does not support ``settings.sampling``.
    """

    def __init__(self, model: GCN, data: Data, settings: Settings, predict: Tensor | None, *, prune: bool) -> None:
        for name in ("x", "edge_index", "y", "train_mask"):
            if name not in data:
                raise InputError(f"data has no '{name}'; training needs x, edge_index, y and train_mask")
        self._model = model
        self._y = data.y
        self._is_balanced = settings.balanced
        self._is_sampled = bool(settings.sampling)
        self._is_pruned = prune and _supports_pruning(model)
        self.num_nodes = len(data.x)
        self.dtype = next(model.parameters()).dtype
        self.distributed_context = settings.sampling.distributed_context if settings.sampling else SINGLE_PROCESS

        is_mapped = isinstance(data.edge_index, MappedGraph)
        self.device = data.y.device if is_mapped else data.x.device
        model.to(self.device)
        self._x: Any  # Features, or CsrRows with a MappedGraph
        self._views: list[Any]  # a FullGraphView per layer, or one MappedGraph
        if is_mapped:
            self._x = data.x
            self._views = [data.edge_index]
        else:
            self._x, self._views = self._prepare_inputs(data)
        self._check_loss(settings)
        if self._is_sampled:
            get_layer_normalizations(model, self._views[0])  # raises if the model does not support sampling

        train_masks, val_masks = self._read_splits(data)
        self.train_masks = train_masks
        self.num_splits = len(train_masks)
        self.regularizer_gradient: RegularizerGradient | None = None
        if settings.unlabelled:
            self.regularizer_gradient = settings.unlabelled.build_gradient_function(self._views[0].get_edges())
        self.train = self._build_labeled_nodes(
            "train_mask", train_masks, needs_all_nodes=self.regularizer_gradient is not None
        )
        self.validation = self._build_labeled_nodes("val_mask", val_masks) if val_masks.any() else None
        self.prediction_nodes = None if predict is None else self._read_prediction_nodes(predict)
        self.prediction_inputs = self._build_inputs(self.prediction_nodes)

    def attach_labels[Inputs: ForwardInputs | LayerwiseInference](
        self, inputs: Inputs, is_visible: Tensor, nodes: Tensor | None = None
    ) -> Inputs:
        """Add labels to the features in ``inputs``, for a model with label inputs.

        Args:
            inputs: The inputs of a forward pass.
            is_visible: For each row of their features, whether its label is an input. It may have a run dimension.
            nodes: The node of each row, or ``None`` if the rows are all nodes.
        """
        y = self._y.detach() if nodes is None else self._y.detach()[nodes]
        return replace(inputs, x=LabeledFeatures(inputs.x, VisibleLabels(y, is_visible)))

    def _check_loss(self, settings: Settings) -> None:
        """Raise ``InputError`` unless ``y`` selects a loss that ``settings`` can be combined with."""
        if select_loss(self._y, self.num_nodes, self._model.out_channels) is CrossEntropy:
            return
        targets = f"class indices in y, got {self._y.dtype} {list(self._y.shape)}"
        if settings.balanced:
            raise InputError(f"balanced=True needs {targets}; set balanced=False")
        if isinstance(settings.unlabelled, Consistency | PassConsistency):
            raise InputError(f"unlabelled={settings.unlabelled} needs {targets}; set unlabelled=None")

    def _prepare_inputs(self, data: Data) -> tuple[Features, list[FullGraphView]]:
        """Return the features in the model's dtype and their fastest layout, and each layer's view of the graph."""
        model = self._model
        x = data.x.detach().to(self.dtype)
        if x.dim() != 2:
            raise InputError(f"x must have shape [num_nodes, in_channels], got {list(x.shape)}")
        if self.dtype not in (torch.float32, torch.float64):
            raise InputError(f"training needs a float32 or float64 model, got {self.dtype}")
        if x.layout is torch.strided and model.supports_fused_kernel:
            if x.count_nonzero() < MAX_SPARSE_DENSITY * x.numel():
                x = x.to_sparse()
        edge_values = data.get("edge_type" if model.uses_edge_types else "edge_weight")
        return model.prepare_inputs(x, data.edge_index, None if edge_values is None else edge_values.detach())

    def _read_splits(self, data: Data) -> tuple[Tensor, Tensor]:
        """Return the training and validation masks, with one row per split. The latter may have one row or none."""
        train_masks = self._read_masks("train_mask", data.train_mask)
        val_masks = self._read_masks("val_mask", data.val_mask) if "val_mask" in data else train_masks[:0]
        num_splits = len(train_masks)
        if num_splits == 0 or not train_masks.any(1).all():
            raise InputError("train_mask selects no node; select at least one labeled node in each split")
        if val_masks.any() and not (len(val_masks) in (1, num_splits) and val_masks.any(1).all()):
            raise InputError(
                f"train_mask has {num_splits} splits; val_mask must have one nonempty column per split, or one for all"
            )
        return train_masks, val_masks

    def _read_masks(self, name: str, mask: Tensor) -> Tensor:
        """Validate a ``[num_nodes]`` or ``[num_nodes, num_splits]`` mask. Return it as ``[num_splits, num_nodes]``."""
        if mask.dtype is not torch.bool or mask.dim() not in (1, 2) or len(mask) != self.num_nodes:
            raise InputError(
                f"{name} must be a boolean mask of the {self.num_nodes} nodes, got {mask.dtype} {list(mask.shape)}"
            )
        mask = mask.to(self.device)
        return mask.T if mask.dim() == 2 else mask[None]

    def _read_prediction_nodes(self, predict: Tensor) -> Tensor:
        """Validate ``predict``, a mask or an index tensor, and return it as an index tensor."""
        if predict.dtype not in (torch.int32, torch.int64) or predict.dim() != 1:
            return self._read_masks("predict", predict).any(0).nonzero().flatten()
        check_index_range("predict", predict, self.num_nodes)
        return predict.to(self.device)

    def _build_labeled_nodes(self, mask_name: str, masks: Tensor, *, needs_all_nodes: bool = False) -> LabeledNodes:
        """Build the forward inputs, the loss and the sample weights of the nodes in ``masks``.

        Args:
            mask_name: The name of the mask in error messages.
            masks: One row per split, or one row for all splits.
            needs_all_nodes: Whether the forward pass must cover the full graph, as a regularizer requires.
        """
        nodes = masks.any(0).nonzero().flatten()
        inputs = ForwardInputs(self._x, self._views, nodes) if needs_all_nodes else self._build_inputs(nodes)
        criterion = build_criterion(self._y, nodes, mask_name, self._model.out_channels, self.dtype)
        if len(masks) == 1 and not self._is_balanced:
            return LabeledNodes(inputs, criterion, sample_weight=None)

        sample_weight = masks[:, nodes].to(self.dtype)
        if self._is_balanced:
            labels = self._y[nodes].long()
            class_sizes = sample_weight.new_zeros(len(masks), self._model.out_channels)
            class_sizes = class_sizes.index_add(1, labels, sample_weight)
            sample_weight = sample_weight / class_sizes[:, labels].clamp(min=1)
        sample_weight = sample_weight / sample_weight.sum(1, keepdim=True)
        return LabeledNodes(inputs, criterion, sample_weight.expand(self.num_splits, -1))

    def _build_inputs(self, nodes: Tensor | None) -> ForwardInputs | LayerwiseInference:
        """Return the inputs for the logits of ``nodes``, or of all nodes: layer-wise, full-graph or pruned."""
        graph = self._views[0]
        if self._is_sampled:
            return LayerwiseInference(self._x, graph, nodes, self.device)
        if nodes is None or not (self._is_pruned and isinstance(graph, FusedGraph)):
            return ForwardInputs(self._x, self._views, nodes)

        unique_nodes, output_index = nodes.unique(return_inverse=True)
        blocks = build_receptive_field(graph, unique_nodes, [layer.hops for layer in self._model.layers])
        x = select_feature_rows(self._x, blocks[0].nodes)
        is_sorted_and_unique = torch.equal(unique_nodes, nodes.to(unique_nodes))
        return ForwardInputs(x, blocks, None if is_sorted_and_unique else output_index)


def _supports_pruning(model: GCN) -> bool:
    """Return whether ``model`` can be computed on the blocks of a receptive field instead of the full graph."""
    if get_run_buffers(model) or model.label_inputs:  # batch statistics and label masks cover all nodes
        return False
    return (
        model.supports_fused_kernel and not model.uses_edge_types and len({layer.flow for layer in model.layers}) == 1
    )
