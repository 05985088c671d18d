"""Planetoid: joint training of a classifier and skip-gram node embeddings."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import cross_entropy, normalize

from ..data import normalise_rows
from ..errors import InputError
from ..graph.features import to_features
from ..ops.sparse_matrix import SparseMatrix
from ..ops.spmm import spmm
from ..utils.seeding import fork_rng
from .base import FitContext, Method
from .random_walk import RandomWalkSampler
from .skip_gram import compute_skip_gram_loss

EMBEDDING_DIM = 50
BATCH_SIZE = 200  # node sequences in a skip-gram step, and the most labeled nodes in a classifier step
SEQUENCE_LENGTH = 10
WINDOW = 2  # the maximum distance between a node and its context, which is the paper's window of 3 nodes
CLASSIFIER_LEARNING_RATE = 0.05
VALIDATION_INTERVAL_STEPS = 5


class _PlanetoidModel(torch.nn.Module):
    """Node embeddings, their skip-gram context vectors, and a linear classifier of features and embeddings.

    The ``x`` of :meth:`embed` and :meth:`forward` holds the feature rows of ``nodes`` only.
    """

    def __init__(self, variant: str, num_nodes: int, num_features: int, num_classes: int) -> None:
        super().__init__()
        self.variant = variant
        self.embedding = Parameter(0.01 * torch.randn(num_features if variant == "I" else num_nodes, EMBEDDING_DIM))
        self.context_vectors = Parameter(torch.zeros(num_nodes, EMBEDDING_DIM))
        self.feature_weight = Parameter(torch.zeros(num_features, num_classes))
        self.embedding_classifier = torch.nn.Linear(EMBEDDING_DIM, num_classes)

    def embed(self, nodes: Tensor, x: SparseMatrix) -> Tensor:
        """Return the embeddings of ``nodes``: a projection of ``x`` in variant I, and a table lookup otherwise."""
        return spmm(x, self.embedding) if self.variant == "I" else self.embedding.index_select(0, nodes)

    def forward(self, nodes: Tensor, x: SparseMatrix) -> Tensor:
        """Return the logits of ``nodes``."""
        logits = self.embedding_classifier(normalize(self.embed(nodes, x)))
        return logits if self.variant == "G" else logits + spmm(x, self.feature_weight)

    def compute_context_loss(self, sequences: Tensor, x: SparseMatrix, negative_mask: Tensor) -> Tensor:
        """Return the skip-gram loss of node sequences. Each takes its negative samples from the previous sequence.

        Args:
            sequences: Node indices, ``[num_sequences, length]``.
            x: The features of all nodes.
            negative_mask: Whether the previous sequence is a valid source of negative samples, ``[num_sequences]``.
        """
        nodes = sequences.flatten()
        if self.variant == "I":  # the other variants do not read `x` here
            x = x.select_rows(nodes)
        embeddings = self.embed(nodes, x).view(*sequences.shape, -1)
        contexts = self.context_vectors.index_select(0, nodes).view(*sequences.shape, -1)
        return compute_skip_gram_loss(embeddings, contexts, contexts.roll(1, 0), WINDOW, negative_mask)


def _sample_same_class_sequences(
    train_nodes: np.ndarray, train_labels: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a batch of sequences of training nodes, each within one class.

    Returns:
        The sequences, ``[BATCH_SIZE, SEQUENCE_LENGTH]``, and whether each differs in class from the previous one.
    """
    sequence_classes = generator.choice(train_labels, BATCH_SIZE)
    class_sizes = np.bincount(train_labels)
    class_offsets = class_sizes.cumsum() - class_sizes
    indices_in_class = generator.integers(class_sizes[sequence_classes, None], size=(BATCH_SIZE, SEQUENCE_LENGTH))
    nodes_sorted_by_class = train_nodes[train_labels.argsort()]
    sequences = nodes_sorted_by_class[class_offsets[sequence_classes, None] + indices_in_class]
    return sequences, sequence_classes != np.roll(sequence_classes, 1)


@dataclass
class Planetoid(Method):
    """A classifier trained jointly with skip-gram embeddings of random walks and of nodes that share a label.

    From "Revisiting Semi-Supervised Learning with Graph Embeddings" (Yang et al., 2016). With a ``val_mask``, the
    predictions come from the step with the highest validation accuracy.

    Args:
        variant: ``"T"`` (transductive) learns an embedding table, ``"I"`` (inductive) computes the embeddings from the
            features, and ``"G"`` is ``"T"`` without features.
        label_steps: The number of skip-gram pretraining steps on nodes that share a label.
        walk_steps: The number of skip-gram pretraining steps on random walks, which follow those.
        steps: The number of joint steps, each with a skip-gram update on random walks and a classifier update.
        learning_rate: The learning rate of Adam on the skip-gram loss.
        weight_decay: The coefficient of the L2 penalty on the classifier.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.

    >>> from torch_geometric.datasets import KarateClub
    >>> Planetoid(walk_steps=20, steps=20).fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    variant: str = "T"
    label_steps: int = 20
    walk_steps: int = 400
    steps: int = 100
    learning_rate: float = 0.005
    weight_decay: float = 1e-3
    scaling: str = "l2"
    positive_fields = ("steps", "learning_rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.variant not in ("T", "I", "G"):
            raise InputError(f"Planetoid has no variant '{self.variant}'; choose from T, I, G")

    @property
    def needs_features(self) -> bool:  # type: ignore[override]
        return self.variant != "G"

    def _fit_runs(self, context: FitContext) -> Tensor:
        data = context.data
        sampler = RandomWalkSampler(data)
        features = normalise_rows(data, self.scaling).x if self.needs_features else data.y.new_zeros(data.num_nodes, 0)
        x = to_features(features.float().to_sparse_coo())
        assert isinstance(x, SparseMatrix)
        return context.map_seeds(lambda seed: _PlanetoidTrainer(self, context, x, sampler, seed).train())


class _PlanetoidTrainer:
    """The model, the two optimizers and the random generator of one :class:`Planetoid` run."""

    def __init__(
        self, method: Planetoid, context: FitContext, x: SparseMatrix, sampler: RandomWalkSampler, seed: int
    ) -> None:
        self._method = method
        self._data = context.data
        self._prediction_nodes = context.nodes
        self._train_nodes = context.data.train_mask.nonzero().flatten()
        self._x = x
        self._sampler = sampler
        self._generator = np.random.default_rng(seed)

        num_nodes, num_features = x.shape
        with fork_rng(seed), torch.device("cpu"):
            model = _PlanetoidModel(method.variant, num_nodes, num_features, context.num_classes)
        self._model = model.to(context.nodes.device)
        self._context_optimizer = torch.optim.Adam(
            [model.embedding, model.context_vectors], method.learning_rate, fused=True
        )
        classifier_parameters = [model.feature_weight, *model.embedding_classifier.parameters()]
        parameter_groups = [
            {"params": classifier_parameters, "weight_decay": method.weight_decay},
            {"params": [model.embedding], "lr": method.learning_rate / 10},
        ]
        self._classifier_optimizer = torch.optim.Adam(parameter_groups, CLASSIFIER_LEARNING_RATE, fused=True)

    def train(self) -> Tensor:
        """Pretrain the embeddings, train jointly, and return the class probabilities of the nodes to classify."""
        train_nodes = self._train_nodes.numpy(force=True)
        train_labels = self._data.y[self._train_nodes].numpy(force=True)
        for _ in range(self._method.label_steps):
            sequences, negative_mask = _sample_same_class_sequences(train_nodes, train_labels, self._generator)
            self._update_embeddings(sequences, negative_mask)
        for _ in range(self._method.walk_steps):
            self._update_embeddings_on_walks()
        return self._train_jointly().softmax(1)

    def _train_jointly(self) -> Tensor:
        """Alternate skip-gram and classifier steps, and return the logits of the most accurate evaluated step."""
        data = self._data
        num_steps = self._method.steps
        has_validation = "val_mask" in data
        # Without validation nodes only the last step is evaluated, so its accuracy does not matter.
        evaluation_nodes = data.val_mask.nonzero().flatten() if has_validation else self._train_nodes
        evaluation_x = self._x.select_rows(evaluation_nodes)
        prediction_x = self._x.select_rows(self._prediction_nodes)
        max_num_correct = -1
        for step in range(1, num_steps + 1):
            self._update_embeddings_on_walks()
            self._update_classifier()
            if step == num_steps or (has_validation and step % VALIDATION_INTERVAL_STEPS == 0):
                with torch.no_grad():
                    predicted_labels = self._model(evaluation_nodes, evaluation_x).argmax(1)
                    num_correct = int((predicted_labels == data.y[evaluation_nodes]).sum())
                    if num_correct >= max_num_correct:
                        max_num_correct = num_correct
                        best_logits = self._model(self._prediction_nodes, prediction_x)
        return best_logits

    def _update_embeddings_on_walks(self) -> None:
        start_nodes = self._generator.integers(self._x.shape[0], size=BATCH_SIZE)
        walks = self._sampler.sample_walks(start_nodes, SEQUENCE_LENGTH, self._generator)
        self._update_embeddings(walks, negative_mask=np.ones(BATCH_SIZE, bool))

    def _update_embeddings(self, sequences: np.ndarray, negative_mask: np.ndarray) -> None:
        """Take one optimizer step on the skip-gram loss of a batch of node sequences."""
        device = self._train_nodes.device
        loss = self._model.compute_context_loss(
            torch.as_tensor(sequences, device=device), self._x, torch.as_tensor(negative_mask, device=device)
        )
        self._step_optimizer(self._context_optimizer, loss)

    def _update_classifier(self) -> None:
        """Take one optimizer step on the cross-entropy of a random batch of training nodes."""
        num_train_nodes = len(self._train_nodes)
        batch_indices = self._generator.choice(num_train_nodes, min(BATCH_SIZE, num_train_nodes), replace=False)
        nodes = self._train_nodes[batch_indices]
        logits = self._model(nodes, self._x.select_rows(nodes))
        self._step_optimizer(self._classifier_optimizer, cross_entropy(logits, self._data.y[nodes]))

    def _step_optimizer(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        """Backpropagate ``loss``, step ``optimizer``, and clear all of the model's gradients."""
        loss.backward()
        optimizer.step()
        self._model.zero_grad()
