"""Full-batch training: correctness, invariance to execution options, early stopping and input validation."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from semigcn import GCN, kernels, train
from semigcn.data import normalise_rows
from semigcn.errors import InputError, TrainingError
from semigcn.kernels import reference
from semigcn.kernels.cpu import buffer_pool
from semigcn.training import AuthorsRule, Execution, Patience, Settings, trainer

import oracle
from graphs import LAYERS, make_community_graph

DATA = make_community_graph()
FIXED_EPOCHS = Settings(epochs=8, stopping=None)
EARLY_STOPPING = Settings(epochs=80, learning_rate=0.05, stopping=Patience(3))

parametrize_density = pytest.mark.parametrize("density", [0.05, 0.5], ids=["sparse", "dense"])


def build_model(layer_name="gcn", num_layers=2, **options):
    return GCN(40, 8, 3, num_layers, layer=LAYERS[layer_name], **options).double()


def assert_same_runs(actual, expected, **tolerance):
    def get_metadata(runs):
        return [(run.seed, run.epochs, run.kept_epoch) for run in runs]

    def get_values(runs):
        return [(run.losses, run.logits, run.weights) for run in runs]

    assert get_metadata(actual) == get_metadata(expected)
    assert_close(get_values(actual), get_values(expected), **tolerance)


@pytest.mark.parametrize("layer_name", LAYERS)
def test_training_matches_torch_adam_on_dense_matrices(backend, layer_name):
    model = build_model(layer_name, dropout=0, bias=True)
    settings = Settings(epochs=8, learning_rate=0.02, weight_decay=0.1, stopping=AuthorsRule())
    [run] = train(model, DATA, [3], settings)

    torch.manual_seed(3)
    model.cpu().reset_parameters()
    model.to(DATA.x.device)
    adjacency = oracle.to_dense_adjacency(DATA.edge_index, DATA.edge_weight, 150)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    def compute_loss(mask):
        squared_norm = sum(weight.square().sum() for weight in model.convs[0].parameters() if weight.dim() == 2)
        logits = oracle.apply_network(model, adjacency, DATA.x)
        return cross_entropy(logits[mask], DATA.y[mask]) + 0.1 * squared_norm / 2

    expected_losses = []
    for _ in range(8):
        optimizer.zero_grad()
        compute_loss(DATA.train_mask).backward()
        optimizer.step()
        expected_losses.append(compute_loss(DATA.val_mask).item())
    assert_close(run.losses, expected_losses)
    assert_close(run.weights, dict(model.state_dict()))
    assert_close(run.logits, oracle.apply_network(model, adjacency, DATA.x).detach())


@parametrize_density
@pytest.mark.parametrize("layer_name", LAYERS)
def test_pruned_and_replayed_training_matches_eager_full_graph_training(layer_name, density):
    model = build_model(layer_name, num_layers=3, residual=True, bias=True)
    data = make_community_graph(density=density)
    nodes = torch.tensor([140, 3, 140, 77])
    expected = train(model, data, [0, 1], FIXED_EPOCHS, predict=nodes, execution=Execution(prune=False, replay=False))
    actual = train(model, data, [0, 1], FIXED_EPOCHS, predict=nodes)
    assert_same_runs(actual, expected)


def test_pruned_training_matches_full_graph_training_on_cora(cora):
    model = GCN(1433, 16, 7).double()
    data = normalise_rows(cora.data)
    expected = train(model, data, [0, 1], FIXED_EPOCHS, execution=Execution(prune=False))
    assert_same_runs(train(model, data, [0, 1], FIXED_EPOCHS), expected)


def test_replay_supports_pooled_buffers_allocated_outside_torch(monkeypatch):
    expected = train(build_model(), DATA, [0], FIXED_EPOCHS)
    monkeypatch.setattr(buffer_pool, "MIN_POOLED_BYTES", 1)
    assert_same_runs(train(build_model(), DATA, [0], FIXED_EPOCHS), expected)


@pytest.mark.parametrize("layer_name", ["gcn", "cheb2", "learned-loop"])
def test_batched_runs_match_individual_runs(backend, layer_name):
    model = build_model(layer_name)
    seeds = [5, 0, 9, 2, 7, 1, 4]
    expected = [train(model, DATA, [seed], EARLY_STOPPING)[0] for seed in seeds]
    assert len({run.epochs for run in expected}) > 2  # so that slots are refilled and dropped
    for runs_at_once in (2, 7):
        actual = train(model, DATA, seeds, EARLY_STOPPING, execution=Execution(runs_at_once=runs_at_once))
        assert_same_runs(actual, expected)


@pytest.mark.parametrize("stopping", [Patience(3), AuthorsRule(), None], ids=str)
def test_results_do_not_depend_on_epochs_at_once(stopping):
    model = build_model()
    settings = replace(EARLY_STOPPING, epochs=45, stopping=stopping)
    expected = train(model, DATA, range(7), settings, execution=Execution(runs_at_once=2, epochs_at_once=1))
    actual = train(model, DATA, range(7), settings, execution=Execution(runs_at_once=2, epochs_at_once=10))
    assert_same_runs(actual, expected)


def test_empty_slots_do_not_affect_the_remaining_runs(monkeypatch):
    expected = train(build_model(), DATA, range(7), EARLY_STOPPING)
    plan_workers = trainer.plan_workers

    def plan_with_empty_slots(*args):
        return plan_workers(*args)._replace(num_workers=1, num_slots=6, epochs_at_once=4, min_slot_occupancy=0.5)

    monkeypatch.setattr(trainer, "plan_workers", plan_with_empty_slots)
    assert_same_runs(train(build_model(), DATA, range(7), EARLY_STOPPING), expected)


@parametrize_density
def test_every_backend_matches_the_reference_backend(any_backend, monkeypatch, set_num_threads, density):
    set_num_threads(1)  # Triton's interpreter is not thread-safe
    model = build_model(bias=True)
    data = make_community_graph(density=density)
    settings = replace(FIXED_EPOCHS, epochs=4)
    actual = train(model, data, [0, 1], settings)

    monkeypatch.setattr(kernels, f"_load_{data.x.device.type}_backend", lambda: reference)
    expected = train(model, data, [0, 1], settings, execution=Execution(replay=False))
    assert_same_runs(actual, expected)


def test_results_do_not_depend_on_the_thread_count(set_num_threads):
    runs_by_thread_count = {}
    for num_threads in (1, 3):
        set_num_threads(num_threads)
        runs_by_thread_count[num_threads] = train(build_model(), DATA, range(5), EARLY_STOPPING)
        assert torch.get_num_threads() == num_threads
    assert_same_runs(runs_by_thread_count[1], runs_by_thread_count[3])


def test_training_is_deterministic_and_leaves_the_model_and_rng_unchanged():
    model = build_model().float()
    initial_weights = deepcopy(model.state_dict())
    initial_rng_state = torch.get_rng_state()
    expected = train(model, DATA, range(12), EARLY_STOPPING)
    actual = train(model, DATA, range(12), EARLY_STOPPING)
    assert_same_runs(actual, expected, rtol=0, atol=0)
    assert_close(model.state_dict(), initial_weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), initial_rng_state)


def test_concurrent_calls_match_a_single_call(set_num_threads):
    model = build_model()
    expected = train(model, DATA, [0, 1], FIXED_EPOCHS)
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(lambda _: train(model, DATA, [0, 1], FIXED_EPOCHS), range(40)):
            assert_same_runs(actual, expected)


def test_patience_restores_the_best_weights():
    model = build_model()
    [run] = train(model, DATA, [0], EARLY_STOPPING)
    assert run.epochs == run.kept_epoch + 3
    assert run.losses[run.kept_epoch - 1] == min(run.losses)

    [run_to_best_epoch] = train(model, DATA, [0], replace(EARLY_STOPPING, epochs=run.kept_epoch, stopping=None))
    assert_close(run.weights, run_to_best_epoch.weights)

    model.load_state_dict(run.weights)
    assert_close(model.eval()(DATA.x, DATA.edge_index, DATA.edge_weight).detach(), run.logits)
    assert cross_entropy(run.logits[DATA.val_mask], DATA.y[DATA.val_mask]) == pytest.approx(min(run.losses))


def test_authors_rule_compares_with_the_mean_of_ten_losses_from_epoch_twelve():
    stopping = AuthorsRule()
    assert not stopping.should_stop([1.0] * 10 + [9.0], best_epoch=1)
    assert stopping.should_stop([100.0, *range(1, 11), 5.6], best_epoch=1)
    assert not stopping.should_stop([0.0, *range(1, 11), 5.5], best_epoch=1)


def test_authors_rule_stops_early_and_keeps_the_last_epoch():
    [run] = train(build_model(), DATA, [0], replace(EARLY_STOPPING, stopping=AuthorsRule()))
    assert run.kept_epoch == run.epochs < 80


def test_labels_outside_the_masks_are_never_read():
    masked_data = copy(DATA)
    masked_data.y = DATA.y.masked_fill(~(DATA.train_mask | DATA.val_mask), -1)
    actual = train(build_model(), masked_data, [0], EARLY_STOPPING)
    expected = train(build_model(), DATA, [0], EARLY_STOPPING)
    assert_same_runs(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
def test_results_do_not_depend_on_the_callers_grad_mode(grad_mode):
    model = build_model()
    with grad_mode():
        actual = train(model, make_community_graph(), [0], FIXED_EPOCHS)
    assert_same_runs(actual, train(model, DATA, [0], FIXED_EPOCHS))


def test_lazy_layers_match_layers_with_explicit_sizes():
    actual = train(GCN(-1, 8, 3).double(), DATA, [0], FIXED_EPOCHS)
    assert_same_runs(actual, train(build_model(), DATA, [0], FIXED_EPOCHS))


def test_no_seeds_give_no_runs():
    assert train(build_model(), DATA, []) == []


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("train_mask", torch.zeros(150, dtype=torch.bool), "selects no node"),
        ("train_mask", DATA.train_mask.long(), "boolean mask"),
        ("val_mask", None, "needs validation nodes"),
        ("y", None, "no 'y'"),
        ("y", DATA.y - 1, "node 0 in train_mask has the label -1"),
        ("y", DATA.y.float(), "one class index"),
        ("x", DATA.x[:, :5], "5 channels"),
        ("x", torch.ones(150, 5), "5 channels"),
    ],
)
def test_invalid_data_raises_input_error(name, value, message):
    data = copy(DATA)
    setattr(data, name, value)
    with pytest.raises(InputError, match=message):
        train(build_model(), data)


def test_a_non_finite_loss_raises_training_error():
    data = copy(DATA)
    data.x = DATA.x * torch.nan
    with pytest.raises(TrainingError, match="became nan at epoch 1"):
        train(build_model(), data, range(4))
