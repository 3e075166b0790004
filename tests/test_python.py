"""Live objects, results, callbacks and stops."""

import json

import jax
import networks
import numpy as np
import optax
import plants
import pytest
from helpers import REPLAY, SMALL, arguments, summary_of

import dpgjax
from dpgjax.cli import commands
from dpgjax.cli.train import main
from dpgjax.config.experiment import load_config
from dpgjax.config.grid import configure, expand


def test_run_takes_a_live_env_network_and_optimiser(tmp_path):
    actor = {"policy": networks.FlaxPolicy(), "optimizer": optax.adam(1e-3)}
    config = {
        "actor": actor,
        "iterations": 500,
        "seeds": 2,
        "sweep.noise": [0.2, 0.4],
        "confirm_seeds": 0,
    }
    summary = dpgjax.run(config, env=plants.Cart(), out=tmp_path)
    top = summary["runs"][summary["top_run"]]
    assert top["return"] > top["untrained_return"] + 10 and len(repr(summary).splitlines()) < 10
    assert summary.evaluate()["return"] == pytest.approx(top["return"], rel=1e-4)
    assert list(summary.table().columns[:4]) == ["run", "seed", "noise", "iteration"]
    with pytest.raises(dpgjax.InputError, match="live FlaxPolicy"):
        dpgjax.load_policy(tmp_path)
    summary.export(tmp_path / "policy.c")


def test_a_result_shows_itself_and_is_saved_as_a_run_that_resumes(tmp_path, capsys):
    env, config = dpgjax.from_config(SMALL)
    result = dpgjax.fit(jax.random.key(3), env.with_params(noise_std=0.5), config)
    assert len(repr(result).splitlines()) == 2 and set(result.table()["seed"]) == {3}
    assert result.evaluate()["return"] == pytest.approx(float(result.best_return), rel=1e-5)
    result.save(tmp_path / "saved")
    assert commands.main(["evaluate", str(tmp_path / "saved")]) == 0
    assert json.loads(capsys.readouterr().out)["return"] == pytest.approx(
        float(result.best_return), rel=1e-5
    )
    longer = dpgjax.run(None, {"iterations": 400}, out=tmp_path / "saved", resume=True)
    whole = dpgjax.run(
        SMALL, {"iterations": 400, "seed": 3, "env.params.noise_std": 0.5}, out=tmp_path / "whole"
    )
    assert longer["runs"][0]["final_return"] == pytest.approx(
        whole["runs"][0]["final_return"], rel=1e-4
    )


def test_callbacks_see_every_validation_with_own_metrics_and_can_stop_one_run(tmp_path):
    rows, changes = [], {"seeds": 2, "eval.metrics": lambda policy: {"gain": policy(np.ones(2))[0]}}

    def watch(row):
        rows.append(row)
        return row["run"] == 1 and row["iteration"] == 100

    summary = dpgjax.run(SMALL, changes, out=tmp_path, callbacks=[watch])
    assert [run["iterations"] for run in summary["runs"]] == [200, 100]
    assert [row["iteration"] for row in rows if row["run"] == 1] == [0, 50, 100]
    assert rows[-1]["gain"] == pytest.approx(
        float(summary.policy(0, "last")(np.ones(2))[0]), rel=1e-4
    )


@pytest.mark.parametrize("job", [SMALL, REPLAY], ids=["probes", "replay"])
def test_a_run_ends_at_the_first_stop_that_is_met(job, tmp_path):
    job = {key: value for key, value in job.items() if key != "iterations"}

    def train(name, **stop):
        assert main([*arguments(job | {"stop": stop}), "--out", str(tmp_path / name)]) == 0
        return summary_of(tmp_path / name)["runs"][0]

    assert 30_000 <= train("steps", env_steps=30_000, seconds=1000)["env_steps"] < 30_000 + 25 * 32
    assert train("seconds", seconds=1e-9)["iterations"] == 25
    assert train("return", env_steps=10**7, **{"return": -1000})["iterations"] == 0


def test_fit_stops_at_a_return_and_under_vmap_each_run_at_its_own():
    env, config = dpgjax.from_config("fast/pendulum")
    key, targets = jax.random.key(0), np.array([-800.0, -200.0])
    results = jax.vmap(lambda x: dpgjax.fit(key, env, config.replace({"stop.return": x})))(targets)
    whole = dpgjax.fit(key, env, config).metrics
    firsts = [whole["iteration"][np.argmax(whole["return"] >= target)] for target in targets]
    assert results.state.health.iterations.tolist() == firsts


@pytest.mark.parametrize(
    ("changes", "algorithm"),
    [
        ({}, "replay-dpg"),
        ({"stop.seconds": 5, "actor.lr": 1e-4}, "replay-dpg"),
        ({"critic.curvature": "none"}, "noidpg-td"),
        ({"sweep.probes": ["none", "mirrored"]}, "noidpg-td"),
        ({"iterations": 3000}, "noidpg-td"),
        ({"iterations": 3000, "replay.tau": 0.1}, "replay-dpg"),
        ({"data.path": "log.npz"}, "dpg-tdc"),
        ({"iterations": 3000, "env.name": "gymnasium/Pendulum-v1"}, "replay-dpg"),
    ],
)
def test_an_unset_algorithm_suits_the_env_and_the_other_keys(changes, algorithm):
    _, config = dpgjax.from_config({"env.name": "Pendulum-v1"}, changes)
    is_as_released = not config.replays and config.probes != "twins"
    assert (config.algorithm, config.gamma) == (algorithm, 0.975 if is_as_released else 0.99)


@pytest.mark.parametrize(
    ("changes", "probes"),
    [({}, "twins"), ({"stop.seconds": 5}, "twins"), ({"iterations": 99}, "mirrored")],
)
def test_noidpg_td_has_twins_unless_a_key_says_what_an_iteration_is(changes, probes):
    assert dpgjax.Settings(algorithm="noidpg-td").replace(changes).probes == probes


def saved(*overrides):
    return load_config({"env.name": "Pendulum-v1"}, overrides).as_plain()


@pytest.mark.parametrize(
    "axis",
    [
        "algorithm=[td3,replay-dpg,dpg-td,noidpg-td]",
        "eval.every=[100,200]",
        "data.path=[a,b]",
        "stop.seconds=[1,2]",
    ],
)
def test_a_saved_sweep_gives_the_same_configurations(axis):
    config = load_config({"env.name": "Pendulum-v1"}, [f"sweep.{axis}"])
    again = load_config(config.as_plain())
    assert configure(again, expand(again)) == configure(config, expand(config))


@pytest.mark.parametrize("change", ["algorithm=td3", "algorithm=noidpg-td", "stop.seconds=9"])
def test_a_saved_configs_defaults_give_way_and_its_own_keys_do_not(change):
    assert load_config(saved("gamma=0.5"), [change]).as_plain() == saved("gamma=0.5", change)


def test_runs_that_stopped_apart_go_on_as_unbroken_ones(tmp_path):
    job = {"sweep.stop.return": [-2000, 0], "confirm_seeds": 0}
    dpgjax.run("fast/pendulum", job | {"iterations": 100}, out=tmp_path / "a")
    longer = dpgjax.run(None, {"iterations": 200}, out=tmp_path / "a", resume=True)
    assert (
        longer["runs"]
        == dpgjax.run("fast/pendulum", job | {"iterations": 200}, out=tmp_path / "b")["runs"]
    )
