"""Write and read the model file of the recommender. Its keys are defined in ``serialization/recommender.py``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from ...serialization import recommender as schemas
from ...serialization.schema import report_schema_errors
from .ranking import ItemItemWeights, RankingModel, UserItemEmbeddings
from .results import RecommenderMetrics
from .splitting import Interactions


class SavedRecommender(NamedTuple):
    """The contents of a model file.

    Args:
        options: The constructor arguments of ``Recommender``, except for ``device`` and ``max_memory``.
        interactions: The ids, and the interactions that are excluded from recommendations.
        model: The selected model.
        metrics: The value of ``metrics_``. Its ``notes`` are not stored.
    """

    options: Mapping[str, Any]
    interactions: Interactions
    model: RankingModel
    metrics: RecommenderMetrics


def serialize_recommender(saved: SavedRecommender) -> bytes:
    """Return the contents of a safetensors model file."""
    description = {
        "options": schemas.OPTIONS.encode(saved.options),
        "user_ids": saved.interactions.user_ids.to_pylist(),
        "item_ids": saved.interactions.item_ids.to_pylist(),
        "metrics": {**saved.metrics, "notes": []},
    }
    tensors = {
        "indptr": torch.as_tensor(saved.interactions.matrix.indptr),
        "indices": torch.as_tensor(saved.interactions.matrix.indices),
    }
    if isinstance(saved.model, ItemItemWeights):
        schema = schemas.ITEM_WEIGHT_TENSORS
        tensors["weight_values"] = torch.as_tensor(saved.model.matrix.data)
        tensors["weight_indices"] = torch.as_tensor(saved.model.matrix.indices).int()
        tensors["weight_indptr"] = torch.as_tensor(saved.model.matrix.indptr)
    else:
        schema = schemas.EMBEDDING_TENSORS
        # The two are views of one tensor, and safetensors rejects shared storage.
        tensors["user_embeddings"] = saved.model.users.clone()
        tensors["item_embeddings"] = saved.model.items.clone()
    return schemas.FORMAT.to_bytes(schemas.MODEL.encode(description), schema.encode(tensors))


def read_recommender(path: Path, device: torch.device) -> SavedRecommender:
    """Read a model file, and move its embeddings to ``device``.

    Raises:
        InputError: If the file is missing or corrupt, or is not a recommender of a supported format version.
    """
    contents = schemas.FORMAT.read(path)
    with report_schema_errors(path):
        description = schemas.MODEL.decode(contents.description)
        options = schemas.OPTIONS.decode(description["options"])
        tensors = schemas.select_tensor_schema(contents.tensors).decode(contents.tensors)

    user_ids = pa.array(description["user_ids"])
    item_ids = pa.array(description["item_ids"])
    indices = tensors["indices"].numpy()
    indptr = tensors["indptr"].numpy()
    values = np.ones(len(indices), np.float32)
    matrix = sparse.csr_array((values, indices, indptr), shape=(len(user_ids), len(item_ids)))
    matrix.check_format()
    return SavedRecommender(
        options=options,
        interactions=Interactions(user_ids, item_ids, matrix),
        model=_build_model(tensors, len(item_ids), device),
        metrics=description["metrics"],
    )


def _build_model(tensors: Mapping[str, torch.Tensor], num_items: int, device: torch.device) -> RankingModel:
    if "user_embeddings" in tensors:
        return UserItemEmbeddings(tensors["user_embeddings"].to(device), tensors["item_embeddings"].to(device))
    arrays = tuple(tensors[name].numpy() for name in ("weight_values", "weight_indices", "weight_indptr"))
    matrix = sparse.csr_array(arrays, shape=(num_items, num_items))
    matrix.check_format()
    return ItemItemWeights(matrix)
