"""The segments of a grouped matrix product: ranges of consecutive rows that share one weight matrix."""

from typing import NamedTuple

import torch
from torch import Tensor


class SegmentTiles(NamedTuple):
    """A partition of each segment into at least one tile of consecutive rows. An empty segment has one empty tile.

    Attributes:
        bounds: The segment, the first row and the end row of each tile, int32 of shape ``[num_tiles, 3]``.
        tile_ptr: Segment ``s`` has the tiles ``tile_ptr[s]:tile_ptr[s + 1]``; int32 of shape ``[num_segments + 1]``.
    """

    bounds: Tensor
    tile_ptr: Tensor


class MatmulSegments:
    """The sizes of the segments on the host, and their offsets on the device, which are built once for each tile size.

    Args:
        sizes: The number of rows in each segment.
    """

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes
        self.num_rows = sum(sizes)
        self._tiles: dict[tuple[int, torch.device], SegmentTiles] = {}

    def get_tiles(self, max_tile_rows: int, device: torch.device) -> SegmentTiles:
        """Return the partition of the segments into tiles of at most ``max_tile_rows`` rows, on ``device``."""
        key = (max_tile_rows, device)
        tiles = self._tiles.get(key)
        if tiles is None:
            tiles = self._tiles.setdefault(key, self._build_tiles(max_tile_rows, device))
        return tiles

    def _build_tiles(self, max_tile_rows: int, device: torch.device) -> SegmentTiles:
        sizes = torch.tensor(self.sizes, dtype=torch.int64, device="cpu")
        segment_ends = sizes.cumsum(0)
        tile_counts = ((sizes + max_tile_rows - 1) // max_tile_rows).clamp_(min=1)
        tile_ptr = torch.cat([sizes.new_zeros(1), tile_counts.cumsum(0)])
        segment = torch.repeat_interleave(tile_counts)
        index_in_segment = torch.arange(len(segment), device="cpu") - tile_ptr[segment]
        starts = (segment_ends - sizes)[segment] + max_tile_rows * index_in_segment
        ends = torch.minimum(starts + max_tile_rows, segment_ends[segment])
        bounds = torch.stack([segment, starts, ends], 1)
        return SegmentTiles(bounds.int().to(device), tile_ptr.int().to(device))
