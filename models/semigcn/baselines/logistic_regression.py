"""L2-regularized logistic regression for the baselines."""

import warnings
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse

MAX_SOLVER_ITERATIONS = 2000


class LinearClassifier(NamedTuple):
    """The float32 parameters of the logits ``x @ weight + bias``."""

    weight: np.ndarray  # [num_features, num_classes]
    bias: np.ndarray  # [num_classes]


def fit_logistic_regression(x: DenseOrSparse, y: np.ndarray, num_classes: int, penalty: float) -> LinearClassifier:
    """Fit a multinomial logistic regression by minimizing the summed cross-entropy plus ``penalty · ½‖weight‖²``.

    Args:
        x: The features, dense or CSR, ``[num_samples, num_features]``.
        y: The class indices, ``[num_samples]``. Every class must occur.
        num_classes: The number of classes.
        penalty: The coefficient of the L2 penalty. It must be positive.
    """
    from sklearn.linear_model import LogisticRegression

    num_features = x.shape[1]
    weight = np.zeros((num_features, num_classes), np.float32)
    bias = np.zeros(num_classes, np.float32)
    # The weights of empty sparse columns stay zero.
    active_columns = np.unique(cast(sparse.csr_array, x).indices) if sparse.issparse(x) else np.arange(num_features)
    # Scaling the loss sets the penalty in every version of scikit-learn, whose 1.10 replaces `C` with `alpha`.
    sample_weight = np.full(len(y), 1 / penalty)
    if num_classes > 1 and len(active_columns) > 0:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # one sample per class is valid here
            model = LogisticRegression(max_iter=MAX_SOLVER_ITERATIONS).fit(x[:, active_columns], y, sample_weight)
        # For two classes, scikit-learn fits only the second logit. The first stays zero.
        first_fitted_class = num_classes - len(model.coef_)
        weight[active_columns, first_fitted_class:] = model.coef_.T
        bias[first_fitted_class:] = model.intercept_
    return LinearClassifier(weight, bias)
