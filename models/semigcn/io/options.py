"""The options that resolve ambiguities in input files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from ..errors import InputError, format_argument


@dataclass(frozen=True)
class ReadOptions:
    """How to read a graph's files. An option that is ``None`` is inferred from the files.

    A column is specified by its name, which is case-insensitive, or by its 1-based number as a string.

    Args:
        label: The column of class labels.
        id: The column of node ids.
        source: The column of source node ids in the edge table.
        target: The column of target node ids in the edge table.
        weight: The column of edge weights, or ``"none"`` to read no weights.
        edge_type: The column of edge types, or ``"none"`` to read no types.
        directed: Whether the edges are directed.
        header: Whether the first row of the edge table is a header.
        node_header: Whether the first row of the node table and of the feature table is a header.
        duplicates: Whether to keep the ``"first"`` or the ``"last"`` of conflicting rows with the same node id.
        unlabelled: A label value, or several, that mark a node as unlabeled, as a missing value does.
        first_id: The node id of the first row of an adjacency matrix or a feature matrix.
        split: The node column that assigns nodes to train, validation and test, or ``"none"`` to use no split.
        bipartite: If the two endpoint columns have separate id spaces, as users and movies do, the one whose ids the
            node table uses. The other column's ids get its name as a prefix. ``"none"`` means one id space.
        exact_ids: With ``True``, ids that differ in any way are different nodes. With ``False``, ids that differ only
            in spelling, such as ``7`` and ``007``, are one node unless the node table lists both.
        row_order: Whether the rows of a feature matrix or a label sequence follow the node ``"table"``, or are
            numbered by node ``"id"``.
        edge_attributes: The numeric or date columns of the edges to aggregate, which are then used without validation
            or a check for target leakage; or ``"none"``. By default, all further such columns are read.
        multilabel: Whether a node may have several labels. The labels in repeated rows of an id are then merged, and a
            row of zeros in a label matrix is a node without any label.
        regression: Whether the labels are regression targets. A negative number in an array is then not a marker of an
            unlabeled node.
    """

    label: str | None = None
    id: str | None = None
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    edge_type: str | None = None
    directed: bool | None = None
    header: bool | None = None
    node_header: bool | None = None
    duplicates: str | None = None
    unlabelled: str | Sequence[str] | None = None
    first_id: int | None = None
    split: str | None = None
    bipartite: str | None = None
    exact_ids: bool | None = None
    row_order: str | None = None
    edge_attributes: str | Sequence[str] | None = None
    multilabel: bool | None = None
    regression: bool | None = None

    def __post_init__(self) -> None:
        if self.unlabelled is not None:
            markers = [str(marker) for marker in _to_list(self.unlabelled)]
            object.__setattr__(self, "unlabelled", markers[0] if len(markers) == 1 else tuple(markers) or None)
        if self.edge_attributes is not None:
            # A list, so that it equals the value in a store's manifest.
            object.__setattr__(self, "edge_attributes", list(map(str, _to_list(self.edge_attributes))) or ["none"])
        if self.duplicates not in (None, "first", "last"):
            raise InputError(f"{format_argument('duplicates')} must be 'first' or 'last', got '{self.duplicates}'")
        if self.row_order not in (None, "table", "id"):
            raise InputError(f"{format_argument('row_order')} must be 'table' or 'id', got '{self.row_order}'")

    @property
    def array_markers(self) -> str | Sequence[str] | None:
        """``unlabelled`` for labels in an array. For regression, it includes ``""``, which keeps negative numbers."""
        if not self.regression:
            return self.unlabelled
        return [""] if self.unlabelled is None else [*_to_list(self.unlabelled), ""]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Create the options from a user's keyword arguments.

        Raises:
            InputError: If a keyword is not the name of an option.
        """
        option_names = [option.name for option in fields(cls)]
        for keyword in keywords:
            if keyword not in option_names:
                raise InputError(f"unknown option '{keyword}'; choose from nodes, features, {', '.join(option_names)}")
        return cls(**keywords)

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that are not ``None``, by name."""
        return drop_unset_options({option.name: getattr(self, option.name) for option in fields(self)})


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def drop_unset_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of ``options`` whose value is not ``None``."""
    return {name: value for name, value in options.items() if value is not None}
