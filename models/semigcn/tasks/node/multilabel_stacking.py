"""Stack the candidates' per-label logits, with one weight per model and one bias per label."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.special import expit, logit

from ...zoo.registry import MODELS
from .ensemble import MIN_WEIGHT_FRACTION, PRIOR_SMOOTHING, PRIOR_WEIGHT_HALVING_LABELS, StackingEnsemble
from .out_of_fold import OutOfFoldOutputs

# L2 penalties on the summed log loss. Logits are relative to the prior's, and scaled to a root mean square of 1.
WEIGHT_PENALTY = 4.0
SHARED_BIAS_PENALTY = 1.0
LABEL_BIAS_PENALTY = 6.0
MIN_LOGIT_SCALE = 0.25
# The ensemble is fitted on evenly spaced rows with about this many elements, but on at least this many rows.
MAX_FITTED_NUMEL = 2**19
MIN_FITTED_ROWS = 500


def smooth_logits(logits: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the float32 logits after mixing in ``PRIOR_SMOOTHING`` of the prior, so that no model is certain."""
    positive = expit(logits) + PRIOR_SMOOTHING * prior
    negative = expit(-logits) + PRIOR_SMOOTHING * (1 - prior)
    return np.log(positive / negative, dtype=np.float32)


def predict_label_probabilities(
    ensemble: StackingEnsemble, logits_by_model: Mapping[str, np.ndarray], prior: np.ndarray
) -> np.ndarray:
    """Return ``sigmoid(bias + Σ weights[model] · smooth_logits(logits[model]))``, shape ``[num_rows, num_labels]``."""
    terms = (
        np.float32(weight) * smooth_logits(logits_by_model[name], prior) for name, weight in ensemble.weights.items()
    )
    return expit(sum(terms, np.array(ensemble.bias, np.float32)))


def fit_label_stacking(logits_by_model: Mapping[str, np.ndarray], y: np.ndarray, prior: np.ndarray) -> StackingEnsemble:
    """Fit non-negative model weights and the biases by penalized maximum likelihood.

    Models with a negligible weight are dropped and the rest refitted. If all weights are zero, the first model stays.

    Args:
        logits_by_model: Each model's logits, shape ``[num_rows, num_labels]``.
        y: The indicators, in the same shape. There may be no rows; the weights then follow their prior.
        prior: The frequency of each label, which the ensemble predicts if no model is informative.
    """
    num_fitted_rows = min(len(y), max(MIN_FITTED_ROWS, MAX_FITTED_NUMEL // len(prior)))
    rows = np.linspace(0, len(y) - 1, num_fitted_rows).astype(int)
    prior_logits = logit(prior)
    features = np.stack([smooth_logits(logits[rows], prior) - prior_logits for logits in logits_by_model.values()])
    scales = np.sqrt(np.square(features).sum(axis=(1, 2)) / max(1, features[0].size)).clip(min=MIN_LOGIT_SCALE)
    features /= scales[:, None, None]

    names = list(logits_by_model)
    prior_weights = np.array([MODELS[name].prior_ensemble_weight for name in names] if len(names) > 1 else [1.0])
    prior_weights /= 1 + len(y) / PRIOR_WEIGHT_HALVING_LABELS
    selected = np.arange(len(names))
    while True:
        weights, bias = _minimize_log_loss(features[selected], y[rows], prior, prior_weights[selected])
        is_relevant = weights > MIN_WEIGHT_FRACTION * weights.sum()
        if is_relevant.all() or len(selected) == 1:
            break
        selected = selected[is_relevant] if is_relevant.any() else selected[:1]
    weights = weights / scales[selected]
    return StackingEnsemble(
        weights={names[index]: float(weight) for index, weight in zip(selected, weights, strict=True)},
        bias=(bias + (1 - weights.sum()) * prior_logits).tolist(),
    )


def _minimize_log_loss(
    features: np.ndarray, y: np.ndarray, prior: np.ndarray, prior_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the model weights, and the biases relative to the prior's logits, from L-BFGS-B.

    ``features`` has the shape ``[num_models, num_rows, num_labels]``. The parameters are the weights, a bias that all
    labels share, and one for each label. They are scaled by their curvature at the prior, which differs widely.
    """
    from scipy.optimize import minimize

    num_models, num_rows, num_labels = features.shape
    prior_logits = logit(prior)
    flat_features = features.reshape(num_models, y.size)
    penalties = np.repeat([WEIGHT_PENALTY, SHARED_BIAS_PENALTY, LABEL_BIAS_PENALTY], [num_models, 1, num_labels])
    prior_means = np.append(prior_weights, np.zeros(1 + num_labels))
    label_curvatures = num_rows * prior * (1 - prior)
    weight_curvatures = np.einsum("mil,mil->ml", features, features) @ (prior * (1 - prior))
    curvatures = np.concatenate([weight_curvatures, [label_curvatures.sum()], label_curvatures])
    step_sizes = (penalties + curvatures) ** -0.5

    def unpack_parameters(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return parameters[:num_models], parameters[num_models] + parameters[num_models + 1 :]

    def compute_loss_and_grad(scaled_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = scaled_parameters * step_sizes
        weights, bias = unpack_parameters(parameters)
        logits = (weights.astype(np.float32) @ flat_features).reshape(y.shape)
        logits += (prior_logits + bias).astype(np.float32)
        exp_terms = np.exp(-np.abs(logits))
        log_loss = (np.log1p(exp_terms) + logits.clip(min=0) - logits * y).sum(dtype=float)
        grad_logits = np.where(logits > 0, 1, exp_terms) / (1 + exp_terms) - y
        grad_bias = grad_logits.sum(axis=0, dtype=float)
        grad = np.concatenate([flat_features @ grad_logits.ravel(), [grad_bias.sum()], grad_bias])
        offsets = parameters - prior_means
        return log_loss + penalties @ offsets**2 / 2, (grad + penalties * offsets) * step_sizes

    initial_parameters = np.append(np.full(num_models, 1 / num_models), np.zeros(1 + num_labels))
    bounds = [(0, None)] * num_models + [(None, None)] * (1 + num_labels)
    result = minimize(
        compute_loss_and_grad,
        initial_parameters / step_sizes,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"ftol": 1e-6},
    )
    return unpack_parameters(result.x * step_sizes)


def cross_val_predict_labels(
    out_of_fold: OutOfFoldOutputs, model_names: Collection[str], prior: np.ndarray
) -> np.ndarray:
    """Return each fold's probabilities from an ensemble of ``model_names`` that is fitted on the other folds."""

    def select_logits(mask: np.ndarray) -> dict[str, np.ndarray]:
        return {name: out_of_fold.outputs_by_model[name][mask] for name in model_names}

    probabilities = np.empty(out_of_fold.y.shape, np.float32)
    for fold in np.unique(out_of_fold.fold_index):
        is_test = out_of_fold.fold_index == fold
        ensemble = fit_label_stacking(select_logits(~is_test), out_of_fold.y[~is_test], prior)
        probabilities[is_test] = predict_label_probabilities(ensemble, select_logits(is_test), prior)
    return probabilities
