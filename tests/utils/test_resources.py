"""Memory limits and CPU quotas of cgroups, on directory trees as Linux lays them out."""

import psutil
import pytest
import torch

from semigcn.utils import resources

VERSION_1_MEMBERSHIP = "5:memory:/job/step\n3:cpu,cpuacct:/job/step\n1:name=systemd:/job\n"


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def create(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}")

    monkeypatch.setattr(resources, "CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    return create


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"memory.max": 5000, "cpu.max": "150000 100000"}),
        (
            "0::/job/step\n",
            {
                "job/memory.max": 5000,
                "job/cpu.max": "200000 100000",
                "job/step/memory.max": "max",
                "job/step/cpu.max": "max 100000",
            },
        ),
        (
            "0::/job\n",
            {"memory.max": 9000, "job/memory.high": 5000, "cpu.max": "800000 100000", "job/cpu.max": "2 1"},
        ),
        (
            VERSION_1_MEMBERSHIP,
            {
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "memory/job/memory.limit_in_bytes": 5000,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/job/step/cpu.cfs_quota_us": 200000,
                "cpu/job/step/cpu.cfs_period_us": 100000,
            },
        ),
        # A container mounts its own cgroup as the root, under the host's path in the membership file.
        (
            VERSION_1_MEMBERSHIP,
            {"memory/memory.limit_in_bytes": 5000, "cpu/cpu.cfs_quota_us": 150, "cpu/cpu.cfs_period_us": 100},
        ),
    ],
    ids=["v2-root", "v2-parent", "v2-lowest", "v1-nested", "v1-container"],
)
def test_the_lowest_limit_of_any_ancestor_applies(create_cgroups, membership, files):
    create_cgroups(membership, files)
    assert resources.get_memory_limit() == 5000
    assert resources.get_cpu_quota() == 2


def test_without_cgroups_the_machine_is_the_limit(create_cgroups):
    assert resources.get_memory_limit() == psutil.virtual_memory().total
    assert resources.get_cpu_quota() is None


def test_threads_are_limited_to_the_quota_and_restored(create_cgroups):
    create_cgroups("0::/\n", {"cpu.max": "50000 100000"})
    num_threads = torch.get_num_threads()
    with resources.limit_threads_to_quota():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == num_threads
