"""``semigcn bench spmm``: the SpMM kernel against torch's CSR product (cuSPARSE or MKL), both on a prepared matrix."""

from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.ops.spmm import spmm
from semigcn.utils.devices import resolve_device

from .agreement import check_agreement
from .case_runner import CaseBenchmark, run_cases
from .gpu_suite import SPMM_WIDTHS, GraphLoader, select_gpu_graphs
from .spmm_report import SpmmRow, build_table
from .timing import Workload, measure_gpu_seconds, time_in_rounds
from .torch_csr import CsrWithTranspose, multiply_without_zero_fill


class SpmmCase(NamedTuple):
    """One graph, multiplied by a dense matrix with ``width`` columns."""

    graph_name: str
    load_graph: GraphLoader
    width: int

    def __str__(self) -> str:
        return f"SpMM of width {self.width} on {self.graph_name}"


@lru_cache(maxsize=1)
def _prepare_matrices(load_graph: GraphLoader, device: torch.device) -> tuple[SparseMatrix, Tensor]:
    """Return a graph's adjacency matrix, with random values and no duplicates, for semigcn and as a CSR tensor."""
    edge_index, num_nodes = load_graph()
    shape = (num_nodes, num_nodes)
    values = torch.rand(edge_index.size(1), device=device)
    adjacency = torch.sparse_coo_tensor(edge_index.to(device), values, shape, check_invariants=True).coalesce()
    rows, columns = adjacency.indices()
    torch_matrix, _ = CsrWithTranspose(adjacency.indices(), adjacency.values(), shape).pair
    return SparseMatrix.from_coo(rows, columns, adjacency.values(), shape), torch_matrix


def _create_products(case: SpmmCase, device: torch.device) -> dict[str, partial[Tensor]]:
    """Map each implementation to a function that multiplies the case's matrix by one random ``x``."""
    torch.manual_seed(0)
    matrix, torch_matrix = _prepare_matrices(case.load_graph, device)
    x = torch.randn(matrix.shape[1], case.width, device=device)
    return {
        "semigcn": partial(spmm, matrix, x),
        "torch-matmul": partial(torch.matmul, torch_matrix, x),
        "torch-addmm": partial(multiply_without_zero_fill, torch_matrix, x),
    }


def time_case(case: SpmmCase, device: torch.device, num_rounds: int, seconds_per_round: float) -> list[SpmmRow]:
    """Check that the implementations agree on ``case``, then time them in alternating rounds.

    Raises:
        SemigcnError: If the results differ.
    """
    products = _create_products(case, device)
    expected = products["torch-matmul"]()
    for implementation in ("semigcn", "torch-addmm"):
        check_agreement(f"the results of {implementation} and torch-matmul", products[implementation](), expected)
    del expected

    workloads = {implementation: Workload(product) for implementation, product in products.items()}
    seconds = time_in_rounds(workloads, device, num_rounds, seconds_per_round)
    matrix, _ = _prepare_matrices(case.load_graph, device)
    return [
        SpmmRow(
            graph=case.graph_name,
            nodes=matrix.shape[0],
            nnz=len(matrix.values),
            width=case.width,
            implementation=implementation,
            seconds=seconds[implementation],
        )
        for implementation in products
    ]


def profile_case(case: SpmmCase, rows: list[SpmmRow], device: torch.device) -> None:
    """Add ``gpu_seconds`` to the ``rows`` that :func:`time_case` returned for ``case``."""
    products = _create_products(case, device)
    for row in rows:
        row["gpu_seconds"] = measure_gpu_seconds(Workload(products[row["implementation"]]), device)


def run_benchmark(
    graphs_directory: Path | None,
    *,
    max_edges: int,
    num_rounds: int,
    seconds_per_round: float,
    device_name: str,
    output_directory: Path,
) -> None:
    """Time the SpMM on each graph at each width, and save ``spmm.json`` and its table."""
    device = resolve_device(device_name)
    graph_loaders, skipped = select_gpu_graphs(graphs_directory, max_edges, include_dense_graph=True)
    library = "cuSPARSE" if device.type == "cuda" else "MKL"
    notes = [f"Skipped: {', '.join(skipped)}."] if skipped else []
    benchmark = CaseBenchmark[SpmmCase, SpmmRow](
        name="spmm",
        cases=[SpmmCase(name, loader, width) for name, loader in graph_loaders.items() for width in SPMM_WIDTHS],
        time_case=lambda case: time_case(case, device, num_rounds, seconds_per_round),
        profile_case=lambda case, rows: profile_case(case, rows, device),
        build_table=lambda rows_by_case, last_notes: build_table(rows_by_case, library, [*notes, *last_notes]),
    )
    try:
        run_cases(benchmark, device, output_directory)
    finally:
        _prepare_matrices.cache_clear()
