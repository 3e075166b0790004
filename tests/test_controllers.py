"""Memory, limits, drawn params and baselines, and the exports that hold a whole controller."""

import ctypes
import json
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import SMALL, gain_of, settings

import dpgjax
from dpgjax.cli.commands import main
from dpgjax.export.files import export


def untrained(name, actor):
    algorithm = dpgjax.Algorithm(
        dpgjax.make_env(name), settings({"actor": actor | {"init_scale": 1.0}, "warmup.steps": 8})
    )
    return jax.jit(lambda key: algorithm.init(key).policy)(jax.random.key(0))


def episode(env, policy, key):

    def step(held, key):
        carry, obs, state = held
        carry, action = policy.step(carry, env.layout.unflatten(obs))
        return (carry, *env.step(key, state, action)[:2]), (obs, action)

    start = (policy.initial_carry(), *env.reset(key))
    return jax.lax.scan(step, start, jax.random.split(key, 100))[1]


def c_actions(policy, observations, folder):
    export(policy, folder / "policy.c")
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "policy.c", "-o", "policy.so", "-lm"], cwd=folder, check=True)
    library, pointer = ctypes.CDLL(str(folder / "policy.so")), np.ctypeslib.as_ctypes
    carry = np.full(len(policy.initial_carry()) + 1, 7, np.float32)
    actions = np.zeros((len(observations), policy.layout.action_size), np.float32)
    library.policy_reset(pointer(carry))
    for obs, action in zip(observations.copy(), actions, strict=True):
        library.policy_step(pointer(carry), pointer(obs), pointer(action))
    assert carry[-1] == 7
    return actions


def onnx_actions(policy, observations, folder):
    export(policy, folder / "policy.onnx")
    session, memory, actions = onnxruntime.InferenceSession(folder / "policy.onnx"), {}, []
    if policy.memory is not None:
        memory["carry"] = np.asarray(policy.initial_carry())[None]
    for obs in observations:
        inputs = policy.layout.unflatten(obs[None])
        action, *carry = session.run(
            None, (inputs if isinstance(inputs, dict) else {"obs": inputs}) | memory
        )
        memory = dict(zip(memory, carry, strict=True))
        actions.append(action[0])
    return np.array(actions)


KINDS = [("linear", kind) for kind in ("identity", "polynomial", "rbf", "fourier", "tile")]


@pytest.mark.parametrize("memory", [{}, {"history": 2, "max_change": 0.4}], ids=["plain", "memory"])
@pytest.mark.parametrize(
    ("name", "model", "kind"),
    [
        *(("Pendulum-v1", *pair) for pair in KINDS),
        ("Swimmer-misc", "mlp", "identity"),
        ("heater:Heater", "mlp", "polynomial"),
    ],
)
def test_c_and_onnx_follow_the_policy_over_an_episode(name, model, kind, memory, tmp_path):
    features = {"kind": kind, "count": 32, "bins": 2 if memory else 10, "tilings": 4}
    policy = untrained(name, {"policy": model, "features": features} | memory)
    observations, actions = jax.device_get(
        episode(dpgjax.make_env(name), policy, jax.random.key(1))
    )
    assert actions.std() > 0.001
    for exported in (c_actions, onnx_actions):
        np.testing.assert_allclose(exported(policy, observations, tmp_path), actions, 1e-5, 1e-5)
    if memory:
        assert np.abs(np.diff(np.float64(actions), axis=0, prepend=0)).max() <= 0.4


@pytest.mark.slow
def test_memory_removes_the_steady_error_of_a_hidden_load():
    env, errors = dpgjax.make_env("plants:Loaded"), []
    for history in (0, 1):
        config = dpgjax.Settings().replace({"actor.history": history, "stop.env_steps": 200_000})
        policy = dpgjax.fit(jax.random.key(0), env, config).policy
        obs, _ = jax.vmap(episode, (None, None, 0))(
            env, policy, jax.random.split(jax.random.key(1), 64)
        )
        errors.append(np.abs(obs[:, -20:]).mean())
    print("steady errors without memory, and with it:", errors)
    assert errors[1] < errors[0] / 5


def test_params_are_drawn_for_each_episode_and_hold_through_it():
    env = dpgjax.make_env("plants:Cart", {"gain": {"log_uniform": [0.01, 1]}})

    def moves(key):
        obs, state = env.reset(key)
        first = env.step(key, state, jnp.ones(1))
        return first.obs[0] - obs[0], env.step(key, first.state, jnp.ones(1)).obs[0] - first.obs[0]

    gains, again = jax.vmap(moves)(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(gains, again, atol=1e-6)
    np.testing.assert_allclose(
        np.quantile(np.log10(gains), [0, 0.25, 0.5, 1]), [-2, -1.5, -1, 0], atol=0.06
    )


class Proportional:
    def __call__(self, obs):
        return -0.3 * obs[1]


def proportional(obs):
    return [-0.3 * float(obs[1])]


def with_carry(carry, obs):
    return carry, -0.3 * obs[1]


def test_a_baseline_in_any_form_meets_the_policys_own_episodes(tmp_path, capsys):
    summary = dpgjax.run(SMALL, {"eval.baseline": "test_controllers:proportional"}, out=tmp_path)
    network = dpgjax.Network(lambda theta, obs: theta * obs[1:], jnp.array(-0.3))
    still = {
        "actor": {"policy": network, "lr": 1e-30},
        "warmup.observations": "raw",
        "iterations": 1,
    }
    expected = dpgjax.fit(jax.random.key(0), *dpgjax.from_config(SMALL, still)).best_return
    assert summary["runs"][0]["baseline_return"] == pytest.approx(float(expected), rel=1e-5)
    for form in (Proportional, Proportional(), with_carry):
        assert summary.evaluate({"eval.baseline": form})["baseline_return"] == pytest.approx(
            float(expected), rel=1e-5
        )
    assert "The baseline returns" in (tmp_path / "report.html").read_text()

    assert (
        main(
            [
                "evaluate",
                str(tmp_path),
                "sweep.env.params.Q={uniform: [1, 3], count: 3}",
                "--out",
                str(tmp_path / "map.svg"),
            ]
        )
        == 0
    )
    points = json.loads(capsys.readouterr().out)["map"]
    assert [point["params"]["env.params.Q"] for point in points] == [1, 2, 3]
    assert np.diff([point["baseline_return"] for point in points], 2) == pytest.approx(0, abs=1e-3)
    assert main(["rollout", str(tmp_path), "--out", str(tmp_path / "a.pdf")]) == 0
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF") and b"<svg" in (
        tmp_path / "map.svg"
    ).read_bytes()


def test_export_prints_a_linear_policys_gain_and_offset(tmp_path, capsys):
    policy = dpgjax.run(SMALL, out=tmp_path).policy()
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "policy.c")]) == 0
    printed = dict(line.split(" = ", 1) for line in capsys.readouterr().out.splitlines()[1:])
    np.testing.assert_allclose(json.loads(printed["gain"]), gain_of(policy), atol=1e-6)
    np.testing.assert_allclose(json.loads(printed["offset"]), policy(np.zeros(2)), atol=1e-6)
