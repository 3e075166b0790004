"""The env interface, against the simulators' own `step`."""

import jax
import jax.numpy as jnp
import numpy as np
import plants
import pytest
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper

import dpgjax
from dpgjax.envs.gymnax_import import gymnax
from dpgjax.envs.rollouts import play

CONTINUOUS = [
    "Pendulum-v1", "MountainCarContinuous-v0", "Reacher-misc", "Swimmer-misc", "PointRobot-misc",
]  # fmt: skip


@pytest.mark.parametrize("name", CONTINUOUS)
def test_every_continuous_gymnax_env_steps_as_gymnax_does(name):
    env, (simulator, params) = dpgjax.make_env(name), gymnax.make(name)
    key, action = jax.random.key(0), jnp.full(env.layout.action_size, 0.05)
    _, state = env.reset(key)
    state = state.replace(time=state.time + env.horizon - 1)
    step = env.step(key, state, action)
    _, _, reward, terminated, truncated, info = simulator.step(key, state, action, params)
    np.testing.assert_allclose(step.obs, info["final_observation"], atol=1e-6)
    assert (step.terminated, step.truncated) == (terminated, truncated) == (False, True)
    assert step.reward == pytest.approx(float(reward), abs=1e-6)
    jax.eval_shape(dpgjax.fit, key, env)


def test_degris_pendulum_follows_its_equations():
    env, key = dpgjax.make_env("DegrisPendulum"), jax.random.key(0)
    (_, state), angle, speed = env.reset(key), np.pi / 2, 0.0
    for torque in np.random.default_rng(0).uniform(-8, 8, 200):
        speed += 0.01 * (9.8 * np.sin(angle) - 0.01 * speed + np.clip(torque, -5, 5))
        angle += 0.01 * speed
        step = env.step(key, state, jnp.array([torque]))
        state = step.state
        assert step.reward == pytest.approx(np.cos(angle), abs=1e-3)


def test_playground_steps_as_the_raw_env_does_from_fresh_starts():
    from mujoco_playground import dm_control_suite

    env = dpgjax.make_env("playground/CartpoleSwingup", {"max_steps_in_episode": 5})
    raw = dm_control_suite.load("CartpoleSwingup", config_overrides={"impl": "jax"})
    key, raw_step = jax.random.key(0), jax.jit(raw.step)
    (obs, state), theirs = env.reset(key), jax.jit(raw.reset)(key)
    assert not np.array_equal(obs, env.reset(jax.random.key(1))[0])
    for time, action in enumerate(jnp.linspace(-1, 1, 5)[:, None], 1):
        step, theirs = env.step(key, state, action), raw_step(theirs, action)
        state = step.state
        np.testing.assert_allclose(step.obs, theirs.obs, atol=1e-5)
        assert step.reward == pytest.approx(float(theirs.reward), abs=1e-5)
        assert (step.terminated, step.truncated) == (False, time == 5)


@pytest.mark.slow
def test_playground_trains_with_probes():
    changes = {"iterations": 1500, "env.params.max_steps_in_episode": 300, "eval.every": 1500}
    env, config = dpgjax.from_config("cartpole-swingup", changes | {"eval.test_episodes": 8})
    result = dpgjax.fit(jax.random.key(0), env, config)
    assert result.final_return > 40 > 10 * result.metrics["return"][0]


def test_random_stacks_of_wrappers_give_the_transitions_of_their_own_step():
    for seed in range(6):
        rng, simulator, gain, scale = np.random.default_rng(seed), plants.Cart(), 0.2, 1
        for kind in rng.choice(["stale", "converted", "reset", "none", "log", "plain", "flip"], 3):
            if kind in ("log", "plain"):
                simulator = (LogWrapper if kind == "log" else GymnaxWrapper)(simulator)
            elif kind == "flip":
                simulator, gain = plants.Reversed(simulator), -gain
            else:
                simulator, scale = plants.Rescaled(simulator, kind), 2 * scale
        env, key = dpgjax.make_env(simulator, {"max_steps_in_episode": 3}), jax.random.key(seed)
        (obs, state), own = env.reset(key), jax.jit(simulator.step)
        for time, push in enumerate(jnp.array(rng.uniform(-1, 1, (3, 1))), 1):
            step = env.step(key, state, push)
            theirs = own(key, state, push, env.params)
            assert step.obs[0] == pytest.approx(float(obs[0] + scale * gain * push[0]), abs=1e-4)
            assert step.reward == pytest.approx(float(theirs[2]), abs=1e-5)
            assert (step.terminated, step.truncated) == (False, time == 3)
            obs, state = step.obs, step.state


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (plants.OwnLimit(plants.Cart()), r"plants.py, line \d+.*final_observation.*converted"),
        (plants.Bypassed(plants.Cart()), r"plants.py, line \d+.*should define step"),
        (plants.ForOldGymnax(), r"plants.py, line \d+.*Add is_terminated"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_env_that_hides_its_transitions_is_refused_with_the_place_and_fix(simulator, message):
    with pytest.raises(dpgjax.InputError, match=message):
        dpgjax.make_env(simulator)


@pytest.mark.parametrize(("limit", "terminated"), [(2, False), (1, True)])
def test_an_end_at_the_time_limit_is_a_truncation_except_in_a_bandit(limit, terminated):
    env = dpgjax.make_env("plants:FoldsTheLimit", {"max_steps_in_episode": limit})
    key = jax.random.key(0)
    step = env.step(key, env.reset(key)[1].replace(time=limit - 1), jnp.zeros(1))
    assert (step.terminated, step.truncated) == (terminated, True)


def test_a_redefined_class_is_the_one_that_is_made(monkeypatch):
    for cls in (plants.Cart, plants.Unrewarding):
        monkeypatch.setattr(plants, "Mine", cls, raising=False)
        assert type(dpgjax.make_env("plants:Mine").simulator) is cls


def test_a_million_small_rewards_add_up():
    env = dpgjax.make_env("plants:Unrewarding", {"max_steps_in_episode": 10**6, "bonus": 0.1})
    episodes = jax.jit(lambda keys: play(env, lambda obs: jnp.zeros(1), keys))(
        jax.random.key(0)[None]
    )
    assert episodes.returns[0] == pytest.approx(100_000, rel=1e-6)
