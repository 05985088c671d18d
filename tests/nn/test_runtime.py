"""Layers under threads, in forked workers, in read-only installations and with very large operands."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from semigcn import GCNConv
from semigcn.errors import InputError
from semigcn.kernels.cpu import openmp
from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.ops.spmm import spmm

from graphs import cpu_only, make_features, make_layer_pair, make_random_edges

NUM_NODES = 3000
EDGE_INDEX = make_random_edges(NUM_NODES, 40_000)
X = make_features(NUM_NODES, 64)

UNCACHED_KERNEL_SCRIPT = """
import torch
import semigcn
from semigcn.kernels.cpu import csr_construction

conv = semigcn.GCNConv(1, 1)
torch.nn.init.ones_(conv.lin.weight)
print(conv(torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 1], [1, 0]])).sum().item())
print(type(csr_construction.coo_to_csr_kernel._cache).__name__)
"""


def run_forward_and_backward(conv, edge_index=EDGE_INDEX):
    """Return the layer's output, and the gradients of its input and its weight."""
    x = X.clone().requires_grad_()
    out = conv(x, edge_index)
    grad_x, grad_weight = torch.autograd.grad(out, [x, conv.lin.weight], out.detach())
    return out.detach(), grad_x, grad_weight


@pytest.mark.parametrize("use_openmp", [False, True], ids=["python threads", "openmp"])
@cpu_only
def test_results_do_not_depend_on_the_number_of_threads(set_num_threads, monkeypatch, use_openmp):
    monkeypatch.setattr(openmp, "IS_AVAILABLE", openmp.IS_AVAILABLE and use_openmp)
    conv = GCNConv(64, 48)
    set_num_threads(1)
    expected = run_forward_and_backward(conv)
    for num_threads in (2, 5):
        set_num_threads(num_threads)
        assert_close(run_forward_and_backward(conv), expected, atol=0, rtol=0)


def test_concurrent_calls_match_sequential_calls():
    conv = GCNConv(64, 48)
    graphs = [EDGE_INDEX.clone(), make_random_edges(NUM_NODES, 30_000, seed=1)]
    expected = [run_forward_and_backward(conv, edge_index.clone()) for edge_index in graphs]
    with ThreadPoolExecutor(6) as executor:
        actual = list(executor.map(partial(run_forward_and_backward, conv), graphs * 12))
    assert_close(actual, expected * 12, atol=0, rtol=0)


@cpu_only
def test_num_threads_of_one_uses_only_the_calling_thread(set_num_threads):
    set_num_threads(1)
    conv = GCNConv(64, 64)
    run_forward_and_backward(conv)
    time.sleep(0.1)  # for other threads to stop spinning
    thread_start = time.thread_time()
    process_start = time.process_time()
    for _ in range(50):
        run_forward_and_backward(conv)
    assert time.process_time() - process_start < 1.2 * (time.thread_time() - thread_start)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@cpu_only
def test_worker_forked_after_the_parent_ran_a_layer(set_num_threads):
    set_num_threads(2)
    conv = GCNConv(64, 48)
    expected, _, _ = run_forward_and_backward(conv)

    @torch.no_grad()
    def run_layer(_):
        return conv(X, EDGE_INDEX)

    loader = DataLoader(range(4), collate_fn=run_layer, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert_close(list(loader), [expected] * 4)


@cpu_only
def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    """Numba is told to cache only in a directory that cannot exist, which has the same effect for root."""
    (tmp_path / "file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": f"{tmp_path}/file/cache",
    }
    command = [sys.executable, "-c", UNCACHED_KERNEL_SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    output_sum, cache_class = process.stdout.split()
    assert float(output_sum) == pytest.approx(4)
    assert cache_class == "NullCache"


@pytest.mark.parametrize("channels", [(64, 7), (64, 130)], ids=str)
def test_split_rows_and_the_dense_kernel_match_pyg(backend, channels):
    hub_edges = torch.stack([make_random_edges(NUM_NODES, 20_000)[0], torch.arange(20_000) % 2 * 7])
    edge_index = torch.cat([EDGE_INDEX, hub_edges, hub_edges.flip(0)], 1)
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    x = X.double().requires_grad_()
    edge_weight = torch.rand(edge_index.size(1), dtype=torch.float64, requires_grad=True)

    def differentiate_twice(layer):
        out = layer.double()(x, edge_index, edge_weight)
        grads = torch.autograd.grad(out.square().sum(), [x, edge_weight, *layer.parameters()], create_graph=True)
        second_grads = torch.autograd.grad(grads[0].sin().sum(), list(layer.parameters()))
        return out, grads, second_grads

    conv, pyg_conv = make_layer_pair("GCNConv", *channels)
    assert_close(differentiate_twice(conv), differentiate_twice(pyg_conv))


@pytest.mark.skipif(psutil.virtual_memory().available < 12 * 2**30, reason="needs 12 GiB of free memory")
def test_more_than_two_to_the_31_elements():
    """Only two rows of x are written or read, so only the output takes memory."""
    num_rows = 2**21 + 8
    x = torch.empty(num_rows, 1024)
    x[0] = 1.0
    x[-1] = 2.0
    first_and_last = torch.tensor([0, num_rows - 1])
    matrix = SparseMatrix.from_coo(first_and_last, first_and_last.flip(0), torch.ones(2), (num_rows, num_rows))
    out = spmm(matrix, x)
    assert out[[0, 1, -2, -1]].mean(1).tolist() == [2, 0, 0, 1]


def test_num_nodes_beyond_int32_is_rejected_immediately():
    with pytest.raises(InputError, match="too large"):
        GCNConv(1, 1)(torch.ones(1, 1).expand(2**31, 1), EDGE_INDEX)
