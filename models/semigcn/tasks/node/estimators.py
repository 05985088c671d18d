"""The scikit-learn estimators for node classification and node regression."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ...errors import InputError, InSampleError, warn
from ...utils.devices import resolve_device
from ...utils.distributed import SINGLE_PROCESS, DistributedContext
from ...utils.files import write_atomically
from ...utils.progress import ProgressCallback, ignore_progress
from ...utils.resources import limit_threads_to_quota
from .classification import ClassificationTask
from .context import ExecutionContext
from .drift import AllowDrift
from .evaluation import EvaluationResult, evaluate_graph
from .explanation.node_explainer import explain_node
from .explanation.results import Explanation
from .graph_source import GraphSource
from .inference_pipeline import predict_graph
from .memory_limits import MemoryLimits
from .model import FittedModel
from .model_file import read_model, serialize_model
from .options import FitOptions, check_model_and_seed
from .pipeline import fit_model
from .predictions import NodePredictions, Predictions
from .regression_predictions import RegressionPredictions
from .task import Task
from .task_names import AUTO_TASK, CLASSIFICATION, MULTILABEL, REGRESSION, TASK_NAMES, get_estimator_name

StrPath = str | os.PathLike[str]


class NotFittedError(InputError, exceptions.NotFittedError):
    """An estimator is used before ``fit`` or ``load``. It is also an ``AttributeError``, so ``hasattr`` works."""


@dataclass
class NodeEstimator[TaskPredictions: NodePredictions](BaseEstimator):
    """The code that :class:`NodeClassifier` and :class:`NodeRegressor` share. The former documents the parameters.

    The command line uses this class itself, which fits and loads a model of any task.
    """

    task_names: ClassVar[tuple[str, ...]] = TASK_NAMES

    model: str = "auto"
    hidden: int | None = None
    layers: int | None = None
    dropout: float | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    epochs: int | None = None
    balanced: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0
    device: str = "auto"
    fanout: int | None = None
    batch_size: int | None = None
    max_memory: int | str | None = None
    metric: str = "auto"
    task: str = AUTO_TASK
    time_limit: float | None = None

    def __post_init__(self) -> None:
        check_model_and_seed(self.model, self.seed)
        self._fitted_model: FittedModel | None = None
        self._training_predictions: NodePredictions | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_model is not None

    def fit(
        self,
        graph: Any,
        y: Any = None,
        *,
        nodes: Any = None,
        features: Any = None,
        progress: ProgressCallback | None = None,
        workspace: StrPath | None = None,
        checkpoint_seconds: float = 60,
        distributed: bool = False,
        **reading: Any,
    ) -> Self:
        """Train on the labeled nodes of a graph, replacing any earlier fit.

        Args:
            graph: The path of a file, directory or store, a DataFrame of edges, a PyG ``Data``, a SciPy adjacency
                matrix or a networkx graph.
            y: The labels, instead of a label column: a dict or Series by node id, or a sequence in node order, in which
                ``None`` or NaN marks an unlabeled node. For classes, so does a negative number.
            nodes: A path or DataFrame with a row for some or all nodes.
            features: Another such table, a table in long format, or a ``[num_nodes, num_features]`` matrix.
            progress: Called with the description of the current stage, its completed steps and its total steps.
            workspace: A directory for checkpoints and, instead of the cache directory, for temporary files. The same
                call resumes from the checkpoints. They stay in ``checkpoints_`` until the caller deletes them.
            checkpoint_seconds: The minimum time between two checkpoints of a run.
            distributed: Whether to share each batch among the processes of torch's default group, which must all make
                the same call. Only the main process ends up fitted.
            **reading: How to read the tables, such as ``label`` and ``id``; see
                :class:`~semigcn.io.options.ReadOptions`.

        Returns:
            This estimator.

        Raises:
            InputError: If the data or a parameter is invalid or ambiguous.
            TrainingError: If the loss is no longer finite.

        Warns:
            SemigcnWarning: For each message in ``metrics_["warnings"]``, such as target leakage or rare classes.
        """
        context = replace(
            self._create_context(workspace, progress),
            distributed=DistributedContext.from_process_group() if distributed else SINGLE_PROCESS,
            checkpoint_seconds=checkpoint_seconds,
        )
        source = GraphSource(graph, nodes=nodes, features=features, y=y)
        with limit_threads_to_quota():
            result = fit_model(source, reading, self._get_fit_options(), context, self.task_names)
        if result is None:
            self._fitted_model = None
            self._training_predictions = None
            return self
        self._fitted_model = result.model
        self._training_predictions = result.predictions
        self.metrics_ = dict(result.metrics)
        self.checkpoints_ = result.checkpoint_directory
        for message in result.metrics["warnings"]:
            warn(message)
        return self

    @property
    def task_(self) -> Task:
        """The fitted task. Its ``name`` is what ``task="auto"`` inferred."""
        return self._get_fitted_model().task

    def answers(
        self,
        graph: Any = None,
        *,
        nodes: Any = None,
        features: Any = None,
        allow_drift: AllowDrift = False,
        progress: ProgressCallback | None = None,
        workspace: StrPath | None = None,
        **reading: Any,
    ) -> TaskPredictions:
        """Predict all nodes of a graph, and return their ids, predictions and embeddings.

        Args:
            graph: A graph in any form that :meth:`fit` takes; by default, the training graph. It may have new nodes,
                edges and categories, but an id must refer to the same node as in training.
            nodes: As in :meth:`fit`. It must have the columns that the model uses, and needs no labels.
            features: As in :meth:`fit`.
            allow_drift: The inputs that may differ severely from those of the fit, with a warning instead of an
                error: column names, ``"features"``, ``"edges"``, or ``True`` for all.
            progress: As in :meth:`fit`.
            workspace: A directory for the temporary files of out-of-core inference.
            **reading: As in :meth:`fit`. Column names default to those of the fit.

        Returns:
            The predictions. Rows follow the node table, and then the nodes that occur only in the edges.

        Raises:
            InputError: If the estimator is not fitted, or an input of the model is missing or has changed severely.

        Warns:
            SemigcnWarning: If the model stores node ids, and they do not refer to the nodes of this graph.
        """
        model = self._get_fitted_model()
        if graph is not None:
            source = GraphSource(graph, nodes=nodes, features=features)
            context = self._create_context(workspace, progress)
            with limit_threads_to_quota():
                predictions = predict_graph(model, source, reading, context, allow_drift=allow_drift)
            return cast(TaskPredictions, predictions)
        if self._training_predictions is None:
            raise InputError("a model file does not contain the training graph; pass a graph, or fit again")
        return cast(TaskPredictions, self._training_predictions)

    def transform(self, graph: Any = None, **options: Any) -> np.ndarray:
        """Return the node embeddings, shape ``[num_nodes, embedding_dim]``. See :meth:`answers` for the arguments."""
        return self.answers(graph, **options).embeddings

    def evaluate(
        self,
        graph: Any,
        y: Any = None,
        *,
        nodes: Any = None,
        features: Any = None,
        metric: str | None = None,
        allow_drift: AllowDrift = False,
        progress: ProgressCallback | None = None,
        workspace: StrPath | None = None,
        **reading: Any,
    ) -> EvaluationResult:
        """Score the test nodes of a split, or else all labeled nodes, except those that were trained on.

        ``y`` is as in :meth:`fit`, ``metric`` as in the constructor, and the rest as in :meth:`answers`.

        Returns:
            The pair ``(predictions, metrics)``: the result of :meth:`answers`, and the contents of ``metrics.json``.

        Raises:
            InputError: As for :meth:`answers`, or if no labeled node is left to score.
        """
        model = self._get_fitted_model()
        source = GraphSource(graph, nodes=nodes, features=features, y=y)
        context = self._create_context(workspace, progress)
        with limit_threads_to_quota():
            return evaluate_graph(model, source, reading, context, metric=metric, allow_drift=allow_drift)

    def explain(
        self,
        graph: Any,
        node: Any,
        *,
        nodes: Any = None,
        features: Any = None,
        class_name: Any = None,
        allow_drift: AllowDrift = False,
        progress: ProgressCallback | None = None,
        workspace: StrPath | None = None,
        **reading: Any,
    ) -> Explanation:
        """Measure the features, neighbors and ensemble members that moved the prediction for the node id ``node``.

        ``class_name`` is the class or label to explain; by default, the predicted class or the likeliest label. The
        other arguments are as in :meth:`answers`, but ``graph`` is required, because it supplies the feature names.

        Raises:
            InputError: As for :meth:`answers`, or if there is no such node or class.
        """
        model = self._get_fitted_model()
        source = GraphSource(graph, nodes=nodes, features=features)
        context = self._create_context(workspace, progress)
        with limit_threads_to_quota():
            return explain_node(
                model, source, reading, context, node=node, class_name=class_name, allow_drift=allow_drift
            )

    def report(self) -> str:
        """Return the contents of ``report.html``. After :meth:`load`, it lacks the sections that need the graph."""
        columns = self._get_fitted_model().preprocessor.encoder.columns
        return self.task_.render_report(self.metrics_, self._training_predictions, columns)

    def to_bytes(self) -> bytes:
        """Return the contents of the file that :meth:`save` writes."""
        return serialize_model(self._get_fitted_model())

    def save(self, path: StrPath) -> None:
        """Write the fitted model to one safetensors file, atomically."""
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: StrPath, device: str = "auto", max_memory: int | str | None = None) -> Self:
        """Load a fitted estimator.

        Args:
            path: A file from :meth:`save`, or the output directory of ``semigcn fit``.
            device: The device for inference, as in the constructor.
            max_memory: The memory limit for inference, as in the constructor.

        Raises:
            InputError: If the file is missing, corrupt or from a later release, or its task needs another estimator.
        """
        model = read_model(Path(path).expanduser())
        if model.task.name not in cls.task_names:
            raise InputError(
                f"{path} is a {model.task.name} model, which {cls.__name__} does not support; "
                f"use {get_estimator_name(model.task.name)}.load"
            )
        parameter_names = {parameter.name for parameter in fields(cls) if parameter.init}
        parameters = {name: value for name, value in asdict(model.options).items() if name in parameter_names}
        estimator = cls(**parameters, device=device, max_memory=max_memory)
        estimator._fitted_model = model
        estimator.metrics_ = dict(model.metrics)
        return estimator

    def _get_fitted_model(self) -> FittedModel:
        if self._fitted_model is None:
            raise NotFittedError("the estimator is not fitted; call fit or load first")
        return self._fitted_model

    def _get_fit_options(self) -> FitOptions:
        """Validate and copy the parameters, which ``set_params`` may have changed since construction."""
        return FitOptions(
            model=self.model,
            hidden=self.hidden,
            layers=self.layers,
            dropout=self.dropout,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            epochs=self.epochs,
            balanced=self.balanced,
            columns=dict(self.columns),
            seed=self.seed,
            fanout=self.fanout,
            batch_size=self.batch_size,
            metric=self.metric,
            task=self.task,
            time_limit=self.time_limit,
        )

    def _create_context(self, workspace: StrPath | None, progress: ProgressCallback | None) -> ExecutionContext:
        device = resolve_device(self.device)
        return ExecutionContext(
            device=device,
            memory_limits=MemoryLimits.from_max_memory(self.max_memory, device),
            workspace=None if workspace is None else Path(workspace).expanduser(),
            progress=progress or ignore_progress,
        )

    def _compute_score(self, key: str, title: str, graph: Any, y: Any, options: Mapping[str, Any]) -> float:
        """Return the metric ``key`` of :meth:`evaluate` or, if that would be in-sample, of the cross-validation."""
        try:
            score = self.evaluate(graph, y, **options).metrics[key]
        except InSampleError:
            warn(f"The model was trained on all these labeled nodes, so the score is its cross-validated {title}.")
            score = self.metrics_[key]
        return math.nan if score is None else score


@dataclass
class NodeClassifier(ClassifierMixin, NodeEstimator[Predictions]):
    """Semi-supervised node classification with automatic model selection and calibrated probabilities.

    Args:
        model: ``auto`` cross-validates several models and ensembles the best. To train one model, pass ``majority``,
            ``features``, ``mlp``, ``feature-trees``, ``structure``, ``lp``, ``gcn``, ``root-gcn``, ``best``, ``trees``,
            ``resnet``, ``spectral``, ``rgcn``, ``sage``, ``gat``, ``jk`` or ``light``.
        hidden: The number of hidden channels. For this and the next five hyperparameters, ``None`` means the model's
            default, and setting one turns ``model="auto"`` into ``"gcn"``.
        layers: The number of layers.
        dropout: The dropout rate.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty.
        epochs: The number of training epochs.
        balanced: Whether to weight all classes equally, both in the loss and in the decision rule.
        metric: The metric that is reported first: ``accuracy``, ``balanced-accuracy``, ``f1``, ``macro-f1``,
            ``roc-auc``, ``average-precision`` or ``log-loss``. The first four also set the decision rule. ``auto``
            chooses by the class balance, and leaves the decision rule unchanged.
        columns: Column types by column name, which override the inferred ones.
        seed: The random seed of the folds, the initial weights and dropout.
        device: ``cpu``, ``cuda`` or ``cuda:N``; ``auto`` is CUDA if it is available.
        fanout: The number of neighbors sampled per node and layer. Setting this or ``batch_size`` turns on mini-batch
            training.
        batch_size: The number of labeled nodes in a mini-batch.
        max_memory: Bytes, or a size such as ``"4GB"``; by default, half the memory. A graph that would need more for
            full-batch training is processed out of core, with neighbor sampling.
        task: ``classification`` for one class per node, or ``multilabel`` for a set of labels. ``auto`` infers which.
        time_limit: The seconds after which the search trains no further model. Results then depend on the machine.

    Attributes:
        classes_: The classes, in the order of the columns of :meth:`predict_proba`.
        metrics_: The contents of ``metrics.json``. After :meth:`load`, only the cross-validated metrics.
        checkpoints_: The directory of the last fit's checkpoints, or ``None`` if it had no ``workspace``.

    >>> import networkx as nx
    >>> labels = ["left"] * 5 + [None, None] + ["right"] * 5
    >>> classifier = NodeClassifier("lp").fit(nx.path_graph(12), labels)
    >>> classifier.predict()[5:7].tolist()
    ['left', 'right']
    """

    task_names: ClassVar[tuple[str, ...]] = (CLASSIFICATION, MULTILABEL)

    @property
    def classes_(self) -> np.ndarray:
        return np.array(cast(ClassificationTask, self.task_).classes)

    def predict(self, graph: Any = None, **options: Any) -> np.ndarray:
        """Return each node's class, shape ``[num_nodes]``. See :meth:`answers` for the arguments and the node ids."""
        return self.answers(graph, **options).labels

    def predict_proba(self, graph: Any = None, **options: Any) -> np.ndarray:
        """Return calibrated probabilities, shape ``[num_nodes, num_classes]``. See :meth:`answers` for arguments."""
        return self.answers(graph, **options).values

    def score(self, graph: Any, y: Any = None, **options: Any) -> float:
        """Return the accuracy on labeled nodes that were not trained on. See :meth:`evaluate` for the arguments.

        For sets of labels, the score is micro-F1.

        Warns:
            SemigcnWarning: If all labeled nodes were trained on. The result is then the cross-validated accuracy of
                the fit, or NaN if it has none.
        """
        if self.task_.name == MULTILABEL:
            return self._compute_score("micro_f1", "micro-F1", graph, y, options)
        return self._compute_score("accuracy", "accuracy", graph, y, options)


@dataclass
class NodeRegressor(RegressorMixin, NodeEstimator[RegressionPredictions]):
    """Semi-supervised node regression with automatic model selection and conformal 90% prediction intervals.

    The parameters are those of :class:`NodeClassifier`, without ``balanced`` and ``task``. A long-tailed target is
    modeled on a logarithmic scale, and the prediction then estimates its median. ``metric`` is ``r2``, ``rmse`` or
    ``mae``; the first two turn that transform off, so that the prediction estimates the mean.

    >>> import networkx as nx
    >>> targets = [None if node == 10 else 2.5 * node for node in range(21)]
    >>> round(float(NodeRegressor("lp").fit(nx.path_graph(21), targets).predict()[10]))
    25
    """

    task_names: ClassVar[tuple[str, ...]] = (REGRESSION,)

    balanced: bool = field(default=False, init=False, repr=False)
    task: str = field(default=REGRESSION, init=False, repr=False)

    def predict(self, graph: Any = None, **options: Any) -> np.ndarray:
        """Return each node's prediction, shape ``[num_nodes]``. See :meth:`answers` for the arguments and node ids."""
        return self.answers(graph, **options).prediction

    def predict_interval(self, graph: Any = None, **options: Any) -> np.ndarray:
        """Return the bounds of the 90% intervals, shape ``[num_nodes, 2]``. See :meth:`answers` for the arguments."""
        return self.answers(graph, **options).values[:, 1:]

    def score(self, graph: Any, y: Any = None, **options: Any) -> float:
        """Return R², in the target's units, on labeled nodes that were not trained on. See :meth:`evaluate`.

        Warns:
            SemigcnWarning: If all labeled nodes were trained on. The result is then the cross-validated R² of the fit.
        """
        return self._compute_score("r2", "R²", graph, y, options)
