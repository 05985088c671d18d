"""The squared error and the binary cross-entropy in ``train``, against torch's losses and optimizer."""

from copy import deepcopy

import pytest
import torch
from torch_geometric.data import Data

from semigcn import GCN, train
from semigcn.errors import InputError
from semigcn.training import Consistency, Sampling, Settings
from semigcn.utils.seeding import fork_rng

NUM_NODES = 30


def create_data(num_labels):
    """Return a graph with two splits. Its ``y`` has one number per node if ``num_labels`` is 0."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(NUM_NODES, 5, generator=generator, dtype=torch.float64)
    y = (x[:, :num_labels] > 0).float() if num_labels else x.sum(1).float()
    y[20:] = torch.nan
    nodes = torch.arange(NUM_NODES)
    train_mask = torch.stack([nodes < 12, (nodes >= 5) & (nodes < 20)], dim=1)
    return Data(x=x, edge_index=torch.randint(NUM_NODES, (2, 90), generator=generator), y=y, train_mask=train_mask)


def compute_expected_loss(logits, y):
    if y.dim() == 1:
        return torch.nn.functional.mse_loss(logits[:, 0], y.double())
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, y.double(), reduction="sum") / len(y)


@pytest.mark.parametrize("sampling", [None, Sampling(fanout=None)])
@pytest.mark.parametrize("num_labels", [0, 3])
def test_runs_match_a_torch_training_loop(num_labels, sampling):
    data = create_data(num_labels)
    model = GCN(5, 8, num_labels or 1, dropout=0.0).double()
    runs = train(model, data, [3, 4], Settings(epochs=6, weight_decay=0.0, stopping=None, sampling=sampling))

    for run, mask in zip(runs, data.train_mask.T, strict=True):
        expected_model = deepcopy(model)
        with fork_rng(run.seed):
            expected_model.reset_parameters()
        optimizer = torch.optim.Adam(expected_model.parameters(), lr=0.01)
        expected_losses = []
        for _ in range(6):
            optimizer.zero_grad()
            loss = compute_expected_loss(expected_model(data.x, data.edge_index)[mask], data.y[mask])
            loss.backward()
            optimizer.step()
            expected_losses.append(loss.item())
        assert run.losses == pytest.approx(expected_losses)
        torch.testing.assert_close(run.logits, expected_model(data.x, data.edge_index))


@pytest.mark.parametrize(("num_labels", "message"), [(0, "finite values"), (3, "values from 0 to 1")])
def test_missing_target_under_the_mask_is_rejected(num_labels, message):
    data = create_data(num_labels)
    data.train_mask[25] = True
    with pytest.raises(InputError, match=f"node 25 in train_mask .*{message}"):
        train(GCN(5, 8, num_labels or 1), data, settings=Settings(stopping=None))


@pytest.mark.parametrize("options", [{"balanced": True}, {"unlabelled": Consistency()}])
def test_class_settings_are_rejected_for_regression(options):
    with pytest.raises(InputError, match="needs class indices in y"):
        train(GCN(5, 8, 1), create_data(0), settings=Settings(stopping=None, **options))
