"""Gymnasium and EnvPool envs, in worker processes."""

import functools
import json

import gymnasium
import hosts
import jax
import numpy as np
import psutil
import pytest
from helpers import arguments, gymnasium_return, summary_of

import dpgjax
from dpgjax.cli import commands
from dpgjax.cli.train import main
from dpgjax.search import host_engine

TINY = {
    "iterations": 1000,
    "batch_size": 32,
    "gamma": 0.9,
    "actor.hidden": [8],
    "critic.hidden": [16],
    "replay": {"capacity": 20_000, "random_steps": 500, "envs": 5},
    "eval": {"every": 500, "episodes": 4, "test_episodes": 4},
}


def tiny(changes=None):
    return dpgjax.Settings().replace(TINY | (changes or {}))


def workers():
    return [
        one for one in psutil.Process().children(True) if "dpgjax.envs.host.worker" in one.cmdline()
    ]


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_the_right_action_needs_a_time_limit_to_bootstrap_and_a_terminal_state_not_to(mode):
    result = dpgjax.fit(jax.random.key(0), dpgjax.make_env(f"hosts:{mode}"), tiny())
    assert result.final_policy({"lane": [0.5], "age": 0.0}) < -0.1 and result.final_return == 2


@pytest.mark.parametrize("mode", [*gymnasium.vector.AutoresetMode, None], ids=str)
def test_no_stored_transition_crosses_a_reset(mode):
    env = dpgjax.make_env(
        hosts.Counter() if mode is None else functools.partial(hosts.vector, mode)
    )
    buffer = dpgjax.fit(jax.random.key(0), env, tiny({"iterations": 50})).state.source
    rows = jax.tree.map(lambda leaf: leaf[: buffer.written], buffer.rows)
    np.testing.assert_array_equal(rows.next_obs, rows.obs + np.array([1, 0]))  # age, then mark
    np.testing.assert_array_equal(rows.terminated, rows.action[..., 0] > 0)
    np.testing.assert_array_equal(rows.reward, 1 + 3 * rows.terminated)
    np.testing.assert_array_equal(rows.truncated, rows.next_obs[..., 0] == 2)
    goes_on = ~(rows.terminated | rows.truncated)[:-1]
    np.testing.assert_array_equal(rows.obs[1:][goes_on], rows.next_obs[:-1][goes_on])


@pytest.mark.slow
def test_results_depend_on_the_seed_and_not_on_the_workers(monkeypatch):
    env, weights = dpgjax.make_env("envpool/Pendulum-v1", {"max_steps_in_episode": 30}), []
    for count in (1, 3):
        monkeypatch.setattr(host_engine, "cores", lambda count=count: count)
        result = dpgjax.fit(jax.random.key(0), env, tiny({"iterations": 100}))
        weights.append(jax.flatten_util.ravel_pytree((result.final_policy, result.final_return))[0])
    np.testing.assert_array_equal(*weights)
    rows = jax.tree.map(lambda leaf: leaf[:200], result.state.source.rows)
    speed = np.clip(rows.obs[..., 2] + 0.75 * rows.obs[..., 1] + 0.15 * rows.action[..., 0], -8, 8)
    np.testing.assert_allclose(rows.next_obs[..., 2], speed, atol=1e-4)
    assert rows.truncated.sum() == 5 * (200 // 30)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "ZeroDivisionError: division by zero (/"),
        ("hangs", "hangs"),
        ("nan", "non-finite reward"),
        ("dies", "lost (SIGKILL)"),
    ],
)
def test_a_failing_env_leaves_an_error_a_checkpoint_and_no_process(
    fault, message, tmp_path, capsys
):
    job = TINY | {
        "env": {"name": "hosts:Ledge", "params": {"fault": fault}, "timeout_s": 3},
        "replay.random_steps": 100,
    }
    assert main([*arguments(job), "--out", str(tmp_path)]) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert message in error and "--resume" in error and not workers()
    assert np.isfinite(dpgjax.load_policy(tmp_path, which="last")({"lane": [0.5], "age": 0.0}))


@pytest.mark.slow
def test_gymnasiums_pendulum_is_learned_resumed_scored_and_filmed(tmp_path, capsys, monkeypatch):
    job = {
        "env.name": "gymnasium/Pendulum-v1",
        "replay.random_steps": 5000,
        "replay.capacity": 50_000,
    }
    dpgjax.run(job, {"stop.env_steps": 15_000}, out=tmp_path)
    (run,) = dpgjax.run(None, {"stop.env_steps": 30_000}, out=tmp_path, resume=True)["runs"]
    assert summary_of(tmp_path)["algorithm"] == "replay-dpg" and run["env_steps"] == 30_000
    assert gymnasium_return("Pendulum-v1", dpgjax.load_policy(tmp_path), 32) > -220
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert commands.main(["evaluate", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["return"] == pytest.approx(run["return"], rel=1e-3)
    film = ["env.params.max_steps_in_episode=10", "--out", str(tmp_path / "a.mp4")]
    assert commands.main(["rollout", str(tmp_path), *film]) == 0
    assert (tmp_path / "a.mp4").read_bytes()[4:8] == b"ftyp" and not workers()


def test_the_papers_algorithm_runs_on_a_host_env_without_probes_and_with_memory(tmp_path):
    job = {"env.name": "hosts:Ledge", "algorithm": "noidpg-td", "iterations": 1000, "gamma": 0.9}
    with pytest.raises(dpgjax.InputError, match="probes=none"):
        dpgjax.run(job, out=tmp_path)
    more = {"probes": "none", "batch_size": 16, "actor.history": 1, "actor.max_change": 0.5}
    assert dpgjax.run(job, more, out=tmp_path)["runs"][0]["final_return"] == 2
    policy = dpgjax.load_policy(tmp_path, which="last")
    assert -0.5 <= policy.step(policy.initial_carry(), {"lane": [0.5], "age": 0.0})[1] < -0.1
