"""Color refinement, the one-dimensional Weisfeiler–Lehman test (1-WL)."""

import itertools

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.edges import read_edges

# Each color is hashed to this many random integers of this many bits.
NUM_HASH_WORDS = 2
HASH_WORD_BITS = 62


def refine_colours(
    edge_index: Tensor, num_nodes: int, colours: Tensor | None = None, rounds: int | None = None
) -> Tensor:
    """Compute the 1-WL color of each node. Two nodes have the same color if 1-WL cannot distinguish them.

    Each round splits the nodes of one color by the multiset of their in-neighbors' colors. Multisets are compared
    through sums of random 124-bit hashes.

    Args:
        edge_index: The directed edges, shape ``[2, num_edges]``. A duplicate edge counts each time.
        num_nodes: The number of nodes.
        colours: The initial color of each node, shape ``[num_nodes]``. By default, all nodes have the same color.
        rounds: The maximum number of rounds. By default, refinement continues until the partition is stable, which
            takes ``N / 2`` rounds on a path of ``N`` nodes.

    Returns:
        Colors numbered consecutively from 0, shape ``[num_nodes]``.

    Raises:
        InputError: If ``edge_index`` or ``colours`` has the wrong shape.
        IndexError: If ``edge_index`` is out of bounds.

    >>> colors = refine_colours(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), 3)
    >>> sorted(colors.bincount().tolist())
    [1, 2]
    """
    edges = read_edges(edge_index, None, num_nodes, torch.float32, "source_to_target")
    if colours is not None and colours.shape != (num_nodes,):
        raise InputError(f"colours must have shape [num_nodes] = [{num_nodes}], got {list(colours.shape)}")

    generator = torch.Generator().manual_seed(0)
    colors, num_colors = _relabel_consecutively(edges.source.new_zeros(num_nodes) if colours is None else colours)
    for _ in itertools.count() if rounds is None else range(rounds):
        previous_num_colors = num_colors
        hash_shape = (NUM_HASH_WORDS, num_colors + 1)
        color_hashes = torch.randint(2**HASH_WORD_BITS, hash_shape, generator=generator, device="cpu")
        for node_hash in color_hashes.to(edges.source.device)[:, colors]:
            multiset_ids, num_multisets = _relabel_consecutively(
                torch.zeros_like(node_hash).index_add(0, edges.target, node_hash[edges.source])
            )
            colors, num_colors = _relabel_consecutively(colors * num_multisets + multiset_ids)
        if num_colors == previous_num_colors:
            break
    return colors


def _relabel_consecutively(values: Tensor) -> tuple[Tensor, int]:
    """Return the index of each value among the sorted unique values, and the number of unique values."""
    unique_values, inverse = values.unique(return_inverse=True)
    return inverse, len(unique_values)
