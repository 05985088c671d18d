"""Train several runs of one model together, with the runs as a leading dimension of every parameter."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from threading import Event
from typing import cast

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.parallel import DistributedDataParallel

from ..graph.neighbor_sampler import NeighborSampler, SampledBlock, SamplingKey
from ..graph.views import GraphView
from ..kernels.backend import AdamState
from ..kernels.replay import Replay
from ..nn import GCN
from ..nn.models.gcn import NetworkInput
from ..nn.run_buffers import get_run_buffers
from ..utils.seeding import fork_rng
from .config import Sampling, Settings
from .inference import LayerwiseInference
from .label_masking import iter_label_folds, sample_target_weights
from .losses import Criterion, compute_loss_and_gradient
from .optimizer import apply_adam_step, compute_annealing_factor
from .sampling import get_layer_normalizations, make_batches, select_feature_rows
from .training_data import ForwardInputs, LabeledNodes, TrainingData

StateDict = dict[str, Tensor]


def _transpose_if_matrix(stacked: Tensor) -> Tensor:
    """Switch a stacked parameter between its shape in the module and its memory layout, without copying.

    A weight of shape ``[num_slots, out, in]`` is stored as ``[num_slots, in, out]``, the layout that the kernels read.
    """
    return stacked.mT if stacked.dim() == 3 else stacked


def _allocate_sample_weight(labeled_nodes: LabeledNodes | None, num_slots: int) -> Tensor | None:
    """Return a buffer for each slot's sample weights, or ``None`` if the nodes are weighted equally."""
    if labeled_nodes is None or labeled_nodes.sample_weight is None:
        return None
    return labeled_nodes.sample_weight[[0] * num_slots]


def _select_rows(tensor: Tensor | None, rows: list[int]) -> Tensor | None:
    return None if tensor is None else tensor[rows]


class _ConvolveModule(torch.nn.Module):
    """Exposes ``model.convolve`` as ``forward``, so that ``DistributedDataParallel`` can wrap it."""

    def __init__(self, model: GCN) -> None:
        super().__init__()
        self.model = model
        for parameter in model.parameters():
            # Autograd gives a dimension of size 1 an arbitrary stride, about which DDP would warn.
            if 1 in parameter.shape[1:]:
                parameter.register_hook(torch.empty_like(parameter).copy_)

    def forward(self, x: NetworkInput, views: Sequence[GraphView], rng_state: tuple[Tensor, Tensor]) -> Tensor:
        return self.model.convolve(x, views, rng_state)


class BatchedTrainer:
    """Trains a copy of a model whose parameters have a leading dimension of slots. Each slot holds one run.

    Args:
        model: The architecture, on the device of ``data``. It is not modified.
        data: The training and validation nodes.
        settings: The training hyperparameters.
        num_slots: The number of runs to train together. Neighbor sampling supports only one.
        replay: Whether to record an epoch and replay it, if the model and ``settings`` allow that.
        cancel_event: When set, a sampled epoch ends after its current batch.
    """

    def __init__(
        self, model: GCN, data: TrainingData, settings: Settings, num_slots: int, *, replay: bool, cancel_event: Event
    ) -> None:
        self._model = deepcopy(model)
        self._initialization_model = deepcopy(model).cpu()
        self._prediction_model = deepcopy(model)
        self._data = data
        self._settings = settings
        self._cancel_event = cancel_event
        self._deadline = math.inf
        self._can_replay = replay and model.supports_fused_kernel and not settings.sampling
        self._decayed_prefixes = tuple(f"convs.{layer_index}." for layer_index in range(settings.decayed_layers))
        self._weight_snapshots: list[StateDict] = []  # after each but the last epoch of the latest `train_epochs`
        self._sampler = None
        if isinstance(data.train.inputs, LayerwiseInference):
            self._sampler = NeighborSampler(data.train.inputs.graph, data.device)

        # The first dimension of each tensor below is the slot.
        self._seeds, self._steps = torch.zeros(2, num_slots, dtype=torch.int32, device=data.device)
        self._train_sample_weight = _allocate_sample_weight(data.train, num_slots)
        self._validation_sample_weight = _allocate_sample_weight(data.validation, num_slots)
        self._label_mask = data.train_masks[[0] * num_slots] if model.label_inputs else None
        self._regularizer_state: Tensor | None = None
        if settings.unlabelled:
            num_channels = model.layers[settings.unlabelled.layer].out_channels
            shape = (num_slots, num_channels, data.num_nodes)
            self._regularizer_state = torch.zeros(shape, dtype=data.dtype, device=data.device)
        adam_states = {}
        for name, parameter in model.named_parameters():
            stacked = _transpose_if_matrix(parameter.new_empty(num_slots, *parameter.shape)).contiguous()
            adam_states[name] = AdamState(stacked, torch.empty_like(stacked), torch.empty_like(stacked))
        buffers = {name: buffer.new_empty(num_slots, *buffer.shape) for name, buffer in get_run_buffers(model).items()}
        self._bind_weights(adam_states, buffers)

    def _bind_weights(self, adam_states: dict[str, AdamState], buffers: StateDict) -> None:
        """Give the model ``buffers``, and parameters that are views of ``adam_states``. Discard any recorded epoch."""
        self._adam_states = adam_states
        self._buffer_by_name = buffers
        self._replay = Replay(self._steps.device)
        self._parameter_by_name = {
            name: Parameter(_transpose_if_matrix(state.param)) for name, state in adam_states.items()
        }
        self._weight_by_name: StateDict = {**self._parameter_by_name, **buffers}
        for name, weight in self._weight_by_name.items():
            module_name, _, attribute_name = name.rpartition(".")
            setattr(self._model.get_submodule(module_name), attribute_name, weight)
        self._ddp_model = None
        if self._data.distributed_context.world_size > 1:
            self._ddp_model = DistributedDataParallel(_ConvolveModule(self._model), init_sync=False)

    @torch.no_grad()
    def reset_slot(self, slot: int, seed: int, split_index: int) -> None:
        """Start a new run in ``slot``, from the weights that ``reset_parameters`` samples under ``seed``."""
        with fork_rng(seed):
            self._initialization_model.reset_parameters()
        for name, initial_value in self._initialization_model.named_parameters():
            self._parameter_by_name[name][slot] = initial_value
            self._adam_states[name].exp_avg[slot] = 0
            self._adam_states[name].exp_avg_sq[slot] = 0
        for name, initial_buffer in get_run_buffers(self._initialization_model).items():
            self._buffer_by_name[name][slot] = initial_buffer
        self._seeds[slot] = seed
        self._steps[slot] = 0
        if self._train_sample_weight is not None:
            self._train_sample_weight[slot] = self._data.train.get_split_weight(split_index)
        if self._data.validation is not None and self._validation_sample_weight is not None:
            self._validation_sample_weight[slot] = self._data.validation.get_split_weight(split_index)
        if self._label_mask is not None:
            self._label_mask[slot] = self._data.train_masks[split_index]
        if self._regularizer_state is not None:
            self._regularizer_state[slot] = 0

    def get_slot_state(self, slot: int) -> dict[str, Tensor]:
        """Return views of one run's step count, regularizer state, buffers, parameters and Adam moments.

        A buffer is named ``buffer/<buffer name>``, and the last two ``<field of AdamState>/<parameter name>``.
        """
        slot_state = {"steps": self._steps[slot]}
        if self._regularizer_state is not None:
            slot_state["regularizer_state"] = self._regularizer_state[slot]
        for name, buffer in self._buffer_by_name.items():
            slot_state[f"buffer/{name}"] = buffer[slot]
        for name, adam_state in self._adam_states.items():
            for field_name, stacked in adam_state._asdict().items():
                slot_state[f"{field_name}/{name}"] = _transpose_if_matrix(stacked)[slot]
        return slot_state

    def load_slot_state(self, slot: int, saved_state: dict[str, Tensor]) -> None:
        """Resume a run from a saved :meth:`get_slot_state`. Call :meth:`reset_slot` with its seed and split first."""
        slot_state = self.get_slot_state(slot)
        for name, tensor in saved_state.items():
            slot_state[name].copy_(tensor)

    def convert_weights(self, weights: StateDict) -> StateDict:
        """Copy one run's saved weights to the device and the memory layout of :meth:`copy_weights`."""
        return {name: self._weight_by_name[name].detach()[0].clone().copy_(weight) for name, weight in weights.items()}

    def select_slots(self, slots: list[int]) -> None:
        """Keep only ``slots``, and renumber them from 0 in the given order."""
        self._seeds = self._seeds[slots]
        self._steps = self._steps[slots]
        self._train_sample_weight = _select_rows(self._train_sample_weight, slots)
        self._validation_sample_weight = _select_rows(self._validation_sample_weight, slots)
        self._label_mask = _select_rows(self._label_mask, slots)
        self._regularizer_state = _select_rows(self._regularizer_state, slots)
        adam_states = {
            name: AdamState(state.param[slots], state.exp_avg[slots], state.exp_avg_sq[slots])
            for name, state in self._adam_states.items()
        }
        self._bind_weights(adam_states, {name: buffer[slots] for name, buffer in self._buffer_by_name.items()})

    def copy_weights(self, slot: int, epochs_ago: int) -> StateDict:
        """Return a copy of one run's parameters and buffers, in the kernels' memory layout.

        Args:
            slot: The run's slot.
            epochs_ago: 0 for the current weights. It must be less than the ``num_epochs`` of the latest
                :meth:`train_epochs`.
        """
        stacked_weights = self._weight_snapshots[-epochs_ago] if epochs_ago else self._weight_by_name
        return {name: weight.detach()[slot].clone() for name, weight in stacked_weights.items()}

    @torch.no_grad()
    def predict_logits(self, weights: StateDict, split_index: int) -> Tensor:
        """Return the logits of the nodes to predict under one run's ``weights``.

        A model with label inputs reads the training labels of ``split_index``, but never a node's own.
        """
        for name, parameter in self._prediction_model.named_parameters():
            parameter.data = weights[name]
        for name, buffer in get_run_buffers(self._prediction_model).items():
            buffer.copy_(weights[name])
        data = self._data
        if self._label_mask is None:
            return data.prediction_inputs.compute_logits(self._prediction_model)

        def compute_logits(is_visible: Tensor) -> Tensor:
            return data.attach_labels(data.prediction_inputs, is_visible).compute_logits(self._prediction_model)

        train_mask = data.train_masks[split_index]
        logits = compute_logits(train_mask)
        for is_predicted, is_visible in iter_label_folds(train_mask.nonzero()[:, 0], train_mask):
            rows = is_predicted if data.prediction_nodes is None else is_predicted[data.prediction_nodes]
            if rows.any():
                logits = torch.where(rows.unsqueeze(-1).to(logits.device), compute_logits(is_visible), logits)
        return logits

    def train_epochs(self, num_epochs: int, deadline: float = math.inf) -> list[list[float]]:
        """Train every slot for ``num_epochs`` epochs, and read the losses from the device only at the end.

        In a single process, a sampled epoch ends after the batch in which ``time.monotonic()`` passes ``deadline``.

        Returns:
            The validation losses, or the training losses if there are no validation nodes, indexed ``[epoch][slot]``.
        """
        self._weight_snapshots = []
        self._deadline = deadline if self._data.distributed_context.world_size == 1 else math.inf
        losses = []
        for num_remaining_epochs in reversed(range(num_epochs)):
            loss = self._replay(self._train_epoch) if self._can_replay else self._train_epoch()
            if num_remaining_epochs:  # the next epoch overwrites the weights and, if it is replayed, the loss
                snapshot = {name: weight.detach().clone() for name, weight in self._weight_by_name.items()}
                self._weight_snapshots.append(snapshot)
                loss = loss.clone()
            losses.append(loss)
        return torch.stack(losses).tolist() if num_epochs > 1 else [loss.tolist()]

    def _train_epoch(self) -> Tensor:
        """Train every slot for one epoch, and return its validation loss, or else its training loss, ``[num_slots]``.

        This is the function that is recorded and replayed. See :class:`Replay` for what it may do.
        """
        data = self._data
        inputs, criterion, _ = data.train
        if isinstance(inputs, LayerwiseInference):
            loss, squared_norms = self._train_sampled_batches(inputs, criterion, self._train_sample_weight)
        else:
            loss, squared_norms = self._train_step(inputs, criterion, self._train_sample_weight)
        if data.validation is None:
            return data.distributed_context.all_reduce_mean(loss)

        settings = self._settings
        inputs, criterion, _ = data.validation
        if self._label_mask is not None:
            inputs = data.attach_labels(inputs, self._label_mask)
        with torch.no_grad():
            loss, _ = criterion(inputs.compute_logits(self._model), self._validation_sample_weight)
            if settings.stopping and settings.stopping.includes_l2_penalty:
                for partial_sums in squared_norms:
                    loss.add_(partial_sums.sum(1), alpha=settings.weight_decay / 2)
            # Every process gets the same value, so that rounding cannot stop one before the others.
            return data.distributed_context.all_reduce_mean(loss)

    def _train_sampled_batches(
        self, full_inputs: LayerwiseInference, criterion: Criterion, sample_weight: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Take one step per sampled mini-batch, in one pass over the training nodes of the only slot.

        Returns:
            The epoch's training loss and the last step's squared norms, as for :meth:`_train_step`. In distributed
            training, the true loss is the mean of the returned loss over the processes.
        """
        nodes = cast(Tensor, full_inputs.nodes)
        sampling = cast(Sampling, self._settings.sampling)
        sampler = cast(NeighborSampler, self._sampler)
        rank, world_size = self._data.distributed_context
        if sample_weight is None:
            sample_weight = nodes.new_full((1, len(nodes)), 1 / len(nodes), dtype=self._data.dtype)
        split_indices = sample_weight[0].nonzero()[:, 0]  # the indices in `nodes` of this run's training nodes
        normalizations = get_layer_normalizations(self._model, full_inputs.graph)
        seed = int(self._seeds)
        first_step = int(self._steps)
        batches = make_batches(len(split_indices), sampling.batch_size, seed, first_step)

        losses = []
        for step, batch in enumerate(batches, first_step):
            batch_fraction = len(batch) / len(split_indices)
            local_batch = batch[rank::world_size]
            if len(local_batch):
                weight_scale = world_size / batch_fraction
            else:  # a process without nodes must still join the step's all-reduce
                local_batch = batch[:1]
                weight_scale = 0.0
            indices = split_indices[local_batch]
            key = SamplingKey(sampling.fanout, seed, step) if sampling.fanout else None
            blocks = sampler.sample_blocks(nodes[indices].to(full_inputs.graph.nodes), normalizations, key)
            x = select_feature_rows(full_inputs.x, blocks[0].input_nodes).to(full_inputs.device)
            inputs = ForwardInputs(x, blocks, output_index=None)
            batch_weight = sample_weight[:, indices] * weight_scale
            loss, squared_norms = self._train_step(inputs, criterion.select_nodes(indices), batch_weight, len(batches))
            losses.append(batch_fraction * loss)
            if self._cancel_event.is_set() or time.monotonic() >= self._deadline:
                break
        for buffer in self._buffer_by_name.values():  # the last step updated it from this process's nodes
            buffer.copy_(self._data.distributed_context.all_reduce_mean(buffer))
        return torch.stack(losses).sum(0), squared_norms

    def _train_step(
        self, inputs: ForwardInputs, criterion: Criterion, sample_weight: Tensor | None, steps_per_epoch: int = 1
    ) -> tuple[Tensor, list[Tensor]]:
        """Take one Adam step in every slot.

        Returns:
            The loss before the step, ``[num_slots]``, and the squared norm of each decayed weight matrix after
            it, as partial sums ``[num_slots, num_partial_sums]``.
        """
        settings = self._settings
        self._steps += 1
        if self._label_mask is not None:
            inputs, sample_weight = self._split_labels(inputs, self._label_mask, sample_weight)
        loss, grads = self._compute_gradients(inputs, criterion, sample_weight)
        annealing_factor = compute_annealing_factor(settings, self._steps, steps_per_epoch, self._data.dtype)
        squared_norms = []
        with torch.no_grad():
            for (name, state), grad in zip(self._adam_states.items(), grads, strict=True):
                is_matrix = grad.dim() >= 3  # or a stack of matrices
                is_decayed = self._model.decays_all_parameters or (
                    is_matrix and name.startswith(self._decayed_prefixes)
                )
                flat_state = AdamState(*(tensor.view(len(tensor), -1) for tensor in state))
                flat_grad = _transpose_if_matrix(grad).reshape(len(grad), -1)
                squared_norm = apply_adam_step(
                    flat_state, flat_grad, self._steps, settings, is_decayed, annealing_factor
                )
                del flat_grad  # it may be a copy
                if squared_norm is not None:
                    squared_norms.append(squared_norm)
        return loss, squared_norms

    def _split_labels(
        self, inputs: ForwardInputs, label_mask: Tensor, sample_weight: Tensor | None
    ) -> tuple[ForwardInputs, Tensor]:
        """Return ``inputs`` with a random part of the training labels, and sample weights for the loss on the rest."""
        data = self._data
        rng_state = (self._seeds, self._steps)
        first_view = inputs.views[0]
        if isinstance(first_view, SampledBlock):  # the output nodes are a prefix of its nodes
            nodes = first_view.nodes
            target_weights = sample_target_weights(nodes, rng_state, data.dtype)
            inputs = data.attach_labels(inputs, label_mask[:, nodes] & (target_weights == 0), nodes)
            target_weights = target_weights[:, : inputs.views[-1].num_nodes]
        else:
            nodes = torch.arange(data.num_nodes, device=data.device)
            target_weights = sample_target_weights(nodes, rng_state, data.dtype)
            inputs = data.attach_labels(inputs, label_mask & (target_weights == 0))
            target_weights = inputs.select_outputs(target_weights.unsqueeze(-1)).squeeze(-1)
        return inputs, target_weights * (1 / target_weights.size(1) if sample_weight is None else sample_weight)

    def _compute_gradients(
        self, inputs: ForwardInputs, criterion: Criterion, sample_weight: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return each slot's loss, and each parameter's gradient of that plus the regularizer.

        The gradients exclude weight decay, which the Adam kernel adds.
        """
        rng_state = (self._seeds, self._steps)
        if self._ddp_model is not None:
            logits = self._ddp_model(inputs.x, inputs.views, rng_state)
            loss, grad_logits = compute_loss_and_gradient(criterion, logits, sample_weight)
            self._ddp_model.zero_grad()
            logits.backward(grad_logits)
            return loss, tuple(cast(Tensor, parameter.grad) for parameter in self._parameter_by_name.values())

        activations = list(self._model.iter_activations(inputs.x, inputs.views, rng_state))
        logits = inputs.select_outputs(activations[-1])
        loss, grad_logits = compute_loss_and_gradient(criterion, logits, sample_weight)
        outputs = [logits]
        grad_outputs = [grad_logits]
        regularizer = self._settings.unlabelled
        compute_regularizer_gradient = self._data.regularizer_gradient
        if regularizer and compute_regularizer_gradient and self._regularizer_state is not None:
            layer_output = activations[regularizer.layer]
            outputs.append(layer_output)
            grad_outputs.append(
                compute_regularizer_gradient(layer_output.detach(), self._regularizer_state, self._steps)
            )
        del activations  # so that the backward pass can free them
        return loss, torch.autograd.grad(outputs, list(self._parameter_by_name.values()), grad_outputs)
