"""Stack the candidates' log-probabilities. Fitting on out-of-fold predictions both selects and calibrates them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from ...zoo.registry import MODELS

# This fraction of the class prior is added to every probability, so that no single model can rule out a class.
PRIOR_SMOOTHING = 1e-3
# L2 penalties on the summed cross-entropy, with each model's log-probabilities scaled to unit standard deviation.
WEIGHT_PENALTY = 4.0
BIAS_PENALTY = 12.0
MIN_LOG_PROBA_STD = 0.25
# More classes need larger weights for the same confidence, so from this number on the weight penalty decreases.
MAX_FULL_PENALTY_CLASSES = 8
# The L2 penalty on the logarithm of the factor that rescales the final ensemble's logits, and the bounds of the latter.
LOG_SCALE_PENALTY = 2.0
LOG_SCALE_BOUNDS = (-2.0, 2.0)
# The number of labels at which the prior mean of the weights has halved.
PRIOR_WEIGHT_HALVING_LABELS = 10
# A model with at most this fraction of the total weight is dropped.
MIN_WEIGHT_FRACTION = 0.03
# If the other models do not improve significantly on label propagation, its own fit gets this share of the ensemble.
DEFAULT_MODEL = "lp"
DEFAULT_MODEL_SHARE = 0.65
# A gain in log-likelihood is significant from 1 per additional model (Akaike's criterion), or from this much per label.
SIGNIFICANT_GAIN_PER_LABEL = 0.1


def smoothed_log_proba(log_proba: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    """Return ``log(p + PRIOR_SMOOTHING * class_prior)`` in float32, which is the input of the ensemble."""
    return np.log(np.exp(log_proba) + PRIOR_SMOOTHING * class_prior, dtype=np.float32)


class StackingEnsemble(NamedTuple):
    """A weight per model, and a bias per output. Classes get ``softmax(bias + Σ weight · smoothed_log_proba)``."""

    weights: Mapping[str, float]
    bias: list[float]

    def predict_proba(self, log_proba_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        """Combine the models' smoothed log-probabilities, each of shape ``[num_nodes, num_classes]``."""
        num_nodes = len(next(iter(log_proba_by_model.values())))
        logits = np.tile(np.array(self.bias, np.float32), (num_nodes, 1))
        for name, weight in self.weights.items():
            logits += np.float32(weight) * log_proba_by_model[name]
        return softmax(logits, axis=1)


def fit_stacking_ensemble(
    log_proba_by_model: Mapping[str, np.ndarray], y: np.ndarray, num_classes: int
) -> StackingEnsemble:
    """Stack the models, and shrink the result toward label propagation unless the labels significantly favor it.

    Args:
        log_proba_by_model: Each model's :func:`smoothed_log_proba`, shape ``[num_labels, num_classes]``.
        y: The class indices, shape ``[num_labels]``. It may be empty; the weights then follow their prior.
        num_classes: The number of classes.
    """
    ensemble = _fit_unshrunk_ensemble(log_proba_by_model, y, num_classes)
    if DEFAULT_MODEL not in ensemble.weights or len(ensemble.weights) == 1:
        return ensemble
    default_ensemble = _fit_unshrunk_ensemble({DEFAULT_MODEL: log_proba_by_model[DEFAULT_MODEL]}, y, num_classes)

    def compute_log_likelihood(candidate: StackingEnsemble) -> float:
        probabilities = candidate.predict_proba(log_proba_by_model)[np.arange(len(y)), y]
        return np.log(probabilities.clip(min=np.finfo(np.float32).tiny)).sum(dtype=float)

    gain = compute_log_likelihood(ensemble) - compute_log_likelihood(default_ensemble)
    if gain >= min(len(log_proba_by_model) - 1, SIGNIFICANT_GAIN_PER_LABEL * len(y)):
        return ensemble
    weights = {name: (1 - DEFAULT_MODEL_SHARE) * weight for name, weight in ensemble.weights.items()}
    weights[DEFAULT_MODEL] += DEFAULT_MODEL_SHARE * default_ensemble.weights[DEFAULT_MODEL]
    shares = [DEFAULT_MODEL_SHARE, 1 - DEFAULT_MODEL_SHARE]
    bias = np.average([default_ensemble.bias, ensemble.bias], axis=0, weights=shares)
    return StackingEnsemble(weights, bias.tolist())


def _fit_unshrunk_ensemble(
    log_proba_by_model: Mapping[str, np.ndarray], y: np.ndarray, num_classes: int
) -> StackingEnsemble:
    """Fit non-negative model weights and a class bias by penalized maximum likelihood.

    Models with a negligible weight are dropped and the rest refitted. If all weights are zero, the first model stays.
    """
    names = list(log_proba_by_model)
    stds = np.array([_compute_mean_std(log_proba) for log_proba in log_proba_by_model.values()])
    scaled_log_proba = np.array([log_proba.T for log_proba in log_proba_by_model.values()], np.float32, order="C")
    scaled_log_proba /= stds[:, None, None]

    prior_weights = np.array([MODELS[name].prior_ensemble_weight for name in names] if len(names) > 1 else [1.0])
    prior_weights = prior_weights / (1 + len(y) / PRIOR_WEIGHT_HALVING_LABELS)
    weights, bias = _minimize_stacking_loss(scaled_log_proba, y, prior_weights, num_classes)

    min_weight = MIN_WEIGHT_FRACTION * sum(weights.tolist())
    selected_names = [name for name, weight in zip(names, weights, strict=True) if weight > min_weight] or names[:1]
    if len(selected_names) < len(names):
        return _fit_unshrunk_ensemble({name: log_proba_by_model[name] for name in selected_names}, y, num_classes)
    return StackingEnsemble(weights=dict(zip(names, (weights / stds).tolist(), strict=True)), bias=bias.tolist())


def _compute_mean_std(log_proba: np.ndarray) -> float:
    """Return the standard deviation over classes, averaged over nodes and bounded below; 1 if there are no nodes."""
    return max(log_proba.std(axis=1).mean(), MIN_LOG_PROBA_STD) if len(log_proba) else 1


def _minimize_stacking_loss(
    log_proba: np.ndarray, y: np.ndarray, prior_weights: np.ndarray, num_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the penalized cross-entropy with L-BFGS-B, and return the model weights and the class bias.

    ``log_proba`` has the shape ``[num_models, num_classes, num_labels]``, since NumPy is slow to reduce a short last
    axis. It is float32, but sums over labels are float64.
    """
    from scipy.optimize import minimize

    num_models = len(log_proba)
    columns = np.arange(len(y))
    weight_penalty = WEIGHT_PENALTY * min(1, MAX_FULL_PENALTY_CLASSES / num_classes)

    def compute_loss_and_grad(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters[:num_models]
        bias = parameters[num_models:]
        logits = np.einsum("m,mci->ci", weights.astype(np.float32), log_proba)
        logits += bias.astype(np.float32)[:, None]
        logits -= logits.max(axis=0)
        target_logits = logits[y, columns]

        grad_logits = np.exp(logits, out=logits)
        normalizers = grad_logits.sum(axis=0)
        grad_logits /= normalizers
        grad_logits[y, columns] -= 1
        cross_entropy = (np.log(normalizers) - target_logits).sum(dtype=float)
        grad_weights = np.einsum("mci,ci->mi", log_proba, grad_logits).sum(axis=1, dtype=float)
        grad_cross_entropy = np.append(grad_weights, grad_logits.sum(axis=1, dtype=float))

        weight_offsets = weights - prior_weights
        grad_penalty = np.append(weight_penalty * weight_offsets, BIAS_PENALTY * bias)
        penalty = grad_penalty @ np.append(weight_offsets, bias) / 2
        return penalty + cross_entropy, grad_cross_entropy + grad_penalty

    initial_parameters = np.append(np.full(num_models, 1 / num_models), np.zeros(num_classes))
    bounds = [(0, None)] * num_models + [(None, None)] * num_classes
    result = minimize(
        compute_loss_and_grad, initial_parameters, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}
    )
    return result.x[:num_models], result.x[num_models:]


@dataclass(frozen=True, eq=False, kw_only=True)
class OutOfFoldPredictions:
    """Each model's predictions for labeled nodes that it was not trained on.

    Args:
        node_index: The held-out nodes, shape ``[num_held_out]``.
        y: Their class indices.
        fold_index: Their folds in the cross-validation of the ensemble.
        log_proba_by_model: Each model's :func:`smoothed_log_proba`, shape ``[num_held_out, num_classes]``.
        num_classes: The number of classes.
        is_informative: False for the only label of a class. No model can predict it once it is held out, so the
            ensemble is not fitted on it.
        group_index: Equal for nodes that were kept in one fold because they are duplicates; ``None`` if none were.
    """

    node_index: np.ndarray
    y: np.ndarray
    fold_index: np.ndarray
    log_proba_by_model: Mapping[str, np.ndarray]
    num_classes: int
    is_informative: np.ndarray
    group_index: np.ndarray | None = None

    @property
    def model_names(self) -> list[str]:
        return list(self.log_proba_by_model)

    def fit_ensemble(self) -> StackingEnsemble:
        """Fit the ensemble of all models on all folds, and calibrate it for models that are trained on all labels."""
        ensemble = self._fit_ensemble_on_rows(self.model_names, np.flatnonzero(self.is_informative))
        # Two classes are in nearly every fold, and thresholds that are chosen out of fold must stay valid for them.
        scale = self._fit_logit_scale() if self.num_classes > 2 else 1.0
        return StackingEnsemble(
            weights={name: scale * weight for name, weight in ensemble.weights.items()},
            bias=[scale * bias for bias in ensemble.bias],
        )

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The result of :meth:`cross_val_predict_proba` for all models."""
        return self.cross_val_predict_proba(self.model_names)

    def _fit_logit_scale(self) -> float:
        """Fit the inverse temperature of the ensemble by the likelihood of each label, given its fold.

        With few labels per class, a fold holds out labels of only some classes. Its models then favor the other
        classes, which keep all their labels and are never correct in that fold. The stacking answers these errors with
        low confidence, but models that are trained on all labels do not make them. Conditioning on the fold multiplies
        each class's probability by the fraction of its labels in the fold, which removes the errors from the fit.
        """
        from scipy.optimize import minimize_scalar

        counts = np.zeros((self.fold_index.max() + 1, self.num_classes), np.float32)
        np.add.at(counts, (self.fold_index, self.y), 1)
        min_probability = np.finfo(np.float32).tiny
        with np.errstate(divide="ignore"):
            offsets = np.log(counts / counts.sum(axis=0).clip(min=1))[self.fold_index[self.is_informative]]
        logits = np.log(self.probabilities[self.is_informative].clip(min=min_probability))
        y = self.y[self.is_informative]

        def compute_loss(log_scale: float) -> float:
            log_proba = log_softmax(np.float32(np.exp(log_scale)) * logits + offsets, axis=1)
            return LOG_SCALE_PENALTY * log_scale**2 / 2 - log_proba[np.arange(len(y)), y].sum(dtype=float)

        result = minimize_scalar(compute_loss, bounds=LOG_SCALE_BOUNDS, method="bounded", options={"xatol": 0.005})
        return float(np.exp(result.x))

    def cross_val_predict_proba(self, model_names: Collection[str]) -> np.ndarray:
        """Predict each fold with an ensemble of ``model_names`` that is fitted on the other folds.

        Returns:
            The class probabilities, shape ``[num_held_out, num_classes]``.
        """
        from sklearn.model_selection import PredefinedSplit

        probabilities = np.empty((len(self.y), self.num_classes), np.float32)
        for train_rows, test_rows in PredefinedSplit(self.fold_index).split():
            ensemble = self._fit_ensemble_on_rows(model_names, train_rows[self.is_informative[train_rows]])
            probabilities[test_rows] = ensemble.predict_proba(self._select_log_proba(model_names, test_rows))
        return probabilities

    def _fit_ensemble_on_rows(self, model_names: Collection[str], rows: np.ndarray) -> StackingEnsemble:
        return fit_stacking_ensemble(self._select_log_proba(model_names, rows), self.y[rows], self.num_classes)

    def _select_log_proba(self, model_names: Collection[str], rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.log_proba_by_model[name][rows] for name in model_names}
