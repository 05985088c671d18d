"""Size the grid and the tiles of a Triton kernel."""

THREADS_PER_WARP = 32
TILE_NUMEL = 2048  # 16 elements for each thread of four warps


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide two integers, rounding up."""
    return -(-dividend // divisor)
