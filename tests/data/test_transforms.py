"""Row normalization and random splits."""

import torch

from semigcn.data import load_planetoid, normalise_rows, random_split


def test_rows_are_divided_by_their_sums(cora):
    x = cora.data.x.to_dense()
    actual = normalise_rows(cora.data).x.to_dense()
    expected = x / x.sum(1, keepdim=True)
    torch.testing.assert_close(actual, expected)


def test_random_split_is_disjoint_balanced_labeled_and_seeded(planetoid_directory):
    data = load_planetoid("citeseer", planetoid_directory).data
    split = random_split(data, seed=0)
    masks = torch.stack([split.train_mask, split.val_mask, split.test_mask])
    assert masks.sum(1).tolist() == [120, 500, 1000]
    assert masks.sum(0).max() == 1
    assert data.y[masks.any(0)].min() == 0
    assert data.y[split.train_mask].bincount().tolist() == [20] * 6
    assert torch.equal(random_split(data, seed=0).test_mask, split.test_mask)
    assert not torch.equal(random_split(data, seed=1).test_mask, split.test_mask)
