"""Sweeps: the folder, the ranking, and that a run does not depend on its company or its device."""

import csv
import shutil
import socket

import jax
import numpy as np
import pytest
from helpers import SMALL, arguments, finish, start_train, summary_of

import dpgjax
from dpgjax.cli import commands
from dpgjax.cli.train import main
from dpgjax.config.experiment import load_config
from dpgjax.config.grid import expand, run_seeds
from dpgjax.search.ranking import rank

GRID = SMALL | {"seeds": 3, "sweep": {"actor.lr": [0.002, 0.02, 1e6], "env.params.R": [1, 2]}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep")
    assert main([*arguments(GRID), "tensorboard=true", "--out", str(path)]) == 0
    return path


def returns(summary, name="final_return"):
    return np.array([run[name] for run in summary["runs"]], float)


def test_the_folder_has_the_fixed_interface(folder):
    summary = summary_of(folder)
    run = summary["runs"][6]
    assert run["params"] == {"actor.lr": 0.02, "env.params.R": 1}
    assert (run["id"], run["seed"], run["status"]) == (6, 0, "ok")
    assert run["env_steps"] == 200 * 16 * 2 + 64 * 64
    assert summary["timing"].keys() >= {"compile_s", "train_s", "eval_s"}
    assert summary["compilations"] == 1
    with (folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["run"] == "6"]
    assert [int(row["iteration"]) for row in rows] == [0, 50, 100, 150, 200]
    assert int(rows[-1]["env_steps"]) == run["env_steps"]
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(folder.glob("tensorboard/run-*/events*"))) == 18


def test_an_absurd_step_diverges_and_ranks_last(folder):
    summary = summary_of(folder)
    assert [run["status"] for run in summary["runs"]] == ["ok"] * 12 + ["diverged"] * 6
    assert [row["divergence_rate"] for row in summary["ranking"]] == [0, 0, 0, 0, 1, 1]
    diverged = summary["runs"][-1]
    assert diverged["diverged_at"] < 50 and "actor.lr" in diverged["remedy"]
    assert np.isfinite(dpgjax.load_policy(folder, 17)(np.ones(2))).all()


def test_each_run_is_what_fit_gives_alone(folder):
    for run in summary_of(folder)["runs"][:12]:
        alone = dpgjax.fit(jax.random.key(run["seed"]), *dpgjax.from_config(SMALL, run["params"]))
        assert run["return"] == pytest.approx(float(alone.best_return), rel=1e-4)
        assert run["final_return"] == pytest.approx(float(alone.final_return), rel=1e-4)
    for which, policy in (("best", alone.policy), ("last", alone.final_policy)):
        loaded = dpgjax.load_policy(folder, 11, which)
        np.testing.assert_allclose(loaded(np.eye(2)), policy(np.eye(2)), rtol=1e-4)


@pytest.mark.parametrize("devices", [1, 4])
def test_the_device_count_changes_no_result(folder, devices, tmp_path):
    env = {"JAX_NUM_CPU_DEVICES": str(devices)}
    status, output = finish(start_train(*arguments(GRID), "--out", tmp_path, env=env))
    assert status == 0, output
    np.testing.assert_allclose(returns(summary_of(tmp_path)), returns(summary_of(folder)), 1e-4)


def test_two_processes_give_the_results_of_one(folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = GRID | {"distributed": {"coordinator": f"127.0.0.1:{port}", "processes": 2}}
    processes = [
        start_train(*arguments(shared), f"distributed.process_id={index}", "--out", tmp_path)
        for index in range(2)
    ]
    outcomes = [finish(process) for process in processes]
    assert [status for status, _ in outcomes] == [0, 0], outcomes
    np.testing.assert_allclose(returns(summary_of(tmp_path)), returns(summary_of(folder)), 1e-4)


def test_the_winner_is_confirmed_on_fresh_seeds_and_ready_to_run(folder):
    summary = summary_of(folder)
    best = returns(summary, "return")[:12].reshape(4, 3).mean(axis=1).argmax()
    params = summary["runs"][3 * best]["params"]
    assert summary["winner"]["params"] == params
    fresh = {run["seed"] for run in summary["winner"]["confirmation"]["runs"]}
    assert len(fresh) == 3 and not fresh & {run["seed"] for run in summary["runs"]}
    winner = load_config(folder / "winner.yaml")
    assert (winner.actor.lr, winner.env.params, winner.sweep) == (params["actor.lr"], {"R": 1}, {})


def test_the_report_is_self_contained_and_can_be_rebuilt(folder):
    page = (folder / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 3
    (folder / "report.html").unlink()
    assert commands.main(["report", str(folder)]) == 0
    assert (folder / "report.html").read_text() == page


def test_a_folder_that_holds_a_run_is_left_untouched(folder, capsys):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    assert main(["env.name=LQR", "--out", str(folder)]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert contents() == before


def test_a_users_text_stays_text_in_the_report(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    for name in ("run.json", "summary.json"):
        (copy / name).write_text((copy / name).read_text().replace("params.R", "params.<b>$^$"))
    assert commands.main(["report", str(copy)]) == 0
    page = (copy / "report.html").read_text()
    assert "&lt;b&gt;$^$" in page and "<b>" not in page


def test_structural_keys_are_grouped(tmp_path):
    sweep = {"batch_size": [8, 16], "critic.lr": [0.05, 0.1]}
    summary = dpgjax.run(SMALL, {"sweep": sweep, "confirm_seeds": 0}, out=tmp_path)
    assert summary["compilations"] == 2
    assert [run["env_steps"] - 4096 for run in summary["runs"]] == [3200, 3200, 6400, 6400]


def test_when_every_run_diverges_the_exit_status_is_1(tmp_path, capsys):
    assert main([*arguments(SMALL), "critic.lr=1e4", "--out", str(tmp_path)]) == 1
    output = capsys.readouterr().out
    assert "diverged at iteration" in output and "remedy: lower" in output


def test_random_ranges_are_seeded_and_in_range():
    config = load_config(SMALL, {"sweep.actor.lr": {"log_uniform": [1e-4, 1], "count": 400}})
    rates = np.log10([point["actor.lr"] for point in expand(config)])
    assert rates.min() >= -4 and rates.max() <= 0 and abs(rates.mean() + 2) < 0.2
    assert expand(config) == expand(config) != expand(config.replace({"seed": 1}))


def test_neighbouring_roots_share_no_seed():
    assert len({seed for root in range(50) for seed in run_seeds(root, 20)}) == 1000


def ranked(*configurations):
    runs = [
        {"params": {}, "return": score, "status": "ok" if score is not None else "diverged"}
        for scores in configurations
        for score in scores
    ]
    return rank(runs, len(configurations[0]))


def test_one_lucky_seed_or_a_nan_wins_nothing():
    rows = ranked([1e6, 1, 1, 1], [None] * 4, [5, 6, 7, 8], [9, 9, None, None])
    assert [row["configuration"] for row in rows] == [2, 3, 0, 1]
    assert rows[0]["iqm"] == 6.5


def test_leaders_are_tied_only_when_they_cannot_be_told_apart():
    for seed in range(5):
        scores = np.random.default_rng(seed).normal([[0], [0.01], [-5]], 1, (3, 16))
        assert [row["tied"] for row in ranked(*scores.tolist())] == [True, True, False]
