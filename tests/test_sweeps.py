"""Sweeps: the folder, the ranking, and that a run does not depend on its company or its device."""

import csv
import shutil
import socket

import jax
import numpy as np
import pytest
from helpers import FIXTURES, SMALL, arguments, finish, start_train, summary_of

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
    assert run["env_steps"] == 200 * 16 * 2 + 64 * 128
    assert summary["timing"].keys() >= {"compile_s", "train_s", "eval_s"}
    assert summary["compilations"] == 1
    with (folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["run"] == "6"]
    assert [int(row["iteration"]) for row in rows] == [0, 50, 100, 150, 200]
    assert int(rows[-1]["env_steps"]) == run["env_steps"]
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(folder.glob("tensorboard/run-*,actor.lr=*,seed=*/events*"))) == 18


def test_an_absurd_step_diverges_and_ranks_last(folder):
    summary = summary_of(folder)
    assert [run["status"] for run in summary["runs"]] == ["ok"] * 12 + ["diverged"] * 6
    assert [row["divergence_rate"] for row in summary["ranking"]] == [0, 0, 1] * 2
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
@pytest.mark.slow
def test_the_device_count_changes_no_result(folder, devices, tmp_path):
    env = {"JAX_NUM_CPU_DEVICES": str(devices)}
    status, output = finish(start_train(*arguments(GRID), "--out", tmp_path, env=env))
    assert status == 0, output
    np.testing.assert_allclose(returns(summary_of(tmp_path)), returns(summary_of(folder)), 1e-4)


@pytest.mark.slow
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
    best = returns(summary, "return")[:12].reshape(2, 6).mean(axis=1).argmax()
    params = {"actor.lr": summary["runs"][6 * best]["params"]["actor.lr"]}
    assert summary["winner"]["params"] == params
    fresh = {run["seed"] for run in summary["winner"]["confirmation"]["runs"]}
    assert len(fresh) == 3 and not fresh & {run["seed"] for run in summary["runs"]}
    winner = load_config(folder / "winner.yaml")
    assert (winner.actor.lr, winner.env.params, winner.sweep) == (
        params["actor.lr"],
        {},
        {"env.params.R": [1, 2]},
    )
    assert (
        summary["winner"]["confirmation"]["runs"][0]["untrained_return"]
        != summary["runs"][0]["untrained_return"]
    )


def test_the_report_is_self_contained_and_can_be_rebuilt(folder):
    page = (folder / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 4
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
    assert [run["env_steps"] - 8192 for run in summary["runs"]] == [3200, 3200, 6400, 6400]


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
    assert [row["configuration"] for row in rows] == [2, 0, 3, 1]
    assert rows[0]["iqm"] == 6.5


def test_leaders_are_tied_only_when_they_cannot_be_told_apart():
    for seed in range(5):
        scores = np.random.default_rng(seed).normal([[0], [0.01], [-5]], 1, (3, 16))
        assert [row["tied"] for row in ranked(*scores.tolist())] == [True, True, False]


def test_divergence_never_helps_a_configuration():
    assert ranked([101] * 3 + [None] * 5, [100] * 8)[0]["configuration"] == 1
    for seed in range(10):
        scores = np.random.default_rng(seed).normal(size=(2, 6)).tolist()
        harmed = [[None, None, *scores[0][2:]], scores[1]]
        before, after = (
            {row["configuration"]: row for row in ranked(*x)} for x in (scores, harmed)
        )
        assert after[0]["iqm"] <= before[0]["iqm"] and after[0]["rank"] >= before[0]["rank"]


def test_each_task_has_its_own_ranking_and_the_easiest_wins_nothing(folder):
    summary = summary_of(folder)
    assert [(row["task"], row["rank"]) for row in summary["ranking"]] == [
        ({"env.params.R": cost}, place) for cost in (1, 2) for place in (1, 2, 3)
    ]
    assert [row["params"]["actor.lr"] for row in summary["overall"]][2:] == [1e6]
    assert summary["overall"][2]["iqm"] < 0 <= summary["overall"][0]["iqm"] <= 1


def test_intervals_allow_for_the_test_episodes(tmp_path):
    summary = dpgjax.run("fast/pendulum", {"seeds": 4, "sweep.eval.seed": [1, 2, 3]}, out=tmp_path)
    rows = summary["ranking"]
    assert summary["winner"] is None and len({row["iqm"] for row in rows}) == 3
    assert max(row["low"] for row in rows) < min(row["high"] for row in rows)


def test_a_sweep_that_nothing_scored_has_no_rank(tmp_path, capsys):
    log = {"data.path": str(FIXTURES / "format-1-kinds" / "log.npz"), "algorithm": "dpg-tdc"}
    summary = dpgjax.run(log, {"iterations": 50, "sweep.actor.lr": [1e-3, 1e-2]}, out=tmp_path)
    assert [row["rank"] for row in summary["ranking"]] == [None, None] and not summary["winner"]
    assert commands.main(["export", str(tmp_path), "--format", "jax"]) == 2
    assert "--run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "phrases"),
    [
        ({"env.name": "plants:Unrewarding"}, ["Nothing was learned", "No reward was seen"]),
        ({"env.name": "plants:Faulty"}, ["the env gave an observation", "remedy: fix the env"]),
        (
            {"actor": {"optimizer": "adam", "lr": 0.012}, "critic.lr": 0.001, "iterations": 1000},
            ["fell back", "untrained"],
        ),
    ],
    ids=["no reward", "faulty env", "fall"],
)
def test_a_poor_run_says_so_in_the_terminal_and_the_report(changes, phrases, tmp_path, capsys):
    main([*arguments(SMALL | changes), "--out", str(tmp_path)])
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert all(phrase in text for phrase in phrases)
    (run,) = summary_of(tmp_path)["runs"]
    assert phrases[0] in " ".join([*run["warnings"], run.get("cause", "")])


def test_a_half_written_metrics_file_is_one_line(folder, tmp_path, capsys):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "metrics.csv").write_text((copy / "metrics.csv").read_text()[:300].rpartition(",")[0])
    assert commands.main(["report", str(copy)]) == 2
    assert capsys.readouterr().err.count("\n") == 1
