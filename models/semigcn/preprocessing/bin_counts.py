"""Contingency tables of binned features, and tests that compare the unlabeled rows with a mixture of the classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, xlogy

from .binned_features import BinnedFeatures

MAX_ASSOCIATION_P_VALUE = 1e-3
# A class is at most this many times more frequent among the unlabeled rows than among the labeled ones.
MAX_CLASS_RATIO = 10
NUM_EM_ITERATIONS = 60
# Probability mass is unsupported if the other distribution has less than 1 / MAX_DENSITY_RATIO of it in that bin.
MAX_DENSITY_RATIO = 3


@dataclass(frozen=True)
class BinCounts:
    """The number of rows in each bin, including the default bins.

    Args:
        by_class: The labeled rows, shape ``[num_bins, num_classes]``.
        unlabeled: The unlabeled rows, shape ``[num_bins]``.
        feature_by_bin: The feature of each bin. The first ``num_features`` bins are the default bins, in order.
        class_sizes: The number of labeled rows of each class, all positive.
        num_unlabeled: The number of unlabeled rows.
    """

    by_class: np.ndarray
    unlabeled: np.ndarray
    feature_by_bin: np.ndarray
    class_sizes: np.ndarray
    num_unlabeled: int

    @classmethod
    def from_features(cls, features: BinnedFeatures, y: np.ndarray) -> Self:
        """Count the rows of ``features``, of which the first ``len(y)`` are labeled."""
        num_classes = y.max() + 1
        # The unlabeled rows are counted as one more class.
        row_classes = np.append(y, np.full(features.indicators.shape[0] - len(y), num_classes))
        sizes = np.bincount(row_classes)
        stored_counts = count_by_class(features.indicators, row_classes, num_classes + 1)
        default_counts = sizes - encode_one_hot(features.feature_by_bin, features.num_features).T @ stored_counts
        counts = np.vstack([default_counts, stored_counts])
        feature_by_bin = np.append(np.arange(features.num_features), features.feature_by_bin)
        return cls(counts[:, :-1], counts[:, -1], feature_by_bin, sizes[:-1], int(sizes[-1]))

    @property
    def class_prior(self) -> np.ndarray:
        return self.class_sizes / self.class_sizes.sum()

    @property
    def unlabeled_mass(self) -> np.ndarray:
        return self.unlabeled / self.num_unlabeled

    def sum_by_feature(self, values: np.ndarray) -> np.ndarray:
        """Sum one value per bin over the bins of each feature."""
        return np.bincount(self.feature_by_bin, values)

    def compute_mixture(self, proportions: np.ndarray) -> np.ndarray:
        """Return each bin's probability if the classes have the given ``proportions``."""
        return self.by_class @ (proportions / self.class_sizes)

    def compute_relative_mass(self, mass: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Sum ``mass`` by feature, as a fraction of ``reference`` outside the default bin. Rare tokens then count."""
        feature_mass = self.sum_by_feature(mass)
        return feature_mass / (1 - reference[: len(feature_mass)]).clip(min=1e-9)

    def compute_associations(self) -> np.ndarray:
        """Return each feature's chi-squared with the class, above chance and per label, or 0 if it is insignificant."""
        num_labeled = self.class_sizes.sum()
        bin_sizes = self.by_class.sum(axis=1)
        ratios = self.by_class**2 @ (1 / self.class_sizes) / bin_sizes.clip(min=1)
        chi_squared = (num_labeled * (self.sum_by_feature(ratios) - 1)).clip(min=0)
        degrees = ((self.sum_by_feature(bin_sizes > 0) - 1) * (len(self.class_sizes) - 1)).clip(min=1)
        return (chi_squared - degrees) / num_labeled * (chdtrc(degrees, chi_squared) < MAX_ASSOCIATION_P_VALUE)

    def fit_proportions(self, is_feature_used: np.ndarray) -> np.ndarray:
        """Estimate the class proportions of the unlabeled rows by expectation maximization, starting from the prior."""
        is_used = is_feature_used[self.feature_by_bin] & (self.unlabeled > 0) & self.by_class.any(axis=1)
        proportions = self.class_prior
        if not is_used.any():
            return proportions
        likelihoods = self.by_class[is_used] / self.class_sizes
        weights = self.unlabeled[is_used] / self.unlabeled[is_used].sum()
        max_proportions = MAX_CLASS_RATIO * proportions
        for _ in range(NUM_EM_ITERATIONS):
            proportions = np.minimum(
                proportions * (weights / (likelihoods @ proportions) @ likelihoods), max_proportions
            )
            proportions /= proportions.sum()
        return proportions

    def compute_p_values(self, proportions: np.ndarray) -> np.ndarray:
        """Return each feature's p-value in a two-sample G-test of the unlabeled rows against the mixture."""
        effective_size = 1 / (proportions**2 / self.class_sizes).sum()
        mixture = self.compute_mixture(proportions)
        pooled = ((effective_size * mixture + self.unlabeled) / (effective_size + self.num_unlabeled)).clip(min=1e-12)
        terms = xlogy(effective_size * mixture, mixture / pooled) + xlogy(self.unlabeled, self.unlabeled_mass / pooled)
        degrees = (self.sum_by_feature(pooled > 1e-12) - 1).clip(min=1)
        return chdtrc(degrees, 2 * self.sum_by_feature(terms).clip(min=0))

    def compute_total_variation(self, proportions: np.ndarray) -> np.ndarray:
        """Return each feature's total variation distance between the unlabeled rows and the mixture."""
        return self.sum_by_feature(np.abs(self.compute_mixture(proportions) - self.unlabeled_mass) / 2)

    def compute_residuals(self, proportions: np.ndarray) -> np.ndarray:
        """Return the total variation distances relative to the mass outside the default bins."""
        mixture = self.compute_mixture(proportions)
        differences = np.abs(mixture - self.unlabeled_mass) / 2
        return self.compute_relative_mass(differences, np.minimum(mixture, self.unlabeled_mass))

    def compute_lost_mass(self, proportions: np.ndarray) -> np.ndarray:
        """Return the fraction of each feature's values in the mixture that the unlabeled rows do not support."""
        mixture = self.compute_mixture(proportions)
        return self.compute_relative_mass((mixture - MAX_DENSITY_RATIO * self.unlabeled_mass).clip(min=0), mixture)

    def compute_unsupported_mass(self, proportions: np.ndarray) -> np.ndarray:
        """Return the mass of each feature that the mixture or the unlabeled rows have, and the other lacks.

        An excess in the default bin does not count: a feature that some unlabeled rows lack still serves the others.
        """
        lost_mass = self.compute_lost_mass(proportions)
        new_mass = (self.unlabeled_mass - MAX_DENSITY_RATIO * self.compute_mixture(proportions)).clip(min=0)
        new_mass[: len(lost_mass)] = 0
        return lost_mass + self.sum_by_feature(new_mass)

    def compute_default_excess(self) -> np.ndarray:
        """Return by how much each feature's default bin is more probable for unlabeled than for labeled rows."""
        return (self.unlabeled_mass - self.compute_mixture(self.class_prior))[: self.feature_by_bin.max() + 1]

    def compute_vanishing_mass(self) -> np.ndarray:
        """Return the fraction of each feature's labeled values that are in bins without any unlabeled row."""
        labeled_mass = self.compute_mixture(self.class_prior)
        return self.compute_relative_mass(labeled_mass * (self.unlabeled == 0), labeled_mass)


def encode_one_hot(indices: np.ndarray, num_columns: int) -> sparse.csr_array:
    """Return a matrix with a one in column ``indices[row]`` of each row."""
    values = np.ones(len(indices), np.float32)
    return sparse.csr_array((values, indices, np.arange(len(indices) + 1)), shape=(len(indices), num_columns))


def count_by_class(indicators: sparse.csr_array, y: np.ndarray, num_classes: int) -> np.ndarray:
    """Return the number of rows of each class in each bin, shape ``[num_bins, num_classes]``."""
    return (encode_one_hot(y, num_classes).T.tocsr() @ indicators).toarray().T.astype(float)
