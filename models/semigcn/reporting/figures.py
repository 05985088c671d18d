"""Render Matplotlib figures."""

import io

from matplotlib.figure import Figure


def render_png(figure: Figure, dpi: int = 130) -> bytes:
    """Render a figure as PNG, without a window or pyplot's global state."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()
