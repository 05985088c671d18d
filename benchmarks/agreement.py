"""The check that two implementations compute the same result before they are timed."""

from torch import Tensor

from semigcn.errors import SemigcnError

# Well above the rounding error of a float32 sum over a hub's 100,000 neighbors, in any order.
MAX_RELATIVE_ERROR = 1e-3


def check_agreement(
    description: str, actual: Tensor, expected: Tensor, max_relative_error: float = MAX_RELATIVE_ERROR
) -> None:
    """Compare two matrices row by row, so that one wrong row in a million is detected.

    The error of a row is relative to the norm of that row of ``expected`` plus the mean norm of all its rows.

    Raises:
        SemigcnError: If the error of a row is NaN or exceeds ``max_relative_error``.
    """
    row_norms = expected.norm(dim=1)
    relative_error = ((actual - expected).norm(dim=1) / (row_norms + row_norms.mean())).max().item()
    if not relative_error <= max_relative_error:
        raise SemigcnError(
            f"{description} differ: relative error {relative_error:.1e} exceeds {max_relative_error:.0e}"
        )
