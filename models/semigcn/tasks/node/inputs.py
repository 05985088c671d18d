"""The tensors that models read from a graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import ClassVar, Protocol, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from ...data.matrices import DenseOrSparse, to_torch
from ...graph import norm_kinds
from ...graph.csr_rows import CsrRows
from ...graph.fused_graph import FusedGraph
from ...graph.normalization import Normalization
from ...io.adjacency import Adjacency, build_binary_adjacency
from ...io.node_graph import Column, FeatureMatrix, NodeGraph
from ...nn import GCN
from ...nn.label_inputs import VisibleLabels, attach_labels
from ...ops.sparse_matrix import SparseMatrix
from ...preprocessing.edge_selection import select_edge_features
from ...preprocessing.encoder import FeatureEncoder
from ...preprocessing.neighbor_agreement import count_neighbor_labels
from ...preprocessing.quantile_scaling import QuantileScaler
from ...preprocessing.scaling import MAX_SAMPLED_ROWS, FeatureScaler, concatenate_columns
from ...preprocessing.structural_features import compute_structural_features, is_edge_type_feature
from ...serialization.hashing import hash_names
from ...utils.chunks import split_rows
from ...utils.distributed import SINGLE_PROCESS, DistributedContext
from ...utils.spill import SpillContext
from ...zoo.spec import Algorithm, FeatureSet, GraphUsage, ModelSpec
from .derived_features import DerivedFeatures
from .edge_statistics import EdgeStatistics
from .preprocessor_state import PreprocessorState, StoredIdIndices, sample_reference_edges
from .stored_ids import hash_ids, view_digests
from .typed_edges import build_typed_edges, check_has_edge_types


class InferenceFunction(Protocol):
    """Yields the output of each layer of a network. ``labels`` are those of a model with label inputs."""

    def __call__(self, labels: VisibleLabels | None = None) -> Iterator[Tensor]: ...


def _drop_raw_columns(graph: NodeGraph) -> NodeGraph:
    """Return a copy of ``graph`` that keeps no feature column alive."""
    graph = graph.drop_columns()
    if graph.labels is None:
        return graph
    # The label column's ``format_location`` references the table that it was read from, with all its other columns.
    return replace(graph, labels=Column(graph.labels.values, "the label of node {}".format))


class GraphInputs:
    """The model inputs of one graph, for full-batch computation. Each is built on first use and cached.

    Args:
        graph: The graph. Its columns are read only if a model uses the node features.
        state: The fitted preprocessing.
        device: The device of the models.
        spill: Where large intermediate arrays are stored.
        distributed: The processes that train on this graph together.
        features: The encoded node features, if they are already computed.
        stored_node_index: The index in ``graph`` of each of ``state.node_ids``, if it is already known.
        warnings: Messages on target leakage in the edges of the training graph.
    """

    is_out_of_core: ClassVar[bool] = False

    def __init__(
        self,
        graph: NodeGraph,
        state: PreprocessorState,
        device: torch.device,
        spill: SpillContext,
        distributed: DistributedContext = SINGLE_PROCESS,
        *,
        features: DenseOrSparse | None = None,
        stored_node_index: np.ndarray | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        self.graph = graph
        self.state = state
        self.device = device
        self.spill = spill
        self.distributed = distributed
        self.warnings = warnings
        self._structure_scaler = state.structure_scaler
        self._quantile_scaler = state.derived_features.quantile_scaler
        self._x_by_feature_set: dict[FeatureSet, Tensor | CsrRows] = {}
        if features is not None:
            self.features = features
        if stored_node_index is not None:
            self.stored_node_index = stored_node_index

    @classmethod
    def from_training_graph(
        cls,
        graph: NodeGraph,
        y: np.ndarray,
        *,
        targets: np.ndarray | None = None,
        column_types: Mapping[str, str],
        device: torch.device,
        spill: SpillContext,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> Self:
        """Fit the preprocessing to ``graph``, and encode its node features.

        The result does not reference the raw columns, so they are freed once the caller releases ``graph``.

        Args:
            graph: The training graph.
            y: The class index or stratum of each node, or -1, shape ``[num_nodes]``.
            targets: The float32 targets, with a row for each node and NaN if unlabeled, unless they are ``y``.
            column_types: Column types by column name, which override the inferred ones.
            device: The device of the models.
            spill: Where large intermediate arrays are stored.
            distributed: The processes that make this call together.
        """
        graph, edge_aggregator, warnings = select_edge_features(graph.attach_adjacency(spill), y, targets, spill)
        encoder, features = cls._fit_encoder(graph, y, column_types, spill)
        adjacency = graph.build_adjacency(spill)
        allows_one_hot_ids = not cls.is_out_of_core
        if allows_one_hot_ids and features is None:
            stored_node_index = np.arange(graph.num_nodes)
        else:
            stored_node_index = np.flatnonzero(y >= 0)
        node_ids = hash_ids(graph.ids.take(stored_node_index), encoder.salt)
        edge_types = [] if graph.edge_type is None else sorted(graph.encode_edge_types()[1])
        state = PreprocessorState(
            encoder=encoder,
            directed=graph.directed,
            weight_scale=adjacency.weight_scale,
            num_nodes=graph.num_nodes,
            node_ids=node_ids,
            y=y[stored_node_index].tolist(),
            training_ids=np.sort(view_digests(node_ids)[y[stored_node_index] >= 0]).tobytes(),
            reference_edges=sample_reference_edges(graph.ids, adjacency.matrix, encoder.salt),
            structure_scaler=None,
            allows_one_hot_ids=allows_one_hot_ids,
            edge_types=hash_names(edge_types, encoder.salt),
            edge_statistics=None,
            targets=None if targets is None else targets[stored_node_index],
            derived_features=DerivedFeatures(edge_aggregator=edge_aggregator),
        )
        if features is None:
            features = cls(graph, state, device, spill, distributed).features
        return cls(
            _drop_raw_columns(graph),
            state,
            device,
            spill,
            distributed,
            features=features,
            stored_node_index=stored_node_index,
            warnings=warnings,
        )

    @staticmethod
    def _fit_encoder(
        graph: NodeGraph, y: np.ndarray, column_types: Mapping[str, str], spill: SpillContext
    ) -> tuple[FeatureEncoder, DenseOrSparse | None]:
        """Return the fitted encoder and, if fitting computed them for all nodes, the encoded features."""
        adjacency = graph.build_adjacency(spill).matrix
        return FeatureEncoder.fit(graph, y, column_types, partial(count_neighbor_labels, adjacency, y))

    def export_model_state(self, specs: Sequence[ModelSpec], *, reads_labels: bool = False) -> PreprocessorState:
        """Return the state of the training graph for a model file: only what the models ``specs`` read.

        With ``reads_labels``, the task itself reads the labels and the weighted edges.
        """
        state = self.state
        feature_sets = {spec.feature_set for spec in specs if spec.reads_inputs}
        reads_edges = reads_labels
        reads_labels |= any(spec.reads_labels for spec in specs)
        reads_ids = reads_labels or any(map(self.uses_one_hot_ids, feature_sets))
        reads_ids |= any(spec.algorithm is Algorithm.SPECTRAL for spec in specs)
        reads_features = self.features is not None and bool(feature_sets - {FeatureSet.STRUCTURAL_FEATURES})
        reads_structure = any(map(self._uses_structural_features, feature_sets))
        reads_types = bool(state.edge_types) and (reads_structure or any(spec.uses_edge_types for spec in specs))

        graph_specs = [spec for spec in specs if spec.graph_usage != GraphUsage.NONE]
        edge_statistics = None
        if graph_specs or reads_edges:
            reads_weights = reads_edges or not all(spec.uses_edge_types for spec in graph_specs)
            edge_statistics = EdgeStatistics.from_graph(
                self.graph, self.adjacency, reads_weights=reads_weights, reads_types=reads_types
            )
        return replace(
            state,
            encoder=state.encoder if reads_features else state.encoder.drop_features(),
            node_ids=state.node_ids if reads_ids else b"",
            y=state.y if reads_labels else [],
            structure_scaler=self._structure_scaler if reads_structure else None,
            edge_types=state.edge_types if reads_types else [],
            edge_statistics=edge_statistics,
            targets=state.targets if reads_labels or state.targets is None else state.targets[:0],
            derived_features=DerivedFeatures(
                quantile_scaler=self._quantile_scaler if FeatureSet.QUANTILE_NORMAL in feature_sets else None,
                edge_aggregator=state.derived_features.edge_aggregator if reads_structure else None,
            ),
        )

    @property
    def num_nodes(self) -> int:
        return self.graph.num_nodes

    @property
    def storage_device(self) -> torch.device:
        """The device of tensors that have a row for every node."""
        return self.device

    def concatenate_rows(self, chunks: Iterable[Tensor]) -> Tensor:
        """Concatenate chunks of rows on ``storage_device``. A single chunk is not copied."""
        chunks = list(chunks)
        return chunks[0] if len(chunks) == 1 else torch.cat(chunks)

    def map_rows(self, function: Callable[..., Tensor], *tensors: Tensor, num_columns: int) -> Tensor:
        """Apply a row-wise ``function`` to per-node ``tensors``, in chunks sized for ``num_columns`` output columns."""
        row_chunks = split_rows(self.num_nodes, num_columns)
        return self.concatenate_rows(function(*(tensor[rows] for tensor in tensors)) for rows in row_chunks)

    @cached_property
    def _stored_id_indices(self) -> StoredIdIndices:
        return StoredIdIndices.find(self.state, self.graph.ids)

    @cached_property
    def lacks_reference_edges(self) -> bool:
        """Whether this graph has nodes with the ids of the training graph, but few of the edges between them."""
        return self._stored_id_indices.lacks_reference_edges(self.adjacency.matrix)

    @cached_property
    def stored_node_index(self) -> np.ndarray:
        """The index in this graph of each of ``state.node_ids``, or -1. All are -1 if this is a different graph."""
        node_index = self._stored_id_indices.nodes
        return np.full_like(node_index, -1) if self.lacks_reference_edges else node_index

    def find_training_nodes(self) -> np.ndarray | None:
        """Return whether the model was trained on each node's label, or ``None`` if its file does not record that."""
        if self.state.training_ids is None:
            return None
        node_index = self._stored_id_indices.training_nodes
        is_training_node = np.full(self.num_nodes, False)
        if not self.lacks_reference_edges:
            is_training_node[node_index[node_index >= 0]] = True
        return is_training_node

    @cached_property
    def y(self) -> Tensor:
        """The class index that each node had in the training graph, or -1, shape ``[num_nodes]``."""
        y = np.full(self.num_nodes, -1)
        if self.state.y:
            is_present = self.stored_node_index >= 0
            y[self.stored_node_index[is_present]] = np.array(self.state.y, int)[is_present]
        return torch.as_tensor(y, device=self.device)

    @cached_property
    def targets(self) -> Tensor:
        """The target that each node had in the training graph: :attr:`y`, or float32 rows with NaN if unlabeled."""
        stored_targets = self.state.targets
        if stored_targets is None:
            return self.y
        targets = np.full((self.num_nodes, *stored_targets.shape[1:]), np.nan, np.float32)
        if len(stored_targets):
            is_present = self.stored_node_index >= 0
            targets[self.stored_node_index[is_present]] = stored_targets[is_present]
        return torch.as_tensor(targets, device=self.device)

    @cached_property
    def adjacency(self) -> Adjacency:
        """The symmetric adjacency, with weights on the scale of the training graph."""
        return self.graph.build_adjacency(self.spill).rescale_weights(self.state.weight_scale, self.spill)

    def iter_adjacency_chunks(self, num_channels: int) -> Iterable[tuple[slice, SparseMatrix]]:
        """Return row ranges of the adjacency, sized so that a product with ``num_channels`` columns fits in memory."""
        return [(slice(None), self._adjacency_matrix)]

    @cached_property
    def directed_adjacencies(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The binary matrices whose rows list the sources of a node's edges, and the targets, without self-loops."""
        edge_index = self.graph.edge_index
        return (
            build_binary_adjacency(edge_index[::-1], self.num_nodes, self.spill),
            build_binary_adjacency(edge_index, self.num_nodes, self.spill),
        )

    def iter_directed_adjacency_chunks(
        self, num_channels: int, *, incoming: bool
    ) -> Iterable[tuple[slice, SparseMatrix]]:
        """Like :meth:`iter_adjacency_chunks`, for one of the :attr:`directed_adjacencies`."""
        coo = self.directed_adjacencies[0 if incoming else 1].tocoo(copy=False)
        edge_index = torch.as_tensor(np.stack([coo.col, coo.row]), device=self.device)
        matrix = FusedGraph(edge_index, None, self.num_nodes).get_matrix(Normalization(norm_kinds.ADJACENCY))
        return [(slice(None), matrix)]

    @cached_property
    def _adjacency_matrix(self) -> SparseMatrix:
        edge_index, edge_weight = self._weighted_edges
        return FusedGraph(edge_index, edge_weight, self.num_nodes).get_matrix(Normalization(norm_kinds.ADJACENCY))

    @cached_property
    def _weighted_edges(self) -> tuple[Tensor, Tensor | None]:
        """``edge_index``, and ``edge_weight`` unless all weights are 1."""
        coo = self.adjacency.matrix.tocoo(copy=False)
        edge_weight = torch.tensor(coo.data, device=self.device) if (coo.data != 1).any() else None
        return torch.as_tensor(np.stack([coo.col, coo.row]), device=self.device), edge_weight

    @cached_property
    def _typed_edges(self) -> tuple[Tensor, Tensor]:
        return build_typed_edges(self.graph, self.hashed_edge_type_names, self.state, self.device)

    @cached_property
    def hashed_edge_type_names(self) -> list[str]:
        """The hash of each of this graph's edge types, in the order of ``graph.encode_edge_types``."""
        if self.graph.edge_type is None:
            return []
        return hash_names(self.graph.encode_edge_types()[1], self.state.encoder.salt)

    @cached_property
    def features(self) -> DenseOrSparse | None:
        """The encoded node features, or ``None`` if the encoder uses no column."""
        encoder = self.state.encoder
        if not encoder.has_features:
            return None

        def encode_rows(rows: slice) -> DenseOrSparse:
            return encoder.transform(self.graph.select_nodes(rows, self.spill))

        return self._build_matrix(FeatureSet.NODE_FEATURES, encode_rows, encoder.num_numeric_columns)

    @cached_property
    def structural_features(self) -> DenseOrSparse:
        """The scaled degrees, neighbor degrees and PageRank of each node, and then any aggregates of its edges."""
        scaler = self._structure_scaler
        if scaler is not None and any(map(is_edge_type_feature, [*scaler.numeric_columns, *scaler.count_columns])):
            check_has_edge_types(self.graph)

        @cache  # lazy, because only one process per machine builds the matrix
        def compute_unscaled() -> FeatureMatrix:
            return compute_structural_features(
                self.graph,
                self.adjacency,
                directed=self.state.directed,
                spill=self.spill,
                type_names=self.hashed_edge_type_names,
            )

        @cache
        def compute_aggregates() -> list[np.ndarray]:
            aggregator = self.state.derived_features.edge_aggregator
            return [] if aggregator is None else [aggregator.transform(self.graph, self.spill)]

        def scale_rows(rows: slice) -> DenseOrSparse:
            if self._structure_scaler is None:
                self._structure_scaler = FeatureScaler.fit(compute_unscaled().take(self._sample_nodes(), self.spill))
            blocks = self._structure_scaler.transform(compute_unscaled().take(rows, self.spill), "the structure")
            blocks += [aggregates[rows] for aggregates in compute_aggregates()]
            # Sparse blocks already have rows of unit norm; this gives dense ones about the same.
            return concatenate_columns(
                [block if sparse.issparse(block) else block / np.float32(block.shape[1] ** 0.5) for block in blocks]
            )

        return self._build_matrix(FeatureSet.STRUCTURAL_FEATURES, scale_rows, len(self._aggregate_names))

    @property
    def _aggregate_names(self) -> list[str]:
        aggregator = self.state.derived_features.edge_aggregator
        return [] if aggregator is None else [str(key) for key in aggregator.keys]

    @property
    def structural_feature_names(self) -> list[str]:
        """The name of each column of :attr:`structural_features`, once it is built. An edge type is hashed in it."""
        scaler = self._structure_scaler
        assert scaler is not None
        indicator_names = [scaler.numeric_columns[index] for index in scaler.missing_indicator_indices]
        return [*scaler.count_columns, *scaler.numeric_columns, *indicator_names, *self._aggregate_names]

    @property
    def _num_dense_columns(self) -> int:
        """The number of node features and edge aggregates that are dense, for the size of a chunk."""
        return self.state.encoder.num_numeric_columns + len(self._aggregate_names)

    def _sample_nodes(self) -> np.ndarray:
        """Return the nodes that the scaler of the structural features is fitted on."""
        return np.arange(self.num_nodes)

    def _build_matrix(
        self, feature_set: FeatureSet, compute_rows: Callable[[slice], DenseOrSparse], num_dense_columns: int
    ) -> DenseOrSparse:
        """Compute all rows of a feature matrix in one call of ``compute_rows``. The out-of-core class uses chunks."""
        return compute_rows(slice(0, self.num_nodes))

    def _build_one_hot_ids(self) -> sparse.csr_array:
        """Return a column for each of ``state.node_ids``. A node that was not in the training graph has a zero row."""
        columns = np.flatnonzero(self.stored_node_index >= 0)
        rows = self.stored_node_index[columns]
        values = np.ones(len(columns), np.float32)
        return sparse.csr_array((values, (rows, columns)), shape=(self.num_nodes, len(self.stored_node_index)))

    def uses_one_hot_ids(self, feature_set: FeatureSet) -> bool:
        """Return whether one-hot node ids stand in for missing node features, as in Kipf & Welling."""
        return feature_set is FeatureSet.NODE_FEATURES and self.state.allows_one_hot_ids and self.features is None

    def _uses_structural_features(self, feature_set: FeatureSet) -> bool:
        return feature_set is not FeatureSet.NODE_FEATURES or (
            self.features is None and not self.state.allows_one_hot_ids
        )

    def _build_feature_set(self, feature_set: FeatureSet) -> DenseOrSparse:
        if self.uses_one_hot_ids(feature_set):
            return self._build_one_hot_ids()
        if feature_set is FeatureSet.QUANTILE_NORMAL:
            return self._build_quantile_normal_features()
        if feature_set is FeatureSet.STRUCTURAL_FEATURES or self.features is None:
            return self.structural_features
        if feature_set is FeatureSet.NODE_FEATURES:
            return self.features
        features = self.features
        structural_features = self.structural_features

        def combine_rows(rows: slice) -> DenseOrSparse:
            return concatenate_columns([features[rows], structural_features[rows] / np.float32(2)])

        return self._build_matrix(FeatureSet.COMBINED, combine_rows, self._num_dense_columns)

    def _build_quantile_normal_features(self) -> DenseOrSparse:
        """Return the node features and the structural features, with normal scores in the numeric columns."""
        matrices = [matrix for matrix in (self.features, self.structural_features) if matrix is not None]

        def select_rows(rows: np.ndarray | slice) -> DenseOrSparse:
            return concatenate_columns([matrix[rows] for matrix in matrices])

        def scale_rows(rows: slice) -> DenseOrSparse:
            if self._quantile_scaler is None:
                assert self._structure_scaler is not None
                scalers = [*self.state.encoder.scalers, self._structure_scaler]
                is_numeric = np.concatenate([scaler.mark_numeric_outputs() for scaler in scalers])
                is_numeric = np.append(is_numeric, np.full(len(self._aggregate_names), True))
                nodes = np.random.default_rng(0).permutation(self._sample_nodes())[:MAX_SAMPLED_ROWS]
                self._quantile_scaler = QuantileScaler.fit(select_rows(np.sort(nodes)), is_numeric)
            return self._quantile_scaler.transform(select_rows(rows))

        return self._build_matrix(FeatureSet.QUANTILE_NORMAL, scale_rows, self._num_dense_columns)

    def _to_network_input(self, matrix: DenseOrSparse) -> Tensor | CsrRows:
        return to_torch(matrix).to(self.device)

    def get_x(self, feature_set: FeatureSet) -> Tensor | CsrRows:
        """Return a network's input, shape ``[num_nodes, in_channels]``, dense or sparse.

        If the graph has no node features, one-hot ids or the structural features replace them.
        """
        if feature_set not in self._x_by_feature_set:
            self._x_by_feature_set[feature_set] = self._to_network_input(self._build_feature_set(feature_set))
        return self._x_by_feature_set[feature_set]

    def to_data(self, feature_set: FeatureSet, *, with_edge_types: bool = False) -> Data:
        """Return a new ``Data`` with ``x``, ``edge_index``, and either ``edge_type`` or ``edge_weight``."""
        if with_edge_types:
            edge_index, edge_type = self._typed_edges
            return Data(self.get_x(feature_set), edge_index, num_nodes=self.num_nodes, edge_type=edge_type)
        edge_index, edge_weight = self._weighted_edges
        return Data(self.get_x(feature_set), edge_index, num_nodes=self.num_nodes, edge_weight=edge_weight)

    def prepare_inference(self, model: GCN, feature_set: FeatureSet) -> InferenceFunction:
        """Return a function that yields each layer's output for all nodes, under ``model``'s weights at that time."""
        x = self.get_x(feature_set)
        assert isinstance(x, Tensor)
        edge_index, edge_attribute = self._typed_edges if model.uses_edge_types else self._weighted_edges
        features, views = model.prepare_inputs(x, edge_index, edge_attribute)
        return lambda labels=None: model.iter_activations(attach_labels(features, labels), views)
