"""The dropout masks that the SpMM kernels generate. Statistical tolerances are five standard deviations."""

from itertools import combinations

import pytest
import torch

from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets, materialize_mask
from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.ops.spmm import spmm

NUM_NODES = 2000
NUM_CHANNELS = 50


def make_dropout(p, seeds, step=1, layer=0):
    seeds = torch.tensor(seeds, dtype=torch.int32)
    return Dropout(p, seeds, torch.full_like(seeds, step), layer)


def compute_kernel_masks(dropout, node_ids=None):
    """Return the kernel's mask for each run, by multiplying the identity by a matrix of ones with input dropout."""
    if node_ids is None:
        node_ids = torch.arange(NUM_NODES, dtype=torch.int32)
    identity = SparseMatrix.create_identity(node_ids, torch.float32)
    return spmm(identity, torch.ones(len(node_ids), NUM_CHANNELS), input_dropout=dropout)


def assert_uncorrelated(first, second):
    correlation = torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1]
    assert correlation.abs() < 5 / first.numel() ** 0.5


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_mask_has_the_expected_probability_and_scale(backend, p):
    [mask] = compute_kernel_masks(make_dropout(p, seeds=[0]))
    assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - p)])

    is_dropped = (mask == 0).double()
    variance = p * (1 - p)
    assert abs(is_dropped.mean() - p) < 5 * (variance / mask.numel()) ** 0.5
    assert (is_dropped.mean(0) - p).abs().max() < 5 * (variance / NUM_NODES) ** 0.5
    assert is_dropped.mean(1).var() == pytest.approx(variance / NUM_CHANNELS, rel=5 * (2 / NUM_NODES) ** 0.5)


def test_masks_are_uncorrelated_across_runs_steps_and_layers(backend):
    masks = []
    for step in range(4):
        for layer in range(2):
            masks.extend(compute_kernel_masks(make_dropout(0.5, seeds=[0, 1, 2, 3], step=step, layer=layer)))
    for first, second in combinations(masks, 2):
        assert_uncorrelated(first, second)


def test_mask_is_uncorrelated_across_nearby_nodes_and_channels(backend):
    [mask] = compute_kernel_masks(make_dropout(0.5, seeds=[7]))
    for shift in (1, 2, 16):
        assert_uncorrelated(mask[shift:], mask[:-shift])
        assert_uncorrelated(mask[:, shift:], mask[:, :-shift])


def test_mask_does_not_depend_on_the_other_runs_or_nodes(backend):
    node_ids = torch.tensor([1500, 3, 77], dtype=torch.int32)
    [actual] = compute_kernel_masks(make_dropout(0.5, seeds=[5]), node_ids)
    expected = compute_kernel_masks(make_dropout(0.5, seeds=[4, 5, 6]))[1, node_ids]
    assert torch.equal(actual, expected)


def test_every_backend_generates_the_materialized_mask(any_backend):
    node_ids = torch.tensor([0, 5, 2**31 - 300], dtype=torch.int32)
    seeds = [0, 2**31 - 1]
    dropout = make_dropout(0.3, seeds, step=9, layer=2)
    mask = DropoutMask(dropout, DropoutTarget.INPUT, compute_rng_offsets(node_ids))
    expected = materialize_mask(mask, like=torch.ones(3, NUM_CHANNELS))
    assert torch.equal(compute_kernel_masks(dropout, node_ids), expected)
    assert compute_kernel_masks(make_dropout(0.0, seeds), node_ids).eq(1).all()
    assert compute_kernel_masks(make_dropout(1.0, seeds), node_ids).eq(0).all()


def test_sparse_and_dense_features_get_the_same_mask(backend):
    rows, columns = torch.ones(NUM_NODES, NUM_CHANNELS).nonzero().T
    sparse_ones = SparseMatrix.from_coo(rows, columns, torch.ones(len(rows)), (NUM_NODES, NUM_CHANNELS))
    dropout = make_dropout(0.5, seeds=[3])
    actual = spmm(sparse_ones, torch.eye(NUM_CHANNELS), value_dropout=dropout)
    assert torch.equal(actual, compute_kernel_masks(dropout))
