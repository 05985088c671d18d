"""The first-order graph convolution without a root term."""

from ...graph import norm_kinds
from ...graph.normalization import Normalization
from .base import LinearConv


class FirstOrderTermConv(LinearConv):
    """The first-order term alone, from Table 3 of Kipf & Welling (2017).

    It reads only a node's neighbors::

        X' = D^-1/2 A D^-1/2 X Θ

    Arguments are those of :class:`LinearConv`.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> import torch
    >>> FirstOrderTermConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    def get_normalization(self) -> Normalization:
        return Normalization(norm_kinds.SYMMETRIC)
