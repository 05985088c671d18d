"""A synthetic dataset in the Planetoid file format, under Cora's file names."""

import pickle
from collections import defaultdict

import numpy as np
from scipy.sparse import csr_matrix

NUM_NODES = 560
NUM_TRAIN_NODES = 6
NUM_NON_TEST_NODES = 520
FEATURES = np.random.default_rng(0).integers(2, size=(NUM_NODES, 9)).astype(np.float32)
LABELS = np.arange(NUM_NODES) % 3
TEST_INDEX = np.random.default_rng(1).permutation(np.arange(NUM_NON_TEST_NODES, NUM_NODES))


def make_planetoid_objects():
    """Return the object that each file contains, by suffix. The graph is a cycle."""
    one_hot_labels = np.eye(3, dtype=np.int32)[LABELS]
    adjacency_lists = {node: [(node - 1) % NUM_NODES, (node + 1) % NUM_NODES] for node in range(NUM_NODES)}
    return {
        "x": csr_matrix(FEATURES[:NUM_TRAIN_NODES]),
        "allx": csr_matrix(FEATURES[:NUM_NON_TEST_NODES]),
        "tx": csr_matrix(FEATURES[TEST_INDEX]),
        "y": one_hot_labels[:NUM_TRAIN_NODES],
        "ally": one_hot_labels[:NUM_NON_TEST_NODES],
        "ty": one_hot_labels[TEST_INDEX],
        "graph": defaultdict(list, adjacency_lists),
        "test.index": "".join(f"{node}\n" for node in TEST_INDEX).encode(),
    }


def make_planetoid_files(protocol=2, **overrides):
    """Return the bytes of each file, by name. ``overrides`` replaces objects by suffix; bytes are not pickled."""
    objects = make_planetoid_objects() | overrides
    return {
        f"ind.cora.{suffix}": value if isinstance(value, bytes) else pickle.dumps(value, protocol)
        for suffix, value in objects.items()
    }


def write_files(directory, files):
    """Write the bytes of each named file, and return ``directory``."""
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory
