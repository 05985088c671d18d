"""The transform with which Kipf & Welling (2017) apply a GCN to a knowledge graph."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import to_undirected

from ..errors import InputError
from ..graph.edges import read_edges
from ..ops.checks import check_index_range


class RelationNodes(BaseTransform):
    """Convert typed, directed edges to an undirected graph with relation nodes, as Kipf & Welling (2017) do for NELL.

    Each type ``r`` in ``edge_type`` gets two nodes, with indices ``N + 2r`` and ``N + 2r + 1`` after the ``N``
    entities. A triple ``(head, r, tail)`` becomes an edge between ``head`` and the first, and an edge between ``tail``
    and the second. Duplicate edges are merged, and edge attributes are dropped.

    ``x`` becomes sparse, with a one-hot column for each relation node, and for each entity if there was no ``x``. The
    relation nodes have the label -1, and zero in every other node attribute, including the masks.

    Args:
        num_relations: The number of edge types; by default, ``edge_type.max() + 1``.

    >>> RelationNodes()(Data(edge_index=torch.tensor([[0], [1]]), edge_type=torch.tensor([0]), num_nodes=2)).edge_index
    tensor([[0, 1, 2, 3],
            [2, 3, 0, 1]])
    """

    def __init__(self, num_relations: int | None = None) -> None:
        self.num_relations = num_relations

    def forward(self, data: Data) -> Data:
        """Replace typed edges by undirected edges to two relation nodes per type, which get one-hot features.

        Raises:
            InputError: If ``data.edge_type`` is not an integer tensor of shape ``[num_edges]``.
            IndexError: If a node index or an edge type is out of bounds.
        """
        num_entities = data.num_nodes
        edge_type = data.get("edge_type")
        if edge_type is None or edge_type.shape != (data.num_edges,) or edge_type.is_floating_point():
            raise InputError(f"RelationNodes requires an integer edge_type of shape [num_edges] = [{data.num_edges}]")
        edges = read_edges(data.edge_index, None, num_entities, torch.float32, "source_to_target")
        num_relations = self.num_relations or (int(edge_type.max()) + 1 if len(edge_type) else 0)
        check_index_range("edge_type", edge_type, num_relations)

        num_relation_nodes = 2 * num_relations
        num_nodes = num_entities + num_relation_nodes
        head_relation_node = num_entities + 2 * edge_type.long()
        edge_index = torch.stack(
            [torch.cat([edges.source, edges.target]).long(), torch.cat([head_relation_node, head_relation_node + 1])]
        )

        out = Data(edge_index=to_undirected(edge_index, num_nodes=num_nodes), num_nodes=num_nodes)
        if data.x is None:
            out.x = _append_identity_block(torch.empty(0, 0, device=edge_index.device), 0, num_nodes)
        else:
            out.x = _append_identity_block(data.x, num_entities, num_relation_nodes)
        for name, value in data.items():
            if name in ("x", "num_nodes") or name.startswith("edge_"):
                continue
            if isinstance(value, Tensor) and data.is_node_attr(name):
                fill_value = -1 if name == "y" else 0
                padding = value.new_full((num_relation_nodes, *value.shape[1:]), fill_value)
                out[name] = torch.cat([value, padding])
            elif not data.is_edge_attr(name):
                out[name] = value
        return out


def _append_identity_block(x: Tensor, num_rows: int, identity_size: int) -> Tensor:
    """Return the sparse COO block-diagonal matrix of ``x``, which occupies ``num_rows`` rows, and an identity."""
    num_columns = x.size(1)
    x = x.to_sparse_coo().coalesce()
    diagonal = torch.arange(identity_size, device=x.device)
    identity_indices = torch.stack([num_rows + diagonal, num_columns + diagonal])
    indices = torch.cat([x.indices(), identity_indices], dim=1)
    values = torch.cat([x.values(), x.values().new_ones(identity_size)])
    shape = (num_rows + identity_size, num_columns + identity_size)
    return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=True, check_invariants=True)
