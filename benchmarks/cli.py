"""The ``semigcn bench`` commands.

Each command validates its options and then imports its benchmark, so that ``--help`` does not import torch.
"""

from pathlib import Path
from typing import Annotated

import typer

from semigcn.cli.options import DataDirectoryOption, DatasetsOption, DeviceOption, OutputDirectoryOption, parse_choices
from semigcn.utils.units import parse_byte_size

from .layer_variants import DEFAULT_LAYERS, LAYER_VARIANTS
from .options import (
    CITATION_DATASETS,
    FIT_DATASETS,
    GRAPH_SHAPES,
    GRAPH_SIZES,
    INTERFACES,
    GraphsDirectoryOption,
    LayerSuite,
    OptionalGraphsDirectoryOption,
    RoundsOption,
    SecondsPerRoundOption,
    parse_edge_counts,
)

DEFAULT_OUTPUT_DIRECTORY = Path("results")
_MAX_EDGES_HELP = "Skip generated graphs with more than this number of directed edges."

app = typer.Typer(help="Benchmark semigcn against PyG and other implementations.", no_args_is_help=True)


@app.command("training")
def benchmark_training(
    datasets: DatasetsOption = "cora,citeseer,pubmed",
    runs: Annotated[int, typer.Option(min=1, help="Number of runs that semigcn trains in one call.")] = 100,
    epochs: Annotated[int, typer.Option(min=1, help="Maximum number of epochs per run.")] = 200,
    rounds: RoundsOption = 3,
    data_directory: DataDirectoryOption = None,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time per epoch of the Kipf & Welling GCN, compared with stock PyG and tuned PyTorch."""
    dataset_names = parse_choices("--datasets", datasets, CITATION_DATASETS)
    output_directory.mkdir(parents=True, exist_ok=True)

    from .training import run_benchmark

    run_benchmark(
        dataset_names,
        data_directory,
        num_runs=runs,
        max_epochs=epochs,
        num_rounds=rounds,
        device_name=device,
        output_directory=output_directory,
    )


@app.command("layers")
def benchmark_layers(
    layers: Annotated[
        str | None,
        typer.Option(
            help=f"Comma-separated names from {', '.join(LAYER_VARIANTS)}.",
            show_default="all for --suite drawn, else the first five",
        ),
    ] = None,
    suite: Annotated[
        LayerSuite,
        typer.Option(help="The graphs and widths: fixed ones, ones drawn from --seed, or those of the GPU targets."),
    ] = LayerSuite.DEFAULT,
    shapes: Annotated[int, typer.Option(min=1, help="Number of graphs and widths that --suite drawn draws.")] = 4,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Seed of --suite drawn.")] = 0,
    graphs: OptionalGraphsDirectoryOption = None,
    max_edges: Annotated[int, typer.Option("--most-entries", min=1000, help=_MAX_EDGES_HELP)] = 10**7,
    rounds: RoundsOption = 3,
    seconds: SecondsPerRoundOption = 0.15,
    compiled: Annotated[bool, typer.Option(help="Also time PyG with torch.compile. Requires a C++ compiler.")] = True,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time per layer call, compared with PyG and DGL (CPU) or cuSPARSE (GPU). Needs up to 12 GB of memory."""
    if layers is None:
        layers = ",".join(LAYER_VARIANTS if suite is LayerSuite.DRAWN else DEFAULT_LAYERS)
    layer_names = [LAYER_VARIANTS[name].title for name in parse_choices("--layers", layers, LAYER_VARIANTS)]
    output_directory.mkdir(parents=True, exist_ok=True)

    from .layers import run_benchmark

    run_benchmark(
        layer_names,
        graphs,
        suite=suite,
        num_shapes=shapes,
        seed=seed,
        max_edges=max_edges,
        num_rounds=rounds,
        seconds_per_round=seconds,
        include_compiled=compiled,
        device_name=device,
        output_directory=output_directory,
    )


@app.command("small-graphs")
def benchmark_small_graphs(
    rounds: RoundsOption = 5,
    seconds: SecondsPerRoundOption = 0.15,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time per training step on a new small graph (molecules, sampled blocks, to_hetero), compared with PyG."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .small_graphs import run_benchmark

    run_benchmark(num_rounds=rounds, seconds_per_round=seconds, device_name=device, output_directory=output_directory)


@app.command("spmm")
def benchmark_spmm(
    graphs: OptionalGraphsDirectoryOption = None,
    max_edges: Annotated[int, typer.Option("--most-entries", min=1000, help=_MAX_EDGES_HELP)] = 4 * 10**7,
    rounds: RoundsOption = 3,
    seconds: SecondsPerRoundOption = 0.02,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time of the SpMM kernel on a prepared matrix, compared with cuSPARSE (GPU) or MKL (CPU)."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .spmm import run_benchmark

    run_benchmark(
        graphs,
        max_edges=max_edges,
        num_rounds=rounds,
        seconds_per_round=seconds,
        device_name=device,
        output_directory=output_directory,
    )


@app.command("runtime")
def benchmark_runtime(
    edges: Annotated[
        str | None,
        typer.Option(
            help="Comma-separated numbers of undirected edges.", show_default="1k,10k,100k,1M,10M, and 100M on a GPU"
        ),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Maximum number of timed epochs per case.")] = 100,
    seconds: Annotated[
        float, typer.Option(min=0, help="Time limit per case in seconds, checked from the third timed epoch on.")
    ] = 30,
    max_memory: Annotated[str | None, typer.Option(help="Memory limit per case, such as 2GB.")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N. auto runs on both the CPU and CUDA.")] = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time per epoch by number of edges on random graphs (Figure 2 of Kipf & Welling), compared with PyG."""
    edge_counts = None if edges is None else parse_edge_counts(edges)
    max_memory_bytes = None if max_memory is None else parse_byte_size(max_memory)
    output_directory.mkdir(parents=True, exist_ok=True)

    from .runtime import run_benchmark

    run_benchmark(
        edge_counts,
        max_epochs=epochs,
        max_seconds=seconds,
        max_memory_bytes=max_memory_bytes,
        device_name=device,
        output_directory=output_directory,
    )


@app.command("targets")
def report_gpu_targets(output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY) -> None:
    """Compare the results of spmm, layers --suite gpu, training and runtime in --out with the GPU speed targets."""
    from .gpu_targets import save_report

    save_report(output_directory)


@app.command("accuracy")
def benchmark_accuracy(
    graphs: GraphsDirectoryOption,
    datasets: Annotated[str | None, typer.Option(help="Comma-separated graph names.", show_default="all")] = None,
    draws: Annotated[int, typer.Option(min=1, help="Number of random train/test splits per graph.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Random seed of the first split.")] = 0,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Accuracy and calibration of fit, compared with a GCN, label propagation and logistic regression."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .accuracy import run_benchmark
    from .public_graphs import PUBLIC_GRAPHS

    graph_names = parse_choices("--datasets", datasets, PUBLIC_GRAPHS) if datasets else list(PUBLIC_GRAPHS)
    run_benchmark(
        graph_names,
        graphs,
        seeds=range(seed, seed + draws),
        device_name=device,
        output_directory=output_directory,
    )


@app.command("tasks")
def benchmark_tasks(
    graphs: GraphsDirectoryOption,
    datasets: Annotated[str | None, typer.Option(help="Comma-separated task names.", show_default="all")] = None,
    splits: Annotated[int, typer.Option(min=1, max=10, help="Maximum number of splits per task.")] = 10,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Scores of fit with many labels on classes, numbers and label sets, compared with LightGBM and published ones."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .task_datasets import PUBLIC_TASKS
    from .tasks import run_benchmark

    task_names = parse_choices("--datasets", datasets, PUBLIC_TASKS) if datasets else list(PUBLIC_TASKS)
    run_benchmark(task_names, graphs, max_splits=splits, device_name=device, output_directory=output_directory)


@app.command("fit")
def benchmark_fit_command(
    graphs: GraphsDirectoryOption,
    datasets: DatasetsOption = "cora,facebook,generated",
    nodes: Annotated[
        int, typer.Option(min=1000, help="Number of nodes of the generated graph, which has 10 edges per node.")
    ] = 10**6,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """End-to-end time and memory of fit, compared with a PyG script. Takes 10 minutes, largely in the script."""
    graph_names = parse_choices("--datasets", datasets, FIT_DATASETS)
    output_directory.mkdir(parents=True, exist_ok=True)

    from .fit_command import run_benchmark

    run_benchmark(graph_names, graphs, num_generated_nodes=nodes, output_directory=output_directory)


@app.command("further-models")
def benchmark_published_models(
    graphs: GraphsDirectoryOption,
    runs: Annotated[int, typer.Option(min=1, help="Number of runs per model.")] = 10,
    epochs: Annotated[int, typer.Option(min=1, help="Number of epochs per recommender run.")] = 100,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Accuracy of GAT, GraphSAGE and R-GCN, and recall and speed of LightGCN compared with PyG's, on the CPU."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .published_models import run_benchmark

    run_benchmark(graphs, num_runs=runs, num_recommender_epochs=epochs, output_directory=output_directory)


@app.command("sampling")
def benchmark_neighbor_sampling(
    graphs: GraphsDirectoryOption,
    runs: Annotated[int, typer.Option(min=1, help="Number of full-batch runs, and of sampled runs.")] = 10,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Neighbor sampling on the CPU, compared with full-batch training and PyG's NeighborLoader (needs torch-sparse)."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .neighbor_sampling import run_benchmark

    run_benchmark(graphs, num_runs=runs, output_directory=output_directory)


@app.command("large")
def benchmark_large_graph(
    nodes: Annotated[
        int, typer.Option(min=10_000, help="Number of nodes. The graph has 10 edges and 64 features per node.")
    ] = 10**7,
    search: Annotated[bool, typer.Option(help="Also time fit with default settings (model search).")] = True,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time and memory of prepare, fit and predict on a large generated graph. Needs 3 kB of disk space per node."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .large_graph import run_benchmark

    run_benchmark(nodes, include_model_search=search, output_directory=output_directory)


@app.command("interfaces")
def benchmark_interfaces(
    interfaces: Annotated[str, typer.Option("--ways", help="Comma-separated interfaces.")] = ",".join(INTERFACES),
    shapes: Annotated[str, typer.Option(help="Comma-separated graph shapes.")] = ",".join(GRAPH_SHAPES),
    sizes: Annotated[str, typer.Option(help="Comma-separated graph sizes.")] = ",".join(GRAPH_SIZES),
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Cold and warm time of the layers, the Python API and the commands on atypical graphs, compared with PyG."""
    interface_names = parse_choices("--ways", interfaces, INTERFACES)
    shape_names = parse_choices("--shapes", shapes, GRAPH_SHAPES)
    size_names = parse_choices("--sizes", sizes, GRAPH_SIZES)
    output_directory.mkdir(parents=True, exist_ok=True)

    from .interfaces import run_benchmark

    run_benchmark(interface_names, shape_names, size_names, output_directory=output_directory)


@app.command("limits")
def benchmark_roofline(
    graphs: GraphsDirectoryOption,
    max_edges: Annotated[int, typer.Option("--most-entries", min=10**5, help=_MAX_EDGES_HELP)] = 10**7,
    runs: Annotated[int, typer.Option(min=1, help="Number of runs trained in one call.")] = 100,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time of GCNConv and of a GCN training epoch, compared with the roofline bound measured on this CPU."""
    output_directory.mkdir(parents=True, exist_ok=True)

    from .roofline import run_benchmark

    run_benchmark(graphs, max_edges=max_edges, num_runs=runs, output_directory=output_directory)
