"""The PyG baseline for ``semigcn fit --model gcn``: PyG's GCN example, plus CSV loading and export.

It trains once, without cross-validation, calibration or a report.

Usage: python pyg_fit_script.py EDGES_CSV NODES_CSV LABEL_COLUMN OUTPUT_CSV [FEATURES_JSON]
"""

import json
import sys
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout, normalize
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected


def read_edge_index(path: str, node_ids: pd.Index) -> Tensor:
    """Read a two-column CSV file of node ids as an undirected ``edge_index``."""
    edge_table = pd.read_csv(path)
    endpoints = [torch.tensor(node_ids.get_indexer(edge_table[column])) for column in edge_table]
    return to_undirected(torch.stack(endpoints))


def read_multi_hot_features(path: str, node_ids: pd.Index) -> Tensor:
    """Read a JSON mapping from node id to feature indices as a dense ``[num_nodes, num_features]`` matrix."""
    feature_indices = json.loads(Path(path).read_text())
    num_features = 1 + max(max(indices, default=0) for indices in feature_indices.values())
    x = torch.zeros(len(node_ids), num_features)
    for row, node_id in enumerate(node_ids):
        x[row, feature_indices[str(node_id)]] = 1
    return x


def main(
    edges_path: str, nodes_path: str, label_column: str, output_path: str, features_path: str | None = None
) -> None:
    """Train a two-layer GCN on the labeled nodes, and write every node's predicted label and confidence."""
    node_table = pd.read_csv(nodes_path, index_col=0)
    class_indices, classes = pd.factorize(node_table.pop(label_column))
    y = torch.tensor(class_indices)
    edge_index = read_edge_index(edges_path, node_table.index)
    if features_path:
        x = read_multi_hot_features(features_path, node_table.index)
    else:
        x = torch.tensor(node_table.to_numpy("float32"))
    x = normalize(x, p=1)
    conv1 = GCNConv(x.size(1), 16, cached=True)
    conv2 = GCNConv(16, len(classes), cached=True)

    def compute_logits(training: bool) -> Tensor:
        hidden = conv1(dropout(x, p=0.5, training=training), edge_index).relu()
        hidden = dropout(hidden, p=0.5, training=training)
        return conv2(hidden, edge_index)

    parameter_groups: list[dict] = [
        {"params": conv1.parameters(), "weight_decay": 5e-4},
        {"params": conv2.parameters()},
    ]
    optimizer = torch.optim.Adam(parameter_groups, lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        cross_entropy(compute_logits(training=True)[y >= 0], y[y >= 0]).backward()
        optimizer.step()

    confidence, predicted = compute_logits(training=False).detach().softmax(dim=1).max(dim=1)
    predictions = pd.DataFrame({"label": classes[predicted.numpy()], "confidence": confidence}, index=node_table.index)
    predictions.to_csv(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
