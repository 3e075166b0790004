"""A resumed run is the unbroken run, bit for bit, whatever broke it."""

import errno
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, arguments, finish, start_train, summary_of

import dpgjax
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
KILLS = int(os.environ.get("DPGJAX_TEST_KILLS", 3))
FIXTURE = Path(__file__).parent / "fixtures" / "format-1"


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


def start_and_await_a_checkpoint(folder):
    def saved():
        return {path for path in folder.glob("checkpoints/*/*") if path.name.isdigit()}

    before = saved()
    process = start_train(*arguments(JOB), "--out", folder, "--resume")
    while not saved() - before and process.poll() is None:
        time.sleep(0.01)
    return process


def resume(folder):
    dpgjax.run(JOB, UNHURRIED, out=folder, resume=True)
    return results(folder)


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


def test_a_full_disk_loses_nothing(unbroken, halfway, monkeypatch):
    class FullDisk:
        restore = checkpoints._checkpointer().restore

        def save(self, path, _):
            path.mkdir()
            raise OSError(errno.ENOSPC, "No space left on device")

    before = results(halfway)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_checkpointer", FullDisk)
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


def test_a_format_1_folder_opens_and_resumes(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    recorded = np.loadtxt(FIXTURE / "actions.txt")
    np.testing.assert_allclose(dpgjax.load_policy(folder)(np.eye(2))[:, 0], recorded, rtol=1e-5)
    before, rows = summary_of(folder), (folder / "metrics.csv").read_text().splitlines()
    after = dpgjax.run(None, {"iterations": 1000}, out=folder, resume=True)
    assert set(rows) < set((folder / "metrics.csv").read_text().splitlines())
    for old, new in zip(before["runs"], after["runs"], strict=True):
        assert new["final_return"] > old["final_return"]
