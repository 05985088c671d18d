"""The model file of ``Recommender``. ``metrics`` has the same keys as ``metrics.json``.

Version 2 allows a list of ids to hold integers, where version 1 has only strings. Version 3 allows item-item
weights instead of embeddings. No version needs a migration.
"""

from collections.abc import Container

from .schema import Schema
from .tensor_file import FileFormat

FORMAT = FileFormat(
    name="semigcn-recommender",
    version=3,
    title="model",
    remedy="pass an unmodified model.safetensors that semigcn recommend wrote",
)

MODEL = Schema("model", "options", "metrics", renamed={"users": "user_ids", "items": "item_ids"})
OPTIONS = Schema("recommender's options", "top", "dimensions", "layers", "learning_rate", "penalty", "epochs", "seed")
# indptr and indices are the CSR sparsity pattern of the interactions.
EMBEDDING_TENSORS = Schema(
    "list of tensors", "indptr", "indices", renamed={"users": "user_embeddings", "items": "item_embeddings"}
)
# The weight tensors are a CSR matrix of shape [num_items, num_items].
ITEM_WEIGHT_TENSORS = Schema("list of tensors", "indptr", "indices", "weight_values", "weight_indices", "weight_indptr")


def select_tensor_schema(keys: Container[str]) -> Schema:
    """Return the schema of a file whose tensors have these ``keys``."""
    return ITEM_WEIGHT_TENSORS if "weight_values" in keys else EMBEDDING_TENSORS
