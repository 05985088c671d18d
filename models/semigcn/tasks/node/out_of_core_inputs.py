"""The model inputs of a graph that is too large for full-batch computation."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from ...data.matrices import DenseOrSparse, concatenate_rows
from ...graph.csr_rows import CsrRows
from ...graph.mapped_graph import MappedGraph
from ...graph.mapped_tensors import concatenate_tensors, view_as_tensor
from ...io.array_files import mmap_matrix, save_matrix
from ...io.node_graph import NodeGraph
from ...nn import GCN
from ...nn.label_inputs import VisibleLabels, attach_labels
from ...ops.sparse_matrix import SparseMatrix
from ...preprocessing.encoder import FeatureEncoder
from ...preprocessing.leakage import MAX_SAMPLED_LABELS
from ...preprocessing.neighbor_agreement import count_neighbor_labels
from ...training.inference import LayerwiseInference
from ...utils.chunks import split_rows
from ...utils.spill import SpillContext
from ...zoo.spec import FeatureSet
from .inputs import GraphInputs, InferenceFunction

# Bounds on the sample of nodes that column types and scalers are fitted on.
MIN_SAMPLE_ROWS = 2000
MAX_SAMPLE_ROWS = 2**17
MAX_SAMPLE_VALUES = 2**24
# The allowance per row for sparse features and temporaries, in dense columns, when chunks are sized.
ROW_OVERHEAD_COLUMNS = 64


def _sample_rows(num_rows: int, num_columns: int) -> np.ndarray:
    """Return a sorted, deterministic random sample of the rows of a table."""
    sample_size = min(num_rows, MAX_SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, MAX_SAMPLE_VALUES // max(1, num_columns)))
    return np.sort(np.random.default_rng(0).choice(num_rows, sample_size, replace=False))


class OutOfCoreInputs(GraphInputs):
    """Inputs that are built in chunks and memory-mapped. They stay on the CPU, and only a batch goes to the device."""

    is_out_of_core = True

    @staticmethod
    def _fit_encoder(
        graph: NodeGraph, y: np.ndarray, column_types: Mapping[str, str], spill: SpillContext
    ) -> tuple[FeatureEncoder, None]:
        """Fit the encoder on a sample of all nodes, plus a sample of labeled nodes for the leakage check."""
        labeled_nodes = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))[:MAX_SAMPLED_LABELS]
        nodes = np.union1d(_sample_rows(graph.num_nodes, graph.num_dense_columns), labeled_nodes)
        adjacency = graph.build_adjacency(spill).matrix
        encoder, _ = FeatureEncoder.fit(
            graph.select_nodes(nodes, spill),
            y[nodes],
            column_types,
            lambda rows: count_neighbor_labels(adjacency, y, nodes[rows]),
        )
        return encoder, None

    def _sample_nodes(self) -> np.ndarray:
        return _sample_rows(self.num_nodes, num_columns=1)

    def _build_matrix(
        self, feature_set: FeatureSet, compute_rows: Callable[[slice], DenseOrSparse], num_dense_columns: int
    ) -> DenseOrSparse:
        """Build the matrix in chunks. In a distributed job, one process per machine builds it and all map it."""
        chunks = map(compute_rows, split_rows(self.num_nodes, ROW_OVERHEAD_COLUMNS + num_dense_columns))
        if self.distributed.world_size == 1 or self.spill.directory is None:
            return concatenate_rows(chunks, self.spill)

        job_id = self.distributed.broadcast_object(lambda: uuid.uuid4().hex)
        machine_rank = os.environ.get("GROUP_RANK", self.distributed.rank)
        shared_directory = self.spill.directory / f".{job_id}-{machine_rank}"
        is_writer = self.distributed.is_local_main_process
        try:
            if is_writer:
                shared_directory.mkdir()
                save_matrix(shared_directory, feature_set.value, concatenate_rows(chunks, self.spill))
            self.distributed.barrier()
            matrix = mmap_matrix(shared_directory, feature_set.value)
            self.distributed.barrier()  # once every process has mapped the files, they can be unlinked
            return matrix
        finally:
            if is_writer:
                shutil.rmtree(shared_directory, ignore_errors=True)

    @property
    def storage_device(self) -> torch.device:
        return torch.device("cpu")

    def concatenate_rows(self, chunks: Iterable[Tensor]) -> Tensor:
        return concatenate_tensors(chunks, self.spill)

    @cached_property
    def _mapped_graph(self) -> MappedGraph:
        is_binary = not self.adjacency.is_weighted and self.adjacency.weight_scale == 1
        return MappedGraph(CsrRows.from_scipy(self.adjacency.matrix, is_binary=is_binary), self.spill)

    def iter_adjacency_chunks(self, num_channels: int) -> Iterable[tuple[slice, SparseMatrix]]:
        return self._mapped_graph.adjacency.iter_chunks(num_channels)

    def iter_directed_adjacency_chunks(
        self, num_channels: int, *, incoming: bool
    ) -> Iterable[tuple[slice, SparseMatrix]]:
        matrix = self.directed_adjacencies[0 if incoming else 1]
        return CsrRows.from_scipy(matrix, is_binary=True).iter_chunks(num_channels)

    def _to_network_input(self, matrix: DenseOrSparse) -> Tensor | CsrRows:
        return CsrRows.from_scipy(matrix) if sparse.issparse(matrix) else view_as_tensor(np.ascontiguousarray(matrix))

    def to_data(self, feature_set: FeatureSet, *, with_edge_types: bool = False) -> Data:
        """Return a new ``Data`` whose ``edge_index`` is a ``MappedGraph``, which has no edge types."""
        return Data(self.get_x(feature_set), self._mapped_graph, num_nodes=self.num_nodes)

    def prepare_inference(self, model: GCN, feature_set: FeatureSet) -> InferenceFunction:
        x = self.get_x(feature_set)

        def iter_activations(labels: VisibleLabels | None = None) -> Iterator[Tensor]:
            inference = LayerwiseInference(attach_labels(x, labels), self._mapped_graph, None, self.device)
            return inference.iter_activations(model)

        return iter_activations
