"""`tune`. Its clock counts trials here, so that no test depends on speed."""

import itertools
import json
import math

import pytest
from helpers import SMALL

import dpgjax
from dpgjax.config.experiment import load_config
from dpgjax.search.trials import held_from
from dpgjax.search.tuner import Tuner

POOR = SMALL | {
    "iterations": 1000,
    "critic.baseline_lr": 0.1,
    "warmup.observations": "scale",
    "actor.lr": 1e-4,
}
SEARCH = {"stop.seconds": 1000, "tune.space.actor.lr": {"log_uniform": [1e-4, 1]}, "gamma": 0.9}
LEFT_ALONE = (
    "critic.lr",
    "critic.baseline_lr",
    "noise",
    "critic.centering",
    "sampling.correlation",
)
SEARCH |= {f"tune.space.{key}": None for key in LEFT_ALONE}


@pytest.fixture(autouse=True)
def trials_take_20_seconds(monkeypatch):
    monkeypatch.setattr(
        Tuner,
        "spent",
        property(lambda self: 20 * sum(len(arm.trials) for arm in self.arms.values())),
    )


def test_it_beats_its_start_survives_a_kill_and_leaves_a_run_folder(tmp_path, monkeypatch):
    rounds, real = itertools.count(), Tuner._round
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Tuner, "_round", lambda self, arm: real(self, arm) if next(rounds) < 4 else 1 / 0
        )
        dpgjax.tune(POOR, SEARCH, out=tmp_path)
    before = json.loads((tmp_path / "tuning.json").read_text())["arms"]["noidpg-td"]["trials"]
    summary = dpgjax.tune(out=tmp_path, resume=True)
    after = json.loads((tmp_path / "tuning.json").read_text())["arms"]["noidpg-td"]["trials"]
    assert after[: len(before)] == before and len(after) > len(before) > 3

    found, winner = summary["tuning"], load_config(tmp_path / "winner.yaml")
    assert found["best"] > found["first"] + 3 and found["stopped_early"] > 0
    assert winner.actor.lr == summary["winner"]["params"]["actor.lr"] and winner.gamma == 0.9
    assert list(found["importance"]) == ["actor.lr", "actor.saturation_penalty"]  # no tanh here
    assert all(
        run["return"] > run["untrained_return"] + 3 and run["seed"] for run in summary["runs"]
    )
    assert load_config(tmp_path / "config.yaml").eval.seed != winner.eval.seed
    assert summary.evaluate()["return"] == pytest.approx(
        summary["runs"][summary["top_run"]]["return"], rel=1e-4
    )


@pytest.mark.slow
def test_it_can_aim_at_the_least_time_to_a_return(tmp_path):
    changes = SEARCH | {"tune.goal": "time", "stop.return": -16}
    found = dpgjax.tune(POOR | {"actor.lr": 0.01}, changes, out=tmp_path)["tuning"]
    assert found["best"] < (found["first"] or math.inf)


@pytest.mark.slow
def test_it_says_when_nothing_held_the_target_and_picks_what_ended_nearest(tmp_path):
    changes = SEARCH | {"tune.goal": "time", "stop.return": 0, "iterations": 100}
    summary = dpgjax.tune(POOR, changes, out=tmp_path)
    assert "None held stop.return" in repr(summary)
    assert all(run["final_return"] > run["untrained_return"] + 3 for run in summary["runs"])


def test_a_target_counts_only_from_when_it_is_held():
    points = [0, 100, 120, 140, 470, 560]
    assert held_from(points, [0, 9, 0, 9, 9, 9], 5) == 140
    assert held_from(points, [0, 9, 9, 9, 0, 9], 5) == math.inf


def test_the_winners_config_is_not_cut_to_the_searchs_budget(tmp_path):
    dpgjax.tune(POOR | {"iterations": 10**8}, SEARCH | {"stop.seconds": 1}, out=tmp_path)
    assert load_config(tmp_path / "winner.yaml").iterations == 10**8
    assert load_config(tmp_path / "config.yaml").iterations < 10**6
