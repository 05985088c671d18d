"""A synthetic node classification graph of any size, written in chunks to two CSV files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from semigcn.utils.chunks import split_rows

NUM_CLASSES = 10
EDGES_PER_NODE = 10
INTRA_CLASS_PROBABILITY = 0.7  # that an edge's target is drawn from its source's class instead of from all nodes
CLASS_CENTER_SCALE = 0.2  # relative to the standard deviation of the feature noise


def _write_csv_chunks(path: Path, chunks: Iterator[pa.Table]) -> None:
    first_chunk = next(chunks)
    with pyarrow.csv.CSVWriter(path, first_chunk.schema) as writer:
        writer.write(first_chunk)
        for chunk in chunks:
            writer.write(chunk)


def write_synthetic_graph(
    edges_path: Path, nodes_path: Path, num_nodes: int, num_features: int, labeled_fraction: float
) -> np.ndarray:
    """Write a homophilous graph with noisy class-dependent features and shuffled node ids.

    Args:
        edges_path: The CSV file to create with the columns ``source`` and ``target``.
        nodes_path: The CSV file to create with the columns ``id``, ``x0``, ``x1``, ... and ``label``.
        num_nodes: The number of nodes. There are ``EDGES_PER_NODE`` times as many edges.
        num_features: The number of numeric feature columns.
        labeled_fraction: The probability that a node's label is written.

    Returns:
        The true class of every node, in the order of the node table, shape ``[num_nodes]``.
    """
    generator = np.random.default_rng(0)
    node_ids = generator.permutation(num_nodes)
    y = np.arange(num_nodes) % NUM_CLASSES
    class_centers = CLASS_CENTER_SCALE * generator.standard_normal((num_features, NUM_CLASSES), np.float32)

    def generate_node_chunk(rows: slice) -> pa.Table:
        y_chunk = y[rows]
        x = class_centers[:, y_chunk] + generator.standard_normal((num_features, len(y_chunk)), np.float32)
        feature_columns = {f"x{index}": column for index, column in enumerate(x.round(3))}
        is_unlabeled = generator.random(len(y_chunk)) >= labeled_fraction
        return pa.table({"id": node_ids[rows], **feature_columns, "label": pa.array(y_chunk, mask=is_unlabeled)})

    def generate_edge_chunk(rows: slice) -> pa.Table:
        source, random_target = generator.integers(num_nodes, size=(2, rows.stop - rows.start))
        same_class_target = (random_target - random_target % NUM_CLASSES + source % NUM_CLASSES) % num_nodes
        is_intra_class = generator.random(len(source)) < INTRA_CLASS_PROBABILITY
        target = np.where(is_intra_class, same_class_target, random_target)
        return pa.table({"source": node_ids[source], "target": node_ids[target]})

    _write_csv_chunks(nodes_path, map(generate_node_chunk, split_rows(num_nodes, num_features)))
    _write_csv_chunks(edges_path, map(generate_edge_chunk, split_rows(EDGES_PER_NODE * num_nodes)))
    return y
