"""The stages of attention, with split rows, and with and without edge features."""

import torch

from semigcn.kernels.attention import AttentionMask, DynamicScore, EdgeFeatures
from semigcn.kernels.attention_stages import Entries, EntryGroups
from semigcn.kernels.backend import Csr
from semigcn.kernels.cuda import attention_stages as stages
from semigcn.kernels.cuda.schedule import build_schedule
from semigcn.kernels.dropout import Dropout


def launch_kernels():
    indptr = torch.tensor([0, 5, 5], dtype=torch.int32)
    indices = torch.zeros(5, dtype=torch.int32)
    csr = Csr(indptr, indices, build_schedule(indptr, nnz=5, segment_size=2))
    entries = Entries(csr, rows=indices, edge_ids=indices)
    groups = EntryGroups(csr, entry_index=indices)

    x = torch.ones(2, 4 * 32)
    weights = torch.ones(5, 4)
    stages.compute_head_dots(indices, indices, x, x, num_heads=4, addend=weights)
    stages.edge_softmax(entries, weights, scale=1.0)
    stages.drop_coefficients(indices, indices, weights, AttentionMask(Dropout(0.5, indices, indices), indptr, indptr))
    stages.aggregate_heads(groups, weights, x, num_channels=32, bias=None)

    score = DynamicScore(x, x[0].view(1, 4, 32), negative_slope=0.2)
    edges = EdgeFeatures(torch.ones(5, 3), torch.ones(4 * 32, 3))
    stages.compute_dynamic_scores(entries, score, x, edges=None)
    stages.dynamic_scores_backward(entries, groups, score, x, edges, weights, needs_grad_edge_attr=False)
