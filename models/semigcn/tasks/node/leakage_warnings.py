"""Tell the user which features have target leakage, and how to override the decision."""

from collections import defaultdict
from collections.abc import Iterator

from ...errors import format_argument
from ...io.column_names import format_names
from ...io.node_graph import FeatureMatrix
from ...preprocessing.column_types import ColumnReason, ColumnType
from ...preprocessing.encoded_features import FEATURE_MATRIX_NAME
from ...preprocessing.encoder import FeatureEncoder


def iter_leakage_warnings(encoder: FeatureEncoder, matrix: FeatureMatrix | None) -> Iterator[str]:
    """Yield one message for each kind of target leakage in the columns, and one for the feature ``matrix``."""
    names_by_reason = defaultdict[ColumnReason, list[str]](list)
    for column in encoder.columns:
        if column.reason.is_target_leakage:
            names_by_reason[column.reason].append(column.name)

    for reason, names in names_by_reason.items():
        keep_argument = _format_column_type(names[0], encoder.inferred_types[names[0]])
        if reason.is_ignored:
            remedy = f"It is ignored; to use it, pass {keep_argument}"
        elif reason is ColumnReason.LEAKAGE_BY_TOKENS:
            remedy = f"Those are ignored; to use them, pass {keep_argument}"
        else:
            remedy = f"It is used as a feature; to ignore it, pass {_format_column_type(names[0], ColumnType.IGNORE)}"
        subject = "The column" if len(names) == 1 else "Each of the columns"
        yield f"{subject} {format_names(names)} shows {reason.description}. {remedy}."

    if matrix is not None and encoder.ignored_matrix_columns:
        names = [matrix.names[index] if matrix.names else str(index) for index in encoder.ignored_matrix_columns]
        yield (
            f"The feature matrix shows target leakage in {len(names):,} of its {matrix.values.shape[1]:,} columns "
            f"({format_names(names)}): they predict the label, but are distributed differently on the unlabeled nodes. "
            f"They are ignored; to use them, pass {_format_column_type(FEATURE_MATRIX_NAME, ColumnType.VECTOR)}."
        )


def _format_column_type(name: str, column_type: ColumnType) -> str:
    return format_argument("columns", {name: column_type.value})
