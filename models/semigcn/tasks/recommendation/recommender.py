"""The ``Recommender`` estimator."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator

from ...errors import InputError
from ...io.interactions import read_interactions
from ...io.values import to_arrow_array, to_string_array
from ...utils.devices import resolve_device
from ...utils.files import write_atomically
from ...utils.progress import ProgressCallback, ignore_progress
from ...utils.resources import get_memory_limit, limit_threads_to_quota
from ...utils.seeding import check_seed
from ...utils.spill import IN_MEMORY
from ...utils.units import parse_byte_size
from .bpr import BPRConfig, check_minimum
from .model_file import SavedRecommender, read_recommender, serialize_recommender
from .model_selection import build_candidates, build_item_item_candidates, evaluate_candidate, get_ease_skip_reason
from .ranking import build_popularity_baseline
from .results import RecommenderMetrics
from .splitting import Interactions, build_test_matrix, make_evaluation_splits

if TYPE_CHECKING:
    import pandas as pd

SCORE_DECIMALS = 4
# The constructor arguments that describe the machine, and so are not stored in a model file.
RESOURCE_ARGUMENTS = ("device", "max_memory")


@dataclass
class Recommender(BaseEstimator):
    """Recommend items from implicit feedback, with the candidate model that has the highest validation recall.

    The candidates are popularity, matrix factorization, LightGCN, item-kNN and EASE. scikit-learn's ``get_params``,
    ``set_params`` and ``clone`` are supported.

    Args:
        top: The number of items to recommend, and the K of Recall@K and NDCG@K.
        dimensions: The embedding size.
        layers: The number of LightGCN convolutions.
        learning_rate: The learning rate of Adam.
        penalty: The coefficient of the L2 penalty on the embeddings.
        epochs: The maximum number of epochs. The actual number is selected on 10% of the training interactions.
        seed: The random seed of the splits, the initial weights and the batches.
        device: ``cpu``, ``cuda``, ``cuda:N``, or ``auto`` for CUDA if it is available.
        max_memory: The limit on the item-item matrices, in bytes or as a size such as ``"4GB"``; by default, half the
            memory. EASE is skipped if it needs more.

    Attributes:
        metrics_: After :meth:`fit` or :meth:`load`, the contents of ``metrics.json``: the selected model, and the
            test recall and NDCG of each candidate.

    Raises:
        InputError: If an argument is out of range.

    >>> import pandas as pd
    >>> rows = [(user, item) for user in range(40) for item in range(user % 2, 16, 2) if item != user]
    >>> Recommender(top=1).fit(pd.DataFrame(rows, columns=["user", "item"])).recommend([3]).item.tolist()
    [3]
    """

    top: int = 20
    dimensions: int = 64
    layers: int = 3
    learning_rate: float = 0.01
    penalty: float = 1e-4
    epochs: int = 300
    seed: int = 0
    device: str = "auto"
    max_memory: int | str | None = None

    def __post_init__(self) -> None:
        self._validate_arguments()

    def _validate_arguments(self) -> BPRConfig:
        """Check the constructor arguments, and return those that configure training."""
        check_minimum("top", self.top, 1)
        check_minimum("epochs", self.epochs, 1)
        check_seed(self.seed)
        return BPRConfig(
            dimensions=self.dimensions, layers=self.layers, learning_rate=self.learning_rate, penalty=self.penalty
        )

    @limit_threads_to_quota()
    def fit(
        self,
        interactions: Any,
        test: Any = None,
        *,
        user: str | None = None,
        item: str | None = None,
        header: bool | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Train each candidate model, and keep the one with the highest validation recall.

        Args:
            interactions: A file or a DataFrame with one row per interaction: a user column and an item column.
            test: Test interactions in the same form, which affect neither training nor model selection. By default,
                20% of ``interactions`` are held out for the test metrics, and the selected model is then retrained
                on all of them.
            user: The name of the user column; by default, one with a common name, or the first.
            item: The name of the item column; by default, one with a common name, or the second.
            header: Whether the first row of a file contains the column names; by default, it is inferred.
            progress: Called at the start of each stage with its title, its index and the number of stages.

        Returns:
            This recommender.

        Raises:
            InputError: If the input cannot be read, or has too few interactions for any to be held out.
            TrainingError: If training diverges.

        Warns:
            SemigcnWarning: If rows of ``test`` are duplicates or belong to unknown users, and so are not evaluated.
        """
        config = self._validate_arguments()  # set_params does not validate
        max_bytes = get_memory_limit() // 2 if self.max_memory is None else parse_byte_size(str(self.max_memory))
        row_users, row_items, notes = read_interactions(interactions, user, item, header, IN_MEMORY)
        data = Interactions.from_id_pairs(row_users, row_items)
        test_matrix = None
        if test is not None:
            row_users, row_items, _ = read_interactions(test, user, item, header, IN_MEMORY)
            test_matrix = build_test_matrix(data, row_users, row_items)
        del row_users, row_items
        validation_split, test_split = make_evaluation_splits(data.matrix, test_matrix, self.seed)

        candidates = build_candidates(
            config, max_epochs=self.epochs, seed=self.seed, device=resolve_device(self.device)
        )
        candidates += build_item_item_candidates(data.matrix, max_bytes)
        if (skip_reason := get_ease_skip_reason(data.matrix, max_bytes)) is not None:
            notes = [*notes, skip_reason]
        num_stages = len(candidates) + 1
        results = []
        for stage, candidate in enumerate(candidates):
            progress(candidate.title, stage, num_stages)
            results.append(evaluate_candidate(candidate, validation_split, test_split, self.top))
        best = max(results, key=lambda result: result.metrics["validation_recall"])

        progress(best.candidate.title, len(candidates), num_stages)
        self._model = best.candidate.train_model(data.matrix, best.selected) if test is None else best.model
        self._interactions = data
        self.metrics_ = RecommenderMetrics(
            model=best.metrics["model"],
            recall=best.metrics["recall"],
            ndcg=best.metrics["ndcg"],
            k=self.top,
            candidates=[result.metrics for result in results],
            users=len(data.user_ids),
            items=len(data.item_ids),
            interactions=data.matrix.nnz,
            tested_users=len(test_split.users),
            notes=notes,
        )
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "metrics_"):
            raise InputError("the recommender has not been fitted; call fit or load first")

    def recommend(self, users: Iterable[Any] | None = None, top: int | None = None) -> "pd.DataFrame":
        """Return the highest-scoring items that each user has not interacted with.

        Args:
            users: The user ids; by default, all known users. An unknown user gets the most popular items.
            top: The number of items per user; by default, the constructor's ``top``.

        Returns:
            A DataFrame with the columns ``user``, ``rank`` (from 1), ``item`` and ``score``. Ids are integers if
            they were given as such, and otherwise strings. A user with fewer than ``top`` unseen items has fewer rows.

        Raises:
            InputError: If the recommender is not fitted, or ``top`` is below 1.
        """
        return self.recommend_as_arrow(users, top).to_pandas()

    def recommend_as_arrow(self, users: Iterable[Any] | None = None, top: int | None = None) -> pa.Table:
        """Return the recommendations of :meth:`recommend` as an Arrow table."""
        self._check_fitted()
        k = self.top if top is None else top
        check_minimum("top", k, 1)
        user_ids, item_ids, seen = self._interactions
        requested_ids = user_ids if users is None else to_arrow_array(list(users))
        if not pa.types.is_integer(requested_ids.type):
            requested_ids = to_string_array(requested_ids)
        user_index = self._interactions.find_users(requested_ids)

        # An unknown user is first ranked as user 0, and that row is then overwritten.
        top_items, top_scores = self._model.rank_unseen_items(seen, user_index.clip(min=0), k)
        is_unknown_user = user_index < 0
        top_items[is_unknown_user], top_scores[is_unknown_user] = _rank_by_popularity(seen, k)

        row_index, rank_index = np.nonzero(np.isfinite(top_scores))
        return pa.table(
            {
                "user": requested_ids.take(row_index),
                "rank": rank_index + 1,
                "item": item_ids.take(top_items[row_index, rank_index]),
                "score": top_scores[row_index, rank_index].astype(float).round(SCORE_DECIMALS),
            }
        )

    def to_bytes(self) -> bytes:
        """Return the contents of the model file that :meth:`save` writes."""
        self._check_fitted()
        options = {
            field.name: getattr(self, field.name) for field in fields(self) if field.name not in RESOURCE_ARGUMENTS
        }
        return serialize_recommender(SavedRecommender(options, self._interactions, self._model, self.metrics_))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the selected model, the ids and the interactions to the safetensors file ``path``, atomically.

        Raises:
            InputError: If the recommender is not fitted.
        """
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """Load a fitted recommender.

        Args:
            path: A file from :meth:`save`, or the output directory of ``semigcn recommend``.
            device: The device on which items are scored, as for the constructor.

        Raises:
            InputError: If the file is missing or corrupt, or is not a recommender of a supported format version.
        """
        saved = read_recommender(Path(path).expanduser(), resolve_device(device))
        recommender = cls(**saved.options, device=device)
        recommender._interactions = saved.interactions
        recommender._model = saved.model
        recommender.metrics_ = saved.metrics
        return recommender


def _rank_by_popularity(interactions: sparse.csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``k`` most popular items and their scores, as the one row of a user without interactions."""
    no_interactions = sparse.csr_array((1, interactions.shape[1]))
    return build_popularity_baseline(interactions).rank_unseen_items(no_interactions, np.zeros(1, int), k)
