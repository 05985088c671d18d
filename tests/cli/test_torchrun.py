"""Distributed training with two real processes on loopback."""

import os
import socket
import subprocess
import sys
import time

import psutil
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from semigcn import prepare

from labeled_graphs import make_labeled_graph

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses the name of Linux's loopback interface")


def start_torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        free_port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port]
    return subprocess.Popen(
        list(map(str, [*launcher, "-m", "semigcn", *arguments])),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_torchrun(*arguments):
    """Run a two-process job, which must succeed, and return its output."""
    with start_torchrun(*arguments) as job:
        output, _ = job.communicate(timeout=300)
    assert job.returncode == 0, output
    return output


def load_weights(directory):
    return {name: tensor for name, tensor in load_file(directory / "model.safetensors").items() if "/" in name}


def read_directory_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_two_processes_match_one_after_a_worker_is_killed_and_the_job_resumes(run_command, tmp_path):
    store = tmp_path / "store"
    single_directory = tmp_path / "single"
    distributed_directory = tmp_path / "distributed"
    edges, nodes, _ = make_labeled_graph(300, signal=1)
    prepare(edges, store, nodes=nodes, label="kind")
    expected_store_contents = read_directory_contents(store)
    arguments = ["fit", "--edges", store, "--model", "root-gcn", "--epochs", 8, "--fanout", 3, "--batch-size", 25]
    arguments += ["--device", "cpu", "--checkpoint-seconds", 0]
    assert run_command(*arguments, "--out", single_directory).status == 0

    with start_torchrun(*arguments, "--out", distributed_directory) as job:
        while job.poll() is None and not any(distributed_directory.glob("checkpoints/*/root-gcn-*-1.safetensors")):
            time.sleep(0.01)
        assert job.poll() is None, job.stdout.read()
        psutil.Process(job.pid).children()[-1].kill()
        job.communicate(timeout=120)
    assert job.returncode != 0
    assert not (distributed_directory / "model.safetensors").exists()

    output = run_torchrun(*arguments, "--out", distributed_directory)
    assert [output.count(text) for text in ("Resuming from", "2 processes", "Saved in")] == [1, 1, 1]
    assert_close(load_weights(distributed_directory), load_weights(single_directory), atol=1e-4, rtol=1e-4)
    assert read_directory_contents(distributed_directory).keys() == read_directory_contents(single_directory).keys()
    assert read_directory_contents(store) == expected_store_contents


def test_single_feature_column_trains_without_a_ddp_warning(run_command, tmp_path):
    store = tmp_path / "store"
    edges, nodes, _ = make_labeled_graph(90)
    prepare(edges, store, nodes=nodes[["a", "kind"]], label="kind")
    arguments = ["fit", "--edges", store, "--model", "gcn", "--epochs", 3, "--fanout", 3, "--device", "cpu"]
    assert run_command(*arguments, "--out", tmp_path / "single").status == 0
    assert "UserWarning" not in run_torchrun(*arguments, "--out", tmp_path / "distributed")
    assert_close(load_weights(tmp_path / "distributed"), load_weights(tmp_path / "single"), atol=1e-4, rtol=1e-4)
