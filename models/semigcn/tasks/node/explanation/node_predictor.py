"""Run a fitted model for one node."""

from collections.abc import Mapping

import numpy as np
import torch

from ..candidates import predict_nodes_with_candidate
from ..inputs import GraphInputs
from ..model import FittedModel


class NodePrediction:
    """The prediction of ``model`` for the node with the index ``node`` in ``inputs``, and the parts of that prediction.

    Attributes:
        values: The ensemble's values for the node, such as its class probabilities.
    """

    def __init__(self, model: FittedModel, inputs: GraphInputs, node: int) -> None:
        self._model = model
        self._inputs = inputs
        # Residual propagation reads the outputs of the other nodes.
        nodes = torch.arange(inputs.num_nodes) if model.task.reads_labels else torch.tensor([node])
        self._row = node if model.task.reads_labels else 0
        self._outputs_by_model = {
            candidate.name: predict_nodes_with_candidate(candidate, inputs, model.task, nodes).numpy(force=True)
            for candidate in model.candidates
        }
        self.values = self._combine_outputs(self._outputs_by_model)

    def predict_without_member(self, name: str) -> np.ndarray:
        """Return the values if the member ``name`` predicted the prior for this node."""
        outputs = self._outputs_by_model[name].copy()
        outputs[self._row] = self._model.task.get_prior_output(torch.device("cpu")).numpy()
        return self._combine_outputs({**self._outputs_by_model, name: outputs})

    def predict_with_member(self, name: str) -> np.ndarray:
        """Return the uncalibrated values of the member ``name`` on its own."""
        ensemble = self._model.ensemble._replace(weights={name: 1.0}, bias=[0.0] * len(self._model.ensemble.bias))
        return self._model.task.combine_outputs(ensemble, {name: self._outputs_by_model[name][[self._row]]})[0]

    def _combine_outputs(self, outputs_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        task = self._model.task
        if task.reads_labels:
            return task.predict_values(self._model.ensemble, outputs_by_model, self._inputs)[self._row]
        return task.combine_outputs(self._model.ensemble, outputs_by_model)[0]
