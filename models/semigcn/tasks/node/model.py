"""A fitted model: the preprocessing, the trained candidates and their ensemble."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...io.options import ReadOptions
from ...utils.progress import ProgressCallback
from ...zoo.spec import Algorithm
from .candidates import Candidate, predict_with_candidate
from .ensemble import StackingEnsemble
from .inputs import GraphInputs
from .options import FitOptions
from .predictions import NodePredictions
from .preprocessor_state import PreprocessorState
from .results import Metrics
from .task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    """The contents of a model file.

    Args:
        task: The target encoding, and what maps the ensemble to predictions.
        preprocessor: The fitted preprocessing.
        candidates: The trained models that have a weight in ``ensemble``.
        ensemble: Combines and calibrates their predictions.
        options: The parameters of the estimator.
        read_options: The defaults for reading the graphs to predict on.
        metrics: The cross-validated estimate.
    """

    task: Task
    preprocessor: PreprocessorState
    candidates: list[Candidate]
    ensemble: StackingEnsemble
    options: FitOptions
    read_options: ReadOptions
    metrics: Metrics

    @property
    def requires_full_batch(self) -> bool:
        return any(candidate.spec.requires_full_batch for candidate in self.candidates)

    def predict(self, inputs: GraphInputs, progress: ProgressCallback) -> NodePredictions:
        """Compute all nodes' values and embeddings.

        A node's embedding is the concatenation of the candidates' L2-normalized embeddings.
        """
        outputs_by_model = {}
        candidate_embeddings = []
        for index, candidate in enumerate(self.candidates):
            progress(f"Scoring: {candidate.spec.title}", index, len(self.candidates))
            outputs, embedding = predict_with_candidate(candidate, inputs, self.task)
            outputs_by_model[candidate.name] = outputs.numpy(force=True)
            is_constant = candidate.spec.algorithm is Algorithm.CLASS_PRIOR
            if not is_constant or len(self.candidates) == 1:
                candidate_embeddings.append(embedding)

        embedding_dim = sum(embedding.size(1) for embedding in candidate_embeddings)
        embeddings = inputs.map_rows(_concatenate_normalized, *candidate_embeddings, num_columns=embedding_dim)
        values = self.task.predict_values(self.ensemble, outputs_by_model, inputs)
        return self.task.create_predictions(inputs.graph, values, embeddings.numpy(force=True))


def _concatenate_normalized(*embeddings: Tensor) -> Tensor:
    return torch.cat([normalize(embedding) for embedding in embeddings], dim=1)
