"""The structure of ``metrics.json`` and ``NodeClassifier.metrics_``. The keys are public and never change.

An estimate that cannot be made is ``None``.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from .metric_names import MetricKey

# A class as it appears in the label column.
Label = str | int | float | bool
# The metrics of any task.
Metrics = Mapping[str, Any]


class Scores(TypedDict):
    """The scalar metrics. Means over classes leave out the classes whose scores are ``None``.

    With two classes, ``f1``, ``roc_auc`` and ``average_precision`` are those of the positive class. With more, they
    are unweighted means of one-vs-rest scores. ``log_loss`` is in nats.
    """

    accuracy: float | None
    balanced_accuracy: float | None
    f1: float | None
    macro_f1: float | None
    roc_auc: float | None
    average_precision: float | None
    log_loss: float | None


class Headline(TypedDict):
    """The metric to report first, with its 95% interval and its value for the majority baseline."""

    metric: MetricKey
    value: float | None
    interval: list[float] | None
    baseline: float | None


class CandidateMetrics(TypedDict):
    """One model's cross-validated scores after calibration, and its weight. ``score`` is the headline metric."""

    model: str
    title: str
    accuracy: float | None
    macro_f1: float | None
    log_loss: float | None
    score: float | None
    weight: float


# ``held_out`` is the support of the scores, and ``labels`` the number of all labeled nodes of the class.
ClassMetrics = TypedDict(
    "ClassMetrics",
    {
        "class": Label,
        "held_out": int,
        "precision": float | None,
        "recall": float | None,
        "f1": float | None,
        "labels": int,
    },
)


class ThresholdRow(TypedDict):
    """The number of nodes whose probability of a class is at least ``threshold``, and their precision and recall."""

    threshold: float
    predicted: int
    precision: float | None
    recall: float


# ``threshold``, ``precision`` and ``recall`` have an element per point, in the order of increasing recall.
PrecisionRecallCurve = TypedDict(
    "PrecisionRecallCurve",
    {
        "class": Label,
        "prevalence": float,
        "threshold": list[float],
        "precision": list[float],
        "recall": list[float],
        "table": list[ThresholdRow],
    },
)


class CalibrationBin(TypedDict):
    """The number, mean confidence and accuracy of the predictions in one bin of a reliability diagram."""

    count: int
    confidence: float
    accuracy: float


class ClassificationMetrics(Scores):
    """The metrics of predictions for ``held_out_labels`` labeled nodes that the model was not trained on.

    ``baseline`` predicts the majority class of the training labels, with their class frequencies as probabilities.
    ``positive_class`` is the rarer of two classes, or ``None`` if there are more. ``confusion`` has a
    ``[true class index, predicted class index, count]`` triple for each nonzero entry.
    """

    headline: Headline
    baseline: Scores
    positive_class: Label | None
    accuracy_interval: list[float] | None
    held_out_labels: int
    calibration_error: float | None
    calibration: list[CalibrationBin]
    classes: list[ClassMetrics]
    confusion: list[list[int]]
    precision_recall: list[PrecisionRecallCurve]


class GraphGain(TypedDict):
    """The paired differences from a baseline, with 95% intervals. A positive gain favors the graph.

    ``gain`` and ``interval`` refer to accuracy, and ``baseline_score`` to the headline metric. ``helps`` follows from
    the gain in log loss, and is ``None`` if that is inconclusive.
    """

    gain: float | None
    interval: list[float] | None
    log_loss_gain: float | None
    log_loss_interval: list[float] | None
    baseline_score: float | None
    helps: bool | None


class ValidationScheme(TypedDict):
    """How labels were held out: a name such as ``random``, ``grouped`` or ``temporal``, and sentences for the user."""

    scheme: str
    description: str


class CrossValidationMetrics(ClassificationMetrics):
    """The cross-validated estimate, which the model file also stores.

    ``graph`` and ``neighbours`` are the gains over the models that ignore the graph and the neighbors. Only a search
    has them. ``decision_rule`` describes how a class is chosen, and ``test`` has the metrics of the user's test split.
    A model file of version 1 or 2 has only the keys of its release.
    """

    task: NotRequired[str]
    model: str
    decision_rule: str
    candidates: list[CandidateMetrics]
    verdict: str
    graph: NotRequired[GraphGain]
    neighbours: NotRequired[GraphGain]
    validation: NotRequired[ValidationScheme]
    test: NotRequired[ClassificationMetrics]


class GraphStats(TypedDict):
    """Statistics of the graph. ``homophily`` is the fraction of edges between labeled nodes that stay in a class."""

    nodes: int
    edges: int
    labelled_nodes: int
    directed: bool
    weighted: bool
    edge_types: int
    components: int
    lone_nodes: int
    nodes_with_no_path_to_a_label: int
    nodes_only_in_the_edges: int
    repeated_edges: int
    loops: int
    homophily: float | None
    homophily_by_chance: float | None


class ColumnSummary(TypedDict):
    """The type that a column is encoded as. For the type ``ignore``, ``remark`` gives the reason."""

    column: str
    kind: str
    remark: str


class PossibleLabelError(TypedDict):
    """A node whose ``given`` label differs from its confident out-of-fold prediction, ``label``."""

    id: str
    given: Label
    label: Label
    confidence: float


class LabelingSuggestion(TypedDict):
    """An unlabeled node with its predicted ``label`` and its degree."""

    id: str
    label: Label
    confidence: float
    neighbours: int


class Diagnostics(TypedDict):
    """What a fit reports about its data. The model file does not store it."""

    data: GraphStats
    columns: list[ColumnSummary]
    notes: list[str]
    sampling: str | None
    warnings: list[str]
    labels_that_look_wrong: Sequence[Mapping[str, Any]]
    worth_labelling_next: Sequence[Mapping[str, Any]]
    training_losses: dict[str, list[float]]


class FitMetrics(CrossValidationMetrics, Diagnostics):
    """The contents of ``metrics.json`` for single-label classification."""

    importance: Mapping[str, Any] | None
