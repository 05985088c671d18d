"""Hash everything that determines a run's result, so that a checkpoint is resumed only by the run that wrote it."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import torch
import xxhash
from torch import Tensor
from torch_geometric.data import Data

from ..nn import GCN
from ..nn.run_buffers import get_run_buffers
from .config import Settings

_SCALAR_TYPES = (bool, int, float, str, type(None))
# Fields that were added to ``Settings`` after checkpoints were first hashed. At their defaults, they change no hash.
_ADDED_SETTINGS = ("decoupled_weight_decay", "annealing_fraction")


def compute_run_fingerprints(model: GCN, data: Data, settings: Settings, seeds: Sequence[int]) -> list[str]:
    """Return a hash for each run, of the architecture, the graph, the labels, the settings and the run's seed.

    The nodes to predict, the model's current weights and the device are left out: a checkpoint holds no logits, and
    each run initializes its own weights. So are the labels outside the masks, which training never reads.

    Args:
        model: The architecture, with its lazy layers initialized.
        data: The validated graph, as for :func:`~semigcn.train`.
        settings: The training hyperparameters.
        seeds: The seed of each run.
    """
    masks = [data[name] for name in ("train_mask", "val_mask") if name in data]
    is_read = torch.column_stack(masks).any(dim=1).to(data.y.device)
    edge_values = data.get("edge_type" if model.uses_edge_types else "edge_weight")
    descriptions = [_describe_settings(settings), *map(repr, _describe_modules(model))]
    digest = xxhash.xxh3_64(f"[{', '.join(descriptions)}]".encode())
    run_buffers = get_run_buffers(model)
    shared_buffers = [buffer for name, buffer in model.named_buffers() if name not in run_buffers]
    for value in [data.x, data.edge_index, edge_values, data.y[is_read], *masks, *shared_buffers]:
        digest.update(b"next")
        for tensor in _iter_dense_tensors(value):
            digest.update(f"{tensor.dtype}{list(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return [xxhash.xxh3_64_hexdigest(f"{digest.hexdigest()} {seed}".encode()) for seed in seeds]


def _describe_settings(settings: Settings) -> str:
    """Return ``repr(settings)``, without those of ``_ADDED_SETTINGS`` that have their default values."""
    description = repr(settings)
    for field in fields(settings):
        if field.name in _ADDED_SETTINGS and getattr(settings, field.name) == field.default:
            description = description.replace(f", {field.name}={getattr(settings, field.name)!r}", "")
    return description


def _describe_modules(model: GCN) -> Iterator[object]:
    """Yield each module's class name, public scalar attributes and parameter shapes."""
    for name, module in model.named_modules():
        yield name, type(module).__qualname__
        for key, value in sorted(vars(module).items()):
            items = value if isinstance(value, list | tuple) else [value]
            is_scalar = all(isinstance(item, _SCALAR_TYPES) for item in items)
            if is_scalar and key != "training" and not key.startswith("_"):
                yield key, value
        for key, parameter in module.named_parameters(recurse=False):
            yield key, parameter.dtype, list(parameter.shape)


def _iter_dense_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the dense tensors that hold a dense or sparse tensor, a ``SparseTensor``, or ``None``."""
    if value is None:
        return
    if not isinstance(value, Tensor):
        yield from (tensor for tensor in value.coo() if tensor is not None)
    elif value.layout is torch.strided:
        yield value.as_tensor() if hasattr(value, "as_tensor") else value  # PyG's EdgeIndex
    else:
        coalesced = value.to_sparse_coo().coalesce()
        yield coalesced.indices()
        yield coalesced.values()
