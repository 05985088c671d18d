"""Graph convolutions on fused kernels, and networks built from them.

There is a layer for each propagation model of Kipf & Welling (2017), and drop-in replacements for other PyG layers.
"""

from . import accelerated_attention, accelerated_layers  # noqa: F401 (registers its classes with accelerate)
from .accelerate import accelerate
from .aggregate_neighbors import aggregate_neighbors
from .conv.appnp import APPNP
from .conv.base import Conv, LinearConv
from .conv.cheb_conv import ChebConv
from .conv.first_order_conv import FirstOrderConv
from .conv.first_order_term_conv import FirstOrderTermConv
from .conv.gat_conv import GATConv
from .conv.gatv2_conv import GATv2Conv
from .conv.gcn2_conv import GCN2Conv
from .conv.gcn_conv import GCNConv
from .conv.gin_conv import GINConv
from .conv.gine_conv import GINEConv
from .conv.graph_conv import GraphConv
from .conv.learned_loop_conv import LearnedLoopConv
from .conv.lg_conv import LGConv
from .conv.mlp_conv import MLPConv
from .conv.power_mean_conv import PowerMeanConv
from .conv.rgcn_conv import RGCNConv
from .conv.sage_conv import SAGEConv
from .conv.sg_conv import SGConv
from .conv.single_parameter_conv import SingleParameterConv
from .conv.tag_conv import TAGConv
from .conv.transformer_conv import TransformerConv
from .models.gcn import GCN
from .models.jk_net import JKNet
from .models.light_gcn import LightGCN
from .models.residual_gnn import ResidualGNN
from .pickle_paths import register_pickle_paths
from .tracing import trace_dispatch

__all__ = [
    "APPNP",
    "GCN",
    "ChebConv",
    "Conv",
    "FirstOrderConv",
    "FirstOrderTermConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "JKNet",
    "LGConv",
    "LearnedLoopConv",
    "LightGCN",
    "LinearConv",
    "MLPConv",
    "PowerMeanConv",
    "RGCNConv",
    "ResidualGNN",
    "SAGEConv",
    "SGConv",
    "SingleParameterConv",
    "TAGConv",
    "TransformerConv",
    "accelerate",
    "aggregate_neighbors",
    "trace_dispatch",
]

register_pickle_paths()
