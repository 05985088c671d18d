"""Run a trained network on all nodes of a graph, with the stored labels as input if the network reads labels."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...nn import GCN
from ...nn.label_inputs import VisibleLabels
from ...training.label_masking import iter_label_folds
from ...zoo.spec import FeatureSet
from .inputs import GraphInputs


class NetworkOutputs(NamedTuple):
    """The last hidden layer of a network, or its logits if it has none, and its logits. Each has a row per node."""

    embeddings: Tensor
    logits: Tensor


def prepare_network_inference(
    model: GCN, inputs: GraphInputs, feature_set: FeatureSet, nodes: Tensor | None = None
) -> Callable[[], NetworkOutputs]:
    """Return a function that computes the outputs of all nodes, under ``model``'s weights at that time.

    A network with label inputs reads ``inputs.targets``. The outputs of a labeled node come from a further pass that
    hides its label, so they do not depend on it, not even through its neighbors. With ``nodes``, only the passes that
    those nodes need are run, and the other rows must not be used.
    """
    iter_activations = inputs.prepare_inference(model, feature_set)

    def compute_outputs(labels: VisibleLabels | None = None) -> NetworkOutputs:
        last_activations = deque(iter_activations(labels), maxlen=2)
        return NetworkOutputs(last_activations[0], last_activations[-1])

    def replace_rows(is_replaced: Tensor, new: Tensor, old: Tensor) -> Tensor:
        row_mask = is_replaced.unsqueeze(-1).to(old.device)
        return inputs.map_rows(torch.where, row_mask, new, old, num_columns=old.size(-1))

    def compute_outputs_with_labels() -> NetworkOutputs:
        y = inputs.targets
        is_labeled = ~y.reshape(len(y), -1)[:, 0].isnan() if y.is_floating_point() else y >= 0
        outputs = compute_outputs(VisibleLabels(y, is_labeled))
        # The order of the stored nodes, and with it the folds, does not depend on the order of this graph's nodes.
        stored_nodes = torch.tensor(inputs.stored_node_index, dtype=torch.int64, device=y.device)
        for is_predicted, is_visible in iter_label_folds(stored_nodes, is_labeled):
            if nodes is not None and not is_predicted[nodes.to(y.device)].any():
                continue
            fold_outputs = compute_outputs(VisibleLabels(y, is_visible))
            outputs = NetworkOutputs(
                embeddings=replace_rows(is_predicted, fold_outputs.embeddings, outputs.embeddings),
                logits=replace_rows(is_predicted, fold_outputs.logits, outputs.logits),
            )
        return outputs

    return compute_outputs_with_labels if model.label_inputs else compute_outputs
