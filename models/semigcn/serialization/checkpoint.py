"""The file format of one training run's checkpoint."""

from .schema import Schema
from .tensor_file import FileFormat

FORMAT = FileFormat("semigcn-checkpoint", 1, "checkpoint", "delete it to restart that run from its first epoch")

PROGRESS = Schema("run's progress", "losses", "best_epoch", "kept_epoch", renamed={"ended": "is_finished"})

# A tensor's key is "steps", "memory", or "<prefix>/<parameter or buffer name>" with one of the other prefixes.
TENSOR_PREFIXES = Schema(
    "list of tensors",
    "steps",
    "buffer",
    renamed={
        "memory": "regularizer_state",
        "weights": "param",
        "mean": "exp_avg",
        "square": "exp_avg_sq",
        "kept": "kept_weights",
    },
)
