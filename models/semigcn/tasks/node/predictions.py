"""A model's predictions on a graph, and the output files that hold them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from ...io.node_graph import NodeGraph
from ...reporting.csv_writer import encode_csv
from ...reporting.embeddings_writer import write_embeddings
from ...reporting.parquet_writer import write_parquet
from ...utils.chunks import split_rows
from ...utils.files import FileContent

if TYPE_CHECKING:
    import pandas as pd

    from .classification import ClassificationTask
    from .task import Task

# The allowance per row for ids and formatted text, in numeric columns, when chunks are sized.
ROW_OVERHEAD_COLUMNS = 16
# With more classes, the table has no ``p_<class>`` columns.
MAX_PROBABILITY_COLUMNS = 100
# Enough to rank the nodes by the probability of a rare class.
PROBABILITY_DECIMALS = 6


class OutOfFoldValues(NamedTuple):
    """The predictions for training nodes by models that were trained without them.

    Args:
        training_nodes: The index of each node whose label was trained on.
        node_index: Those of them that were held out, shape ``[num_held_out]``.
        values: The ensemble's values for them, with a row for each.
        y: Their encoded targets, if any were held out.
    """

    training_nodes: np.ndarray
    node_index: np.ndarray
    values: np.ndarray
    y: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class NodePredictions(ABC):
    """The result of an estimator's ``answers``. Every array has a row per node, in the order of ``ids``.

    Attributes:
        graph: The graph as it was read. Its ``notes`` say how the files were interpreted.
        task: Defines ``values``.
        values: The ensemble's values, such as class probabilities.
        embeddings: The node embeddings, shape ``[num_nodes, embedding_dim]``.
        out_of_fold: On the training graph, the out-of-fold values of the labeled nodes.
    """

    graph: NodeGraph
    task: "Task"
    values: np.ndarray
    embeddings: np.ndarray
    out_of_fold: OutOfFoldValues | None = None

    @property
    def ids(self) -> np.ndarray:
        """The node ids: integers if the input's ids had an integer type, and otherwise strings."""
        return self._get_typed_ids(slice(None)).to_numpy(zero_copy_only=False)

    def to_frame(self) -> "pd.DataFrame":
        """Return the columns of ``predictions.csv`` as a DataFrame."""
        return pa.concat_tables(self._iter_tables()).to_pandas()

    def get_output_files(self) -> dict[str, FileContent]:
        """Return the functions that write the predictions, as CSV and as Parquet, and the embeddings, by file name."""
        return {
            "predictions.csv": self._write_csv,
            "predictions.parquet": lambda file: write_parquet(file, self._iter_tables()),
            "embeddings.npz": partial(write_embeddings, ids=self.graph.ids, embeddings=self.embeddings),
        }

    def _get_typed_ids(self, rows: slice) -> pa.Array:
        ids = self.graph.ids[rows]
        return ids.cast(pa.int64()) if self.graph.has_integer_ids else ids

    def _split_rows(self) -> list[slice]:
        return split_rows(self.graph.num_nodes, ROW_OVERHEAD_COLUMNS + self.task.num_outputs)

    @abstractmethod
    def _build_columns(self, rows: slice, *, dictionary_encode: bool) -> dict[str, pa.Array]:
        """Return a range of rows of the columns of ``predictions.csv`` that follow ``id``.

        With ``dictionary_encode``, repeated text may be dictionary-encoded, so that a writer escapes each value once.
        """

    def _build_table(self, rows: slice, *, dictionary_encode: bool) -> pa.Table:
        columns = self._build_columns(rows, dictionary_encode=dictionary_encode)
        return pa.table({"id": self._get_typed_ids(rows), **columns})

    def _get_given_labels(self, rows: slice) -> pa.Array:
        """Return a range of rows of the label column, or nulls if the graph has none."""
        labels = self.graph.labels
        return pa.nulls(len(self.graph.ids[rows]), pa.string()) if labels is None else labels.values[rows]

    def _get_out_of_sample_values(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a range of rows of ``values`` in float64, and whether each row is out of fold.

        A training node has its out-of-fold values, or NaN if it was never held out.
        """
        values = self.values[rows].astype(float)
        is_out_of_fold = np.zeros(len(values), bool)
        if self.out_of_fold is not None:
            training_nodes, held_out_nodes, held_out_values, _ = self.out_of_fold
            values[training_nodes[_is_in_range(training_nodes, rows)] - rows.start] = np.nan
            is_in_range = _is_in_range(held_out_nodes, rows)
            held_out_rows = held_out_nodes[is_in_range] - rows.start
            values[held_out_rows] = held_out_values[is_in_range]
            is_out_of_fold[held_out_rows] = True
        return values, is_out_of_fold

    def _build_probability_columns(self, rows: slice, names: Sequence[object]) -> dict[str, pa.Array]:
        """Return a range of rows of the ``p_<name>`` columns, in which no probability is in-sample."""
        if len(names) > MAX_PROBABILITY_COLUMNS:
            return {}
        probabilities, is_out_of_fold = self._get_out_of_sample_values(rows)
        columns = {
            f"p_{name}": pa.array(column.round(PROBABILITY_DECIMALS), from_pandas=True)
            for name, column in zip(names, probabilities.T, strict=True)
        }
        if self.out_of_fold is not None:
            columns["out_of_fold"] = pa.array(is_out_of_fold)
        return columns

    def _iter_tables(self) -> Iterator[pa.Table]:
        return (self._build_table(rows, dictionary_encode=False) for rows in self._split_rows())

    def _write_csv(self, file: IO[bytes]) -> None:
        for rows in self._split_rows():
            file.write(encode_csv(self._build_table(rows, dictionary_encode=True), header=rows.start == 0))


@dataclass(frozen=True, eq=False)
class Predictions(NodePredictions):
    """The result of :meth:`NodeClassifier.answers` for one class per node."""

    task: "ClassificationTask"

    @property
    def probabilities(self) -> np.ndarray:
        """The calibrated class probabilities, shape ``[num_nodes, num_classes]``."""
        return self.values

    @cached_property
    def class_index(self) -> np.ndarray:
        """The index of each node's predicted class."""
        return np.concatenate([self.task.predict_classes(self.probabilities[rows]) for rows in self._split_rows()])

    @property
    def labels(self) -> np.ndarray:
        """Each node's predicted class."""
        return np.array(self.task.classes)[self.class_index]

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each node's predicted class."""
        return self.probabilities[np.arange(len(self.class_index)), self.class_index]

    def _build_columns(self, rows: slice, *, dictionary_encode: bool) -> dict[str, pa.Array]:
        probabilities = self.probabilities[rows]
        class_index = self.class_index[rows]
        row_index = np.arange(len(class_index))
        remaining_probabilities = probabilities.copy()
        remaining_probabilities[row_index, class_index] = -1
        second_class_index = remaining_probabilities.argmax(axis=1)

        classes = pa.array(self.task.classes)
        columns = {}
        for prefix, index in [("", class_index), ("second_", second_class_index)]:
            labels = pa.DictionaryArray.from_arrays(index, classes) if dictionary_encode else classes.take(index)
            columns[f"{prefix}label"] = labels
            columns[f"{prefix}confidence"] = pa.array(probabilities[row_index, index].astype(float).round(4))
        columns["given_label"] = self._get_given_labels(rows)
        return columns | self._build_probability_columns(rows, self.task.classes)


def _is_in_range(node_index: np.ndarray, rows: slice) -> np.ndarray:
    return (node_index >= rows.start) & (node_index < rows.stop)
