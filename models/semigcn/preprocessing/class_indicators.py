"""Find features that each mark one of many classes, and that no unlabeled node has.

With few labels per class, the absence of one such feature from the unlabeled nodes may be chance. That of most is not.
"""

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse
from ..utils.chunks import split_rows
from .bin_counts import encode_one_hot

# With fewer classes, each indicator is frequent enough to be tested on its own.
MIN_CLASSES = 10
# An indicator has this fraction of its labeled nonzeros in one class, and is nonzero for this fraction of the class.
MIN_PURITY = 0.5
MIN_COVERAGE = 0.25
MIN_Z_SCORE = 4
# The classes with an absent indicator must have this fraction of the labels.
MIN_LABEL_FRACTION = 0.5


def mark_class_indicators(x: DenseOrSparse, y: np.ndarray, num_unlabeled: float) -> np.ndarray:
    """Return the mask of the columns of ``x`` that are class indicators on the labeled nodes only.

    Args:
        x: The features of all nodes, shape ``[num_nodes, num_features]``.
        y: The class index of each node, or -1, shape ``[num_nodes]``.
        num_unlabeled: The number of unlabeled nodes that have any feature values.
    """
    is_leaking = np.zeros(x.shape[1], bool)
    class_sizes = np.bincount(y[y >= 0])
    if np.count_nonzero(class_sizes) < MIN_CLASSES:
        return is_leaking
    chunks = list(split_rows(len(y), 1 + x.size // len(y)))
    total_counts = np.sum([(x[rows] != 0).sum(0) for rows in chunks], axis=0)
    columns = np.flatnonzero((total_counts > 1) & (total_counts < len(y) / 2))
    if len(columns) == 0:
        return is_leaking

    counts = sparse.csr_array((len(class_sizes) + 1, len(columns)))
    for rows in chunks:  # the first row of the counts is for the unlabeled nodes
        counts += encode_one_hot(y[rows] + 1, len(class_sizes) + 1).T @ sparse.csr_array(x[rows][:, columns] != 0)
    class_counts = counts[1:].tocsc()
    labeled_counts = class_counts.sum(0)
    top_counts = class_counts.max(axis=0).toarray()
    is_pure = (top_counts > 1) & (top_counts >= MIN_PURITY * labeled_counts)
    top_classes = class_counts[:, is_pure].argmax(axis=0) if is_pure.any() else np.zeros(0, int)
    columns = columns[is_pure]
    labeled_counts = labeled_counts[is_pure]
    is_absent = labeled_counts == total_counts[columns]
    is_indicator = top_counts[is_pure] >= MIN_COVERAGE * class_sizes[top_classes]

    # An upper bound on the probability that no unlabeled node has an honest feature, if its frequency is Zipfian.
    probabilities = (class_sizes.sum() / (class_sizes.sum() + num_unlabeled)) ** (labeled_counts - 1)
    is_tested = is_indicator & (labeled_counts > 2)
    excess = (is_absent - probabilities)[is_tested].sum()
    variance = (probabilities * (1 - probabilities))[is_tested].sum()
    num_affected_labels = class_sizes[np.unique(top_classes[is_indicator & is_absent])].sum()
    if excess > MIN_Z_SCORE * np.sqrt(1 + variance) and num_affected_labels >= MIN_LABEL_FRACTION * class_sizes.sum():
        is_leaking[columns[is_absent]] = True
    return is_leaking
