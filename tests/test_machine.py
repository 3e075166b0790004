"""Clusters, containers and the compilation cache, through their variables and files."""

import jax
import pytest
from helpers import SMALL, arguments, finish, start_train

from dpgjax import machine
from dpgjax.config.experiment import DistributedConfig
from dpgjax.search.hosts import join_hosts

SRUN = {"JOB_ID": "7", "STEP_NUM_TASKS": "8", "PROCID": "3", "STEP_NODELIST": "gpu[04-06,09],cpu1"}


@pytest.mark.parametrize("asked", [False, True])
def test_slurm_tasks_join_only_when_asked_and_keep_all_their_devices(asked, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **kw: calls.append((args, kw)))
    for name, value in SRUN.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    join_hosts(DistributedConfig(slurm=asked))
    assert [args for args, _ in calls] == [("gpu04:61447", 8, 3)] * asked
    assert all(options["cluster_detection_method"] == "deactivate" for _, options in calls)


@pytest.mark.parametrize(
    ("own", "limited"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/docker/1\n3:cpu:/", "memory/memory.limit_in_bytes"),
    ],
    ids=["nested v2", "v1"],
)
def test_a_containers_memory_limit_holds(own, limited, tmp_path, monkeypatch):
    (tmp_path / limited).parent.mkdir()
    (tmp_path / limited).write_text(f"{2**29}\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert machine.host_memory_bytes() <= 2**29


def test_a_containers_cpu_quota_holds(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    real_open, exists = open, machine.os.path.exists

    def moved(path):
        return tmp_path / "cpu.max" if path == "/sys/fs/cgroup/cpu.max" else path

    monkeypatch.setattr(
        "builtins.open", lambda path, *args, **kw: real_open(moved(path), *args, **kw)
    )
    monkeypatch.setattr("os.path.exists", lambda path: exists(moved(path)))
    assert machine.cores() == 1


@pytest.mark.slow
def test_a_cut_cache_entry_is_replaced_without_a_word(tmp_path):
    def train(name):
        env = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        return finish(start_train(*arguments(SMALL), "--out", tmp_path / name, env=env))

    train("first")
    (entry,) = tmp_path.glob("cache/jit_advance-*cache")
    entry.write_bytes(entry.read_bytes()[:100])
    status, output = train("second")
    assert status == 0 and "UserWarning" not in output and entry.stat().st_size > 1000
