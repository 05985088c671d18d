"""The contents of ``Recommender.metrics_`` and of its ``metrics.json``. The keys are public."""

from typing import NotRequired, TypedDict


class CandidateMetrics(TypedDict):
    """The results of one model. ``recall`` and ``ndcg`` are measured on the test interactions.

    ``epochs`` and ``hyperparameters`` were selected on the validation interactions. Model files before format version 3
    have no ``hyperparameters``.
    """

    model: str
    title: str
    recall: float
    ndcg: float
    validation_recall: float
    epochs: int
    hyperparameters: NotRequired[dict[str, float]]


class RecommenderMetrics(TypedDict):
    """The selected model with its test metrics at rank ``k``, all candidates, and the size of the data.

    ``notes`` say how the interactions were read, and why EASE was skipped if it was.
    """

    model: str
    recall: float
    ndcg: float
    k: int
    candidates: list[CandidateMetrics]
    users: int
    items: int
    interactions: int
    tested_users: int
    notes: list[str]
