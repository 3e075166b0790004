"""A resumed run is the unbroken run, bit for bit, whatever broke it."""

import contextlib
import errno
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint
import pytest
from helpers import FIXTURES, REPLAY, SMALL, arguments, finish, start_train, summary_of

import dpgjax
from dpgjax.cli import commands
from dpgjax.cli.train import main
from dpgjax.errors import RunError
from dpgjax.store import checkpoints

# A checkpoint after every call, so that most kills land inside one.
JOB = SMALL | {
    "actor.optimizer": "adam",
    "actor.lr": 0.001,
    "iterations": 2000,
    "eval.every": 50,
    "seeds": 3,
    "checkpoint.every_s": 0,
}
UNHURRIED = {"checkpoint.every_s": 60}
KILLS = int(os.environ.get("DPGJAX_TEST_KILLS", 2))


def results(folder):
    with np.load(folder / "policies" / "cohort-0000.npz") as policies:
        arrays = {name: array.tobytes() for name, array in policies.items()}
    return summary_of(folder)["runs"], (folder / "metrics.csv").read_bytes(), arrays


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    dpgjax.run(JOB, UNHURRIED, out=folder)
    return results(folder)


@pytest.fixture
def halfway(tmp_path):
    """A folder with checkpoints at iterations 500 and 1,000."""
    for iterations in (500, 1000):
        dpgjax.run(JOB, UNHURRIED | {"iterations": iterations}, out=tmp_path, resume=True)
    return tmp_path


def start_and_await_a_checkpoint(folder, job=JOB):
    def saved():
        return {path for path in folder.glob("checkpoints/*/*") if path.name.isdigit()}

    before = saved()
    process = start_train(*arguments(job), "--out", folder, "--resume")
    while not saved() - before and process.poll() is None:
        time.sleep(0.01)
    return process


def resume(folder):
    dpgjax.run(JOB, UNHURRIED, out=folder, resume=True)
    return results(folder)


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(unbroken, tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.15, KILLS):
        process = start_and_await_a_checkpoint(tmp_path)
        time.sleep(delay)
        process.kill()
        assert finish(process)[0] == -signal.SIGKILL
    assert resume(tmp_path) == unbroken


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_a_second_process_is_refused(unbroken, number, tmp_path, capsys):
    process = start_and_await_a_checkpoint(tmp_path)
    process.send_signal(signal.SIGSTOP)
    refusal = main(["--out", str(tmp_path), "--resume"])
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    status, output = finish(process)
    assert refusal == 2 and "in use by another process" in capsys.readouterr().err
    assert status == 1 and "--resume" in output and "Traceback" not in output
    assert resume(tmp_path) == unbroken


def test_a_finished_run_can_be_made_longer(unbroken, halfway):
    assert resume(halfway) == unbroken


def test_a_damaged_newest_checkpoint_loses_nothing(unbroken, halfway):
    newest = max(halfway.glob("checkpoints/cohort-0000/*"))
    for path in filter(Path.is_file, newest.rglob("*")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert resume(halfway) == unbroken
    assert len(list(halfway.glob("checkpoints/damaged/*"))) == 1


def test_a_full_disk_loses_nothing(unbroken, halfway, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = results(halfway)
    with monkeypatch.context() as patch:
        patch.setattr(orbax.checkpoint.PyTreeCheckpointHandler, "async_save", full_disk)
        with pytest.raises(RunError, match="No space left"):
            resume(halfway)
    assert results(halfway) == before
    assert resume(halfway) == unbroken


def test_a_resume_can_change_the_device_count(unbroken, halfway):
    env = {"JAX_NUM_CPU_DEVICES": "1"}
    status, output = finish(start_train("iterations=2000", "--out", halfway, "--resume", env=env))
    assert status == 0, output
    for ours, theirs in zip(summary_of(halfway)["runs"], unbroken[0], strict=True):
        assert ours["final_return"] == pytest.approx(theirs["final_return"], rel=1e-4)


def test_a_changed_config_is_refused_by_name(halfway, capsys):
    assert main(["gamma=0.5", "actor.lr=0.5", "--out", str(halfway), "--resume"]) == 2
    assert "actor.lr (0.001 then, 0.5 now); gamma (0.9 then, 0.5 now)" in capsys.readouterr().err


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "error", [OSError(errno.ESTALE, "Stale file handle"), ValueError("UNAVAILABLE")]
)
def test_a_passing_read_error_stops_the_run_and_costs_no_checkpoint(
    unbroken, halfway, error, monkeypatch
):
    def fail(_):
        raise error

    before = files_in(halfway / "checkpoints")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_restore", fail)
        with pytest.raises(RunError, match="Nothing was changed"):
            resume(halfway)
    assert files_in(halfway / "checkpoints") == before
    assert resume(halfway) == unbroken


def test_an_interrupted_extension_leaves_files_that_agree_and_a_length_to_choose(halfway):
    before = results(halfway)
    process = start_and_await_a_checkpoint(halfway, JOB | {"iterations": 5_000_000})
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 1 and results(halfway) == before
    with pytest.raises(dpgjax.InputError, match="has reached"):
        dpgjax.run(None, {"iterations": 1000}, out=halfway, resume=True)
    assert (
        dpgjax.run(None, UNHURRIED | {"iterations": 2000}, out=halfway, resume=True)["runs"][0][
            "iterations"
        ]
        == 2000
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gain: float = 0.2", "gain: float = 0.3", r"env.params.gain \(0.2 then, 0.3 now\)"),
        ("params.bonus - (", "params.bonus - 2 * (", "its source code"),
        ("# of the last sensor", "# another comment", None),
    ],
    ids=["default", "code", "comment"],
)
def test_a_resume_names_what_changed_in_the_env(old, new, message, tmp_path, monkeypatch):
    text = (Path(__file__).parent / "plants.py").read_text()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def train(source, iterations):
        (tmp_path / "edited.py").write_text(source)
        sys.modules.pop("edited", None)
        changes = {"env.name": "edited:Cart", "iterations": iterations}
        dpgjax.run(SMALL, changes, out=tmp_path / "run", resume=True)

    train(text, 50)
    with pytest.raises(dpgjax.InputError, match=message) if message else contextlib.nullcontext():
        train(text.replace(old, new), 100)


def test_a_project_that_moved_with_its_log_goes_on(tmp_path):
    (tmp_path / "old" / "data").mkdir(parents=True)
    log = shutil.copy(FIXTURES / "format-1-kinds" / "log.npz", tmp_path / "old" / "data")
    dpgjax.run(
        {"data.path": log, "algorithm": "dpg-tdc", "iterations": 50}, out=tmp_path / "old" / "run"
    )
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert (
        dpgjax.run(None, {"iterations": 100}, out=moved / "run", resume=True)["runs"][0][
            "iterations"
        ]
        == 100
    )


@pytest.mark.parametrize("algorithm", ["replay-dpg", "own_agent:Plain"])
@pytest.mark.slow
def test_a_sweep_with_a_buffer_is_killed_resumed_and_exported(algorithm, tmp_path):
    rates = {"sweep.agent.lr" if ":" in algorithm else "sweep.actor.lr": [1e-4, 1e-3]}
    job = REPLAY | rates | {"algorithm": algorithm, "iterations": 1000, "confirm_seeds": 0}
    assert dpgjax.run(job, out=tmp_path / "whole")["compilations"] == 1
    process = start_and_await_a_checkpoint(tmp_path / "cut", job | {"checkpoint.every_s": 0})
    process.kill()
    assert finish(process)[0] == -signal.SIGKILL
    dpgjax.run(job, out=tmp_path / "cut", resume=True)
    assert results(tmp_path / "cut") == results(tmp_path / "whole")
    assert commands.main(["export", str(tmp_path / "cut"), "--format", "jax"]) == 0
    artifact = jax.export.deserialize(bytearray((tmp_path / "cut" / "policy.jax").read_bytes()))
    obs = np.eye(2, dtype=np.float32)
    np.testing.assert_allclose(
        artifact.call(obs), dpgjax.load_policy(tmp_path / "whole")(obs), atol=1e-6
    )
