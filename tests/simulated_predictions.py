"""Labels with calibrated class probabilities, for tests of metrics that need no training."""

import numpy as np
from scipy.special import softmax

from semigcn.tasks.node.classification import ClassificationTask


def create_task(prior, *, balanced=False, metric="auto"):
    """Return a task with the classes 0, 1, … and the class frequencies ``prior``."""
    return ClassificationTask(list(range(len(prior))), np.array(prior, np.float32), balanced, metric)


def sample_predictions(prior, num_rows, signal=1.5, seed=0):
    """Sample labels, and their exact posterior given Gaussian features with a mean of ``signal`` on their axis."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(prior), num_rows, p=prior)
    features = rng.normal(size=(num_rows, len(prior))) + signal * np.eye(len(prior))[y]
    return y, softmax(signal * features + np.log(prior), axis=1).astype(np.float32)
