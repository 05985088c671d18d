"""How to construct and call each layer that replaces one of PyG's, with 5 input channels."""

import torch

LAYER_ARGS = {
    "APPNP": (2, 0.1),
    "ChebConv": (5, 4, 3),
    "GATConv": (5, 4),
    "GATv2Conv": (5, 4),
    "GCN2Conv": (5, 0.1),
    "GCNConv": (5, 4),
    "GINConv": (),
    "GINEConv": (),
    "GraphConv": (5, 4),
    "LGConv": (),
    "RGCNConv": (5, 4, 2),
    "SAGEConv": (5, 4),
    "SGConv": (5, 4, 2),
    "TAGConv": (5, 4),
    "TransformerConv": (5, 4),
}


def create_layer(layer_class, name, **options):
    """Construct ``layer_class``, which is PyG's or semigcn's layer ``name`` or a subclass, from a fixed seed."""
    torch.manual_seed(0)
    args = (torch.nn.Linear(5, 4),) if name.startswith("GIN") else LAYER_ARGS[name]
    return layer_class(*args, **options)


def call_layer(layer, name, x, edge_index):
    """Call a layer with whichever further arguments it requires."""
    if name == "GCN2Conv":
        return layer(x, x, edge_index)
    if name == "RGCNConv":
        return layer(x, edge_index, edge_index[0].long() % 2)
    if name == "GINEConv":
        return layer(x, edge_index, edge_index[0, :, None].to(x.dtype).sin().expand(-1, 5))
    return layer(x, edge_index)
