"""Index user-item interactions, and split them into training and held-out sets."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from ...errors import InputError, format_argument, warn
from ...io.values import find_indices, to_string_array

TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1
MAX_VALIDATION_USERS = 2000
MAX_TEST_USERS = 20_000


class Interactions(NamedTuple):
    """A set of user-item interactions.

    Args:
        user_ids: The id of each user, as int64 if the input had an integer type, and otherwise as a string.
        item_ids: The id of each item, likewise.
        matrix: A binary CSR matrix of shape ``[num_users, num_items]``.
    """

    user_ids: pa.Array
    item_ids: pa.Array
    matrix: sparse.csr_array

    @classmethod
    def from_id_pairs(cls, users: pa.Array, items: pa.Array) -> Self:
        """Index the user and item ids of each row in order of first appearance, and merge duplicate rows."""
        user_ids = users.unique()
        item_ids = items.unique()
        shape = (len(user_ids), len(item_ids))
        matrix = _build_binary_matrix(find_indices(users, user_ids), find_indices(items, item_ids), shape)
        return cls(user_ids, item_ids, matrix)

    def find_users(self, user_ids: pa.Array) -> np.ndarray:
        """Return the index of each of ``user_ids``, or -1. An integer id and its decimal string are the same user."""
        return find_indices(to_string_array(user_ids), to_string_array(self.user_ids))


class EvaluationSplit(NamedTuple):
    """The data with which a model is trained and then evaluated.

    Args:
        train: The training interactions, shape ``[num_users, num_items]``.
        held_out: The interactions to predict. It may have further columns, for items that ``train`` does not have.
        users: The indices of the users to evaluate, a random sample of those with a held-out interaction.
    """

    train: sparse.csr_array
    held_out: sparse.csr_array
    users: np.ndarray


def make_evaluation_splits(
    interactions: sparse.csr_array, test_interactions: sparse.csr_array | None, seed: int
) -> tuple[EvaluationSplit, EvaluationSplit]:
    """Return the validation split and the test split. The first divides the training interactions of the second.

    Args:
        interactions: A binary CSR matrix of shape ``[num_users, num_items]``.
        test_interactions: The user's own test set. With ``None``, ``TEST_FRACTION`` of ``interactions`` is held out.
        seed: The random seed.

    Raises:
        InputError: If no interaction can be held out.
    """
    generator = np.random.default_rng(seed)
    if test_interactions is None:
        interactions, test_interactions = _hold_out_interactions(interactions, TEST_FRACTION, generator)
    train_interactions, validation_interactions = _hold_out_interactions(interactions, VALIDATION_FRACTION, generator)
    validation_users = _sample_evaluation_users(validation_interactions, MAX_VALIDATION_USERS, generator)
    test_users = _sample_evaluation_users(test_interactions, MAX_TEST_USERS, generator)
    return (
        EvaluationSplit(train_interactions, validation_interactions, validation_users),
        EvaluationSplit(interactions, test_interactions, test_users),
    )


def build_test_matrix(train: Interactions, test_users: pa.Array, test_items: pa.Array) -> sparse.csr_array:
    """Index the user's test rows like ``train``. Duplicates and unknown users are dropped, with a warning.

    Args:
        train: The training interactions.
        test_users: The user id of each test row.
        test_items: The item id of each test row.

    Returns:
        A binary CSR matrix of the test interactions that are not in ``train``. Items that ``train`` does not have get
        further columns, so that they count as misses.

    Raises:
        InputError: If no test row remains.
    """
    test_items = to_string_array(test_items)
    all_item_ids = pa.concat_arrays([to_string_array(train.item_ids), test_items]).unique()
    user_index = train.find_users(test_users)
    item_index = find_indices(test_items, all_item_ids)
    is_known_user = user_index >= 0
    shape = (len(train.user_ids), len(all_item_ids))
    test_matrix = _build_binary_matrix(user_index[is_known_user], item_index[is_known_user], shape)

    train_matrix = train.matrix.copy()
    train_matrix.resize(shape)
    test_matrix = (test_matrix > train_matrix).astype(np.float32)
    if test_matrix.nnz == 0:
        raise InputError(
            f"{format_argument('test')} contains no new interaction of a known user; "
            "write the ids as in the training interactions"
        )
    num_dropped_rows = len(test_users) - test_matrix.nnz
    if num_dropped_rows:
        warn(
            f"{num_dropped_rows:,} of the {len(test_users):,} rows of {format_argument('test')} are not evaluated: "
            "they duplicate a training or test interaction, or their user has no training interaction."
        )
    return test_matrix


def _build_binary_matrix(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a float32 CSR matrix with a 1 for each pair of indices, including a duplicated pair."""
    return sparse.csr_array((np.ones(len(users), np.float32), (users, items)), shape=shape).sign()


def _hold_out_interactions(
    interactions: sparse.csr_array, fraction: float, generator: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split interactions at random into a training and a held-out set. Each user keeps at least one for training."""
    users, items = interactions.tocoo().coords
    user_degree = np.diff(interactions.indptr)
    is_held_out = generator.random(interactions.nnz) < fraction
    reserved_index = interactions.indptr[:-1] + (generator.random(len(user_degree)) * user_degree).astype(int)
    is_held_out[reserved_index[user_degree > 0]] = False
    if not is_held_out.any():
        raise InputError("too few users have several items for any to be held out; provide more interactions")
    train = _build_binary_matrix(users[~is_held_out], items[~is_held_out], interactions.shape)
    held_out = _build_binary_matrix(users[is_held_out], items[is_held_out], interactions.shape)
    return train, held_out


def _sample_evaluation_users(held_out: sparse.csr_array, max_users: int, generator: np.random.Generator) -> np.ndarray:
    """Sample at most ``max_users`` of the users who have a held-out interaction."""
    return generator.permutation(np.flatnonzero(np.diff(held_out.indptr)))[:max_users]
