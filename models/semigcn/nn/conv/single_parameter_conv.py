"""The first-order graph convolution with one weight."""

from ...graph import norm_kinds
from ...graph.normalization import Normalization
from .base import LinearConv


class SingleParameterConv(LinearConv):
    """The single-parameter model of Kipf & Welling (2017), equation 7.

    It computes::

        X' = (I + D^-1/2 A D^-1/2) X Θ

    Arguments are those of :class:`LinearConv`.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> import torch
    >>> SingleParameterConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    def get_normalization(self) -> Normalization:
        return Normalization(norm_kinds.IDENTITY_PLUS_SYMMETRIC)
