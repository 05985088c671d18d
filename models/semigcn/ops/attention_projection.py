"""The dense products of attention with edge features, which project sums at the nodes instead of each edge."""

import torch
from torch import Tensor

from ..kernels import get_backend
from .linear import is_large_product

# Up to this many edge channels in all heads, one product with a block-diagonal matrix is faster than one for each head.
MAX_BLOCK_DIAGONAL_CHANNELS = 128


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right``, with the backend's kernel if the product is large and need not be differentiable."""
    if torch.is_grad_enabled() or not is_large_product(left.shape[0], left.shape[1], right.shape[1]):
        return left @ right
    return get_backend(left).matmul(left, right, None, False)


class HeadProjection:
    """A linear map for each head, from ``[num_nodes, num_heads * edge_dim]`` to ``[num_nodes, width]``.

    Args:
        weight: Shape ``[width, edge_dim]``. Each head has ``width / num_heads`` consecutive rows.
        num_heads: The number of heads.
    """

    def __init__(self, weight: Tensor, num_heads: int) -> None:
        self._num_heads = num_heads
        self._weights = weight.unflatten(0, (num_heads, -1))
        self._block_diagonal = None
        if num_heads == 1:
            self._block_diagonal = weight
        elif num_heads * weight.shape[1] <= MAX_BLOCK_DIAGONAL_CHANNELS:
            self._block_diagonal = torch.diag_embed(self._weights.permute(1, 2, 0), dim1=0, dim2=2).reshape(
                len(weight), -1
            )

    def add_projected(self, out: Tensor, edge_features: Tensor) -> Tensor:
        """Add the projection of ``edge_features`` to ``out`` in place, and return it."""
        if self._block_diagonal is not None:
            return out.add_(multiply_matrices(edge_features, self._block_diagonal.T))
        self._split_heads(out).add_(torch.bmm(self._split_heads(edge_features), self._weights.mT))
        return out

    def apply_transposed(self, features: Tensor) -> Tensor:
        """Apply the transposed maps to ``features``, shape ``[num_nodes, width]``."""
        if self._block_diagonal is not None:
            return multiply_matrices(features, self._block_diagonal)
        return torch.bmm(self._split_heads(features), self._weights).transpose(0, 1).flatten(1)

    def compute_weight_gradient(self, grad_out: Tensor, edge_features: Tensor) -> Tensor:
        """Return the gradient of the weight, from that of the projection of ``edge_features``."""
        if self._block_diagonal is None:
            return torch.bmm(self._split_heads(grad_out).mT, self._split_heads(edge_features)).flatten(0, 1)
        num_heads, num_channels, edge_dim = self._weights.shape
        blocks = multiply_matrices(grad_out.T, edge_features).reshape(num_heads, num_channels, num_heads, edge_dim)
        return blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1).flatten(0, 1)

    def _split_heads(self, features: Tensor) -> Tensor:
        """View ``[num_nodes, num_heads * num_channels]`` as ``[num_heads, num_nodes, num_channels]``."""
        return features.unflatten(1, (self._num_heads, -1)).transpose(0, 1)
