"""The type of a node table's column, and the reason for that type."""

from enum import StrEnum, auto
from typing import NamedTuple


class ColumnType(StrEnum):
    """How a column is encoded. Users pass these values in ``columns``, and ``metrics.json`` contains them."""

    NUMBER = "number"
    DECIMAL_COMMA = "decimal-comma"
    BOOLEAN = "boolean"
    CATEGORY = "category"
    DATE = "date"
    DATE_DAY_FIRST = "date-day-first"
    TEXT = "text"
    LIST = "list"
    VECTOR = "vector"
    IGNORE = "ignore"


NUMBER_TYPE_BY_DECIMAL_MARK = {".": ColumnType.NUMBER, ",": ColumnType.DECIMAL_COMMA}
NUMBER_TYPES = frozenset(NUMBER_TYPE_BY_DECIMAL_MARK.values())
# Types that give one number per node.
SCALAR_TYPES = NUMBER_TYPES | {ColumnType.BOOLEAN}
DATE_TYPES = frozenset({ColumnType.DATE, ColumnType.DATE_DAY_FIRST})
# Types that give a sparse binary matrix, with one column per distinct category, word or item.
TOKEN_TYPES = frozenset({ColumnType.CATEGORY, ColumnType.TEXT, ColumnType.LIST})


class ColumnReason(StrEnum):
    """Why a column has its type. The classifier's schema maps each value to its key in a model file."""

    INFERRED = auto()
    SET_BY_USER = auto()
    # Reasons to ignore a column.
    CONSTANT = auto()
    EMPTY = auto()
    IDENTIFIER = auto()
    LEAKAGE_BY_MISSINGNESS = auto()
    LEAKAGE_BY_VALUE = auto()
    LEAKAGE_BY_DISTRIBUTION = auto()
    LEAKAGE_BY_CLASS = auto()
    # The column keeps its inferred type, and is reported.
    LEAKAGE_BY_TOKENS = auto()
    POSSIBLE_LEAKAGE_BY_ORDER = auto()
    POSSIBLE_LEAKAGE_BY_DISTRIBUTION = auto()
    WORDS_ARE_MISSING = auto()

    @property
    def description(self) -> str:
        """The text that reports and messages show, which is empty for ``INFERRED``."""
        return _DESCRIPTION_BY_REASON[self]

    @property
    def is_ignored(self) -> bool:
        """Whether this is a reason to ignore a column."""
        return self in (ColumnReason.CONSTANT, ColumnReason.EMPTY, ColumnReason.IDENTIFIER, *_IGNORED_LEAKAGE_REASONS)

    @property
    def is_target_leakage(self) -> bool:
        """Whether the column reveals the label, or may reveal it."""
        return self in (*_IGNORED_LEAKAGE_REASONS, *_REPORTED_LEAKAGE_REASONS)


_IGNORED_LEAKAGE_REASONS = (
    ColumnReason.LEAKAGE_BY_MISSINGNESS,
    ColumnReason.LEAKAGE_BY_VALUE,
    ColumnReason.LEAKAGE_BY_DISTRIBUTION,
    ColumnReason.LEAKAGE_BY_CLASS,
)
_REPORTED_LEAKAGE_REASONS = (
    ColumnReason.LEAKAGE_BY_TOKENS,
    ColumnReason.POSSIBLE_LEAKAGE_BY_ORDER,
    ColumnReason.POSSIBLE_LEAKAGE_BY_DISTRIBUTION,
)
_DESCRIPTION_BY_REASON = {
    ColumnReason.INFERRED: "",
    ColumnReason.SET_BY_USER: "set by the user",
    ColumnReason.CONSTANT: "constant",
    ColumnReason.EMPTY: "empty",
    ColumnReason.IDENTIFIER: "identifier",
    ColumnReason.LEAKAGE_BY_MISSINGNESS: "target leakage: it has values only for labeled nodes",
    ColumnReason.LEAKAGE_BY_VALUE: "target leakage: nodes with the same value have the same label",
    ColumnReason.POSSIBLE_LEAKAGE_BY_ORDER: "possible target leakage: it sorts the labeled nodes by their label",
    ColumnReason.LEAKAGE_BY_DISTRIBUTION: (
        "target leakage: it predicts the label, but is distributed differently on the unlabeled nodes"
    ),
    ColumnReason.LEAKAGE_BY_CLASS: "target leakage: it has values only for one class or range of the label",
    ColumnReason.LEAKAGE_BY_TOKENS: (
        "target leakage: some of its words or items predict the label, but are distributed differently on the "
        "unlabeled nodes"
    ),
    ColumnReason.POSSIBLE_LEAKAGE_BY_DISTRIBUTION: (
        "possible target leakage: it predicts the label, but its distribution on the unlabeled nodes partly differs"
    ),
    ColumnReason.WORDS_ARE_MISSING: "its words are read as missing values",
}


class Notation(NamedTuple):
    """How the values of a column are written, beyond what its type determines.

    Args:
        symbols: The separators, percent signs and currency signs that its numbers or dates had in ``fit``.
        words_are_missing: Whether a value without a digit, such as ``unknown``, is a missing value.
        missing_number: A number, such as -999, that marks a missing value.
        unit: The suffix that is removed from a number.
        plain_factor: The factor of a number without a percent sign.
        percent_factor: The factor of a number with a percent sign.
        has_only_percentages: Whether every nonzero number had a percent sign in ``fit``.
        joins_digits: Whether ``3 17`` is the number 317, as it is for a model of format version 1 or 2.
        has_decimal_comma: Whether the elements of a vector have a decimal comma.
        has_days_over_12: Whether a date such as ``25/03/2023`` showed the order of day and month in ``fit``.
        items_have_spaces: Whether whitespace is part of a list's items, even if no value has another delimiter.
        removes_zero_fractions: Whether the category or item ``11.0`` equals ``11``.
        removes_leading_zeros: Whether the category or item ``011`` equals ``11``.
    """

    symbols: str = ""
    words_are_missing: bool = False
    missing_number: float | None = None
    unit: str = ""
    plain_factor: float = 1.0
    percent_factor: float = 1.0
    has_only_percentages: bool = False
    joins_digits: bool = False
    has_decimal_comma: bool = False
    has_days_over_12: bool = False
    items_have_spaces: bool = False
    removes_zero_fractions: bool = False
    removes_leading_zeros: bool = False


class ColumnSpec(NamedTuple):
    """How one column of the node table is encoded, and why."""

    name: str
    column_type: ColumnType
    reason: ColumnReason = ColumnReason.INFERRED
    notation: Notation = Notation()
