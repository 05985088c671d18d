"""The classes that ``accelerate`` gives to PyG's GAT layers. They apply an explainer's mask as PyG does."""

from torch_geometric import nn as pyg

from .conv import gat_conv, gatv2_conv
from .conv.attention_conv import check_attention_forward, check_attention_options
from .kernel_support import declare_kernel_support


@declare_kernel_support(
    pyg_class=pyg.GATConv,
    linear_bias=True,
    check_options=check_attention_options,
    check_forward=check_attention_forward,
)
class GATConv(gat_conv.GATConv):
    """PyG's ``GATConv`` after ``accelerate``."""

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    corrects_explainer_mask = False


@declare_kernel_support(
    pyg_class=pyg.GATv2Conv,
    linear_bias=True,
    check_options=check_attention_options,
    check_forward=check_attention_forward,
)
class GATv2Conv(gatv2_conv.GATv2Conv):
    """PyG's ``GATv2Conv`` after ``accelerate``."""

    # propagate_type: (x: PairTensor, alpha: Tensor)
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    corrects_explainer_mask = False
