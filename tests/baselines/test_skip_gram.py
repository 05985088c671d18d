import math

import pytest
import torch

from semigcn.baselines.skip_gram import compute_skip_gram_loss


@pytest.mark.parametrize("negative_mask", [None, [True, False, True]])
@pytest.mark.parametrize("window", [1, 3, 9])
def test_skip_gram_loss_matches_a_loop_over_pairs(window, negative_mask):
    embeddings, contexts, negatives = torch.randn(3, 3, 5, 4, dtype=torch.float64)
    total = 0.0
    for walk in range(3):
        for center in range(5):
            for context in range(5):
                if 0 < abs(center - context) <= window:
                    total += math.log1p(math.exp(-embeddings[walk, center] @ contexts[walk, context]))
                if negative_mask is None or negative_mask[walk]:
                    total += math.log1p(math.exp(embeddings[walk, center] @ negatives[walk, context]))

    mask = None if negative_mask is None else torch.tensor(negative_mask)
    actual = compute_skip_gram_loss(embeddings, contexts, negatives, window, mask)
    assert actual.item() == pytest.approx(total / (3 * 5 * 5))
