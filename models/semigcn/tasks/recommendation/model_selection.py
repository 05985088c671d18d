"""The candidate models of the recommender, and the selection of their hyperparameters on validation data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Protocol

import torch
from scipy import sparse

from ...errors import format_argument
from .bpr import BPRConfig, iter_training_epochs
from .item_weights import EASE_BYTES_PER_ITEM_PAIR, compute_ease_weights, compute_knn_weights, prune_rows
from .metrics import RankingMetrics, compute_ranking_metrics
from .ranking import ItemItemWeights, RankingModel, UserItemEmbeddings, build_popularity_baseline
from .results import CandidateMetrics
from .splitting import EvaluationSplit

VALIDATION_INTERVAL_EPOCHS = 5
# Training stops once the validation recall has not improved for this many epochs.
MAX_EPOCHS_WITHOUT_IMPROVEMENT = 30

# The search for the regularization of an item-item model multiplies or divides it by this factor, at most so often.
REGULARIZATION_FACTOR = 3
MAX_REGULARIZATION_STEPS = 4
# A smaller number of neighbors is selected if it keeps this fraction of the best validation recall.
MIN_PRUNED_RECALL_FRACTION = 0.995
# Peak bytes per nonzero of the item-item weights, of which the search holds several copies.
BYTES_PER_ITEM_WEIGHT = 32
# EASE takes num_items³ operations. At this many per interaction, it takes about as long as the other candidates.
MAX_EASE_OPERATIONS_PER_INTERACTION = 10**7


class ValidationResult(NamedTuple):
    """The best validation recall of a model, and the number of epochs and hyperparameters that reached it."""

    recall: float
    num_epochs: int = 0
    hyperparameters: Mapping[str, float] = {}


class Candidate(Protocol):
    """A model that the recommender can select."""

    @property
    def name(self) -> str:
        """The identifier in ``metrics.json``."""

    @property
    def title(self) -> str:
        """The name in tables and progress bars."""

    def select_hyperparameters(self, split: EvaluationSplit, k: int) -> ValidationResult:
        """Find the settings that maximize Recall@``k`` on the held-out interactions of ``split``."""

    def train_model(self, interactions: sparse.csr_array, selected: ValidationResult) -> RankingModel:
        """Train from scratch on ``interactions``, shape ``[num_users, num_items]``."""


class PopularityCandidate:
    """The baseline that recommends the most popular items. It has no epochs."""

    name = "popularity"
    title = "Popularity"

    def select_hyperparameters(self, split: EvaluationSplit, k: int) -> ValidationResult:
        """Return the validation recall, with zero epochs."""
        metrics = _evaluate_on_split(build_popularity_baseline(split.train), split, k)
        return ValidationResult(metrics.recall, num_epochs=0)

    def train_model(self, interactions: sparse.csr_array, selected: ValidationResult) -> RankingModel:
        """Return embeddings that score each item by its popularity."""
        return build_popularity_baseline(interactions)


@dataclass(frozen=True)
class BPRCandidate:
    """LightGCN or, with no layers, matrix factorization."""

    name: str
    title: str
    config: BPRConfig
    max_epochs: int
    seed: int
    device: torch.device

    def select_hyperparameters(self, split: EvaluationSplit, k: int) -> ValidationResult:
        """Train with early stopping on the validation Recall@``k``, and return its best value and epoch."""
        best = ValidationResult(recall=-1.0, num_epochs=0)
        for epoch, embeddings in enumerate(islice(self._iter_epochs(split.train), self.max_epochs), start=1):
            if epoch % VALIDATION_INTERVAL_EPOCHS != 0 and epoch != self.max_epochs:
                continue
            recall = _evaluate_on_split(embeddings, split, k).recall
            if recall > best.recall:
                best = ValidationResult(recall, epoch)
            elif epoch - best.num_epochs >= MAX_EPOCHS_WITHOUT_IMPROVEMENT:
                break
        return best

    def train_model(self, interactions: sparse.csr_array, selected: ValidationResult) -> RankingModel:
        """Train a new model for ``selected.num_epochs`` epochs, and return its embeddings."""
        return next(islice(self._iter_epochs(interactions), selected.num_epochs - 1, None))

    def _iter_epochs(self, interactions: sparse.csr_array) -> Iterator[UserItemEmbeddings]:
        return iter_training_epochs(interactions, self.config, self.seed, self.device)


@dataclass(frozen=True, kw_only=True)
class ItemItemCandidate:
    """EASE or item-kNN. They have no epochs, and run on the CPU.

    Args:
        name: The identifier in ``metrics.json``.
        title: The name in tables and progress bars.
        compute_weights: Takes the interactions, the regularization and the number of neighbors per item.
        regularization_name: The key of the regularization in ``hyperparameters``.
        initial_regularization: The value at which its search starts.
        neighbor_counts: The numbers of neighbors per item to select from, in ascending order.
    """

    name: str
    title: str
    compute_weights: Callable[[sparse.csr_array, float, int], sparse.csr_array]
    regularization_name: str
    initial_regularization: float
    neighbor_counts: Sequence[int]

    def select_hyperparameters(self, split: EvaluationSplit, k: int) -> ValidationResult:
        """Select the regularization, and then the fewest neighbors that keep the validation Recall@``k``."""
        regularization, weights, unpruned_recall = self._search_regularization(split, k)
        recalls = {
            count: _evaluate_on_split(ItemItemWeights(prune_rows(weights, count)), split, k).recall
            for count in self.neighbor_counts[:-1]
        }
        recalls[self.neighbor_counts[-1]] = unpruned_recall
        min_recall = MIN_PRUNED_RECALL_FRACTION * max(recalls.values())
        num_neighbors = min(count for count, recall in recalls.items() if recall >= min_recall)
        hyperparameters = {self.regularization_name: regularization, "neighbors": num_neighbors}
        return ValidationResult(recalls[num_neighbors], hyperparameters=hyperparameters)

    def train_model(self, interactions: sparse.csr_array, selected: ValidationResult) -> RankingModel:
        """Compute the weights with the ``selected`` hyperparameters."""
        regularization = selected.hyperparameters[self.regularization_name]
        num_neighbors = int(selected.hyperparameters["neighbors"])
        return ItemItemWeights(self.compute_weights(interactions, regularization, num_neighbors))

    def _search_regularization(self, split: EvaluationSplit, k: int) -> tuple[float, sparse.csr_array, float]:
        """Hill-climb on a geometric grid. Return the best regularization, its weights and its validation recall."""

        def evaluate_regularization(regularization: float) -> tuple[float, sparse.csr_array, float]:
            weights = self.compute_weights(split.train, regularization, self.neighbor_counts[-1])
            return regularization, weights, _evaluate_on_split(ItemItemWeights(weights), split, k).recall

        best_value, best_weights, best_recall = evaluate_regularization(self.initial_regularization)
        for direction in (1, -1):
            for step in range(1, MAX_REGULARIZATION_STEPS + 1):
                factor = REGULARIZATION_FACTOR ** (direction * step)
                value, weights, recall = evaluate_regularization(round(self.initial_regularization * factor, 3))
                if recall <= best_recall:
                    break
                best_value, best_weights, best_recall = value, weights, recall
            if best_value != self.initial_regularization:
                break
        return best_value, best_weights, best_recall


class EvaluatedCandidate(NamedTuple):
    """A candidate, its selected settings, its model from the test split's training interactions, and its metrics."""

    candidate: Candidate
    selected: ValidationResult
    model: RankingModel
    metrics: CandidateMetrics


def build_candidates(config: BPRConfig, *, max_epochs: int, seed: int, device: torch.device) -> list[Candidate]:
    """Return popularity, matrix factorization and LightGCN, in that order, so that a tie selects the simpler one."""
    return [
        PopularityCandidate(),
        BPRCandidate("mf", "Matrix factorization", replace(config, layers=0), max_epochs, seed, device),
        BPRCandidate("lightgcn", "LightGCN", config, max_epochs, seed, device),
    ]


def get_ease_skip_reason(interactions: sparse.csr_array, max_bytes: int) -> str | None:
    """Return why EASE is too expensive for ``interactions``, or ``None`` if it is not."""
    num_items = interactions.shape[1]
    if num_items**3 > MAX_EASE_OPERATIONS_PER_INTERACTION * interactions.nnz:
        return f"EASE is skipped: its time is cubic in the number of items, and there are {num_items:,}."
    num_bytes = EASE_BYTES_PER_ITEM_PAIR * num_items**2
    if num_bytes > max_bytes:
        return f"EASE is skipped: it would take {num_bytes / 1e9:.3g} GB, more than {format_argument('max_memory')}."
    return None


def build_item_item_candidates(interactions: sparse.csr_array, max_bytes: int) -> list[Candidate]:
    """Return item-kNN and, unless it is too expensive, EASE, with neighbor counts whose weights fit in memory."""
    max_neighbors = max_bytes // (BYTES_PER_ITEM_WEIGHT * interactions.shape[1])

    def limit_neighbor_counts(*counts: int) -> list[int]:
        return [count for count in counts if count <= max_neighbors] or [counts[0]]

    knn = ItemItemCandidate(
        name="item-knn",
        title="Item-kNN",
        compute_weights=compute_knn_weights,
        regularization_name="shrinkage",
        initial_regularization=9,
        neighbor_counts=limit_neighbor_counts(25, 100, 400),
    )
    ease = ItemItemCandidate(
        name="ease",
        title="EASE",
        compute_weights=compute_ease_weights,
        regularization_name="penalty",
        initial_regularization=162,
        neighbor_counts=limit_neighbor_counts(100, 400, 1600),
    )
    return [knn] if get_ease_skip_reason(interactions, max_bytes) else [knn, ease]


def evaluate_candidate(
    candidate: Candidate, validation_split: EvaluationSplit, test_split: EvaluationSplit, k: int
) -> EvaluatedCandidate:
    """Select the hyperparameters on the validation split, then retrain and evaluate on the test split."""
    validation = candidate.select_hyperparameters(validation_split, k)
    model = candidate.train_model(test_split.train, validation)
    test_metrics = _evaluate_on_split(model, test_split, k)
    metrics = CandidateMetrics(
        model=candidate.name,
        title=candidate.title,
        recall=test_metrics.recall,
        ndcg=test_metrics.ndcg,
        validation_recall=validation.recall,
        epochs=validation.num_epochs,
        hyperparameters=dict(validation.hyperparameters),
    )
    return EvaluatedCandidate(candidate, validation, model, metrics)


def _evaluate_on_split(model: RankingModel, split: EvaluationSplit, k: int) -> RankingMetrics:
    return compute_ranking_metrics(model, split.train, split.held_out, split.users, k)
