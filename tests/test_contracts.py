"""What holds for every agent, and for every source."""

import jax
import numpy as np
import pytest
from helpers import REPLAY, steps

import dpgjax
from dpgjax.config.defaults import ALGORITHMS, COMPATIBLE

TINY = {"batch_size": 16, "actor.hidden": [8], "critic.hidden": [8], "gamma": 0.5}
BUFFER = {"replay": REPLAY["replay"]}


def trainer(changes, params=None, data=None):
    env = dpgjax.make_env("custom_envs:Clock", params)
    return dpgjax.Algorithm(env, dpgjax.Settings().replace(TINY | changes), data)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "own_agent:Plain"])
def test_an_agent_keeps_its_states_form_depends_on_its_seed_and_climbs(algorithm):
    changes = {"algorithm": algorithm} | ({} if algorithm in COMPATIBLE else BUFFER)
    one = trainer(changes | {"actor.lr": 1e-3})

    def run(key):
        first = one.init(key)
        return first, one.advance(first, 600)

    first, last = jax.jit(jax.vmap(run))(jax.vmap(jax.random.key)(np.array([0, 0, 1])))
    assert jax.tree.map(jax.typeof, first) == jax.tree.map(jax.typeof, last)
    assert not last.diverged.any() and (last.iteration == 600).all()
    pushes = jax.vmap(lambda policy: policy(np.array([1.0, 4, -20]))[0])(last.policy)
    assert pushes[0] == pushes[1] != pushes[2]
    assert (np.abs(pushes - 4) < 1.2).all()  # it starts at 2.5, and 4 is best


def clock_log(ends_at):
    ages, rng = np.arange(600) % min(ends_at, 5), np.random.default_rng(0)
    actions = rng.uniform([0, -30], [5, -10], (600, 2))
    return dpgjax.load_transitions({
        "observations": np.column_stack([ages, rng.uniform(size=(600, 2))]), "actions": actions,
        "rewards": -((actions[:, 0] - 4) ** 2), "terminals": ages == ends_at - 1,
        "next_observations": np.column_stack([ages + 1, actions]), "timeouts": ages == 4,
    })  # fmt: skip


SOURCES = {
    "probes": {"algorithm": "noidpg-td"},
    "twins": {"algorithm": "noidpg-td", "probes": "twins", "sampling.twin_steps": 4},
    "chains": {"algorithm": "dpg-tdc", "probes": "none", "actor.states": "discounted"},
    "replay": BUFFER | {"replay.return_steps": 1},
    "log": {"algorithm": "replay-dpg"},
    "encoded log": {"algorithm": "dpg-tdc", "probes": "none"},
}


@pytest.mark.parametrize("ends_at", [3, 1000])
@pytest.mark.parametrize("name", SOURCES)
def test_a_source_gives_true_transitions_and_only_a_terminal_state_cuts_them(name, ends_at):
    one = trainer(
        SOURCES[name], {"ends_at": ends_at}, clock_log(ends_at) if "log" in name else None
    )
    batch = steps(one, 60)[2][1].batch
    obs = batch.obs if isinstance(batch, dpgjax.Batch) else batch.states.obs[:, None]
    actions = np.clip(batch.action, -1, 1) * [2.5, 10] + [2.5, -20]
    assert (batch.next_obs[..., 0] == obs[..., 0] + 1).all()
    assert batch.next_obs[..., 0].max() == min(ends_at, 5)
    np.testing.assert_allclose(batch.next_obs[..., 1:], actions, atol=1e-4)
    np.testing.assert_allclose(batch.reward, -((actions[..., 0] - 4) ** 2), atol=1e-4)
    np.testing.assert_array_equal(
        batch.discount, np.where(batch.next_obs[..., 0] == ends_at, 0, 0.5)
    )


@pytest.mark.parametrize("ends_at", [4, 1000])
def test_three_step_returns_stop_at_an_end_and_survive_the_ring_wrapping(ends_at):
    changes = {"replay": {"capacity": 500, "random_steps": 200, "return_steps": 3, "scouts": 0}}
    batch = steps(trainer(changes, {"ends_at": ends_at, "bonus": 1e6}), 150)[2][1].batch
    age, later = batch.obs[..., 0], batch.next_obs[..., 0]
    np.testing.assert_array_equal(later, np.minimum(age + 3, min(ends_at, 5)))
    np.testing.assert_array_equal(
        batch.discount, np.where(later == ends_at, 0, 0.5 ** (later - age))
    )
    np.testing.assert_allclose(batch.reward, 2e6 * (1 - 0.5 ** (later - age)), rtol=1e-4)


@pytest.mark.parametrize(("memory", "expected"), [(0.95, 3), (0.65, 2), (0.1, 1)])
def test_targets_look_ahead_no_further_than_the_state_remembers(memory, expected):
    params = {"A": memory * np.eye(2), "B": np.eye(2), "noise_std": 1.0}
    one = dpgjax.Algorithm(dpgjax.make_env("LQR", params), dpgjax.Settings(algorithm="replay-dpg"))
    assert jax.jit(one.init)(jax.random.key(0)).source.return_steps == expected


def test_twins_start_together_act_oppositely_and_say_which_rows_follow_one_another():
    batch = steps(trainer(SOURCES["twins"]), 10)[2][1].batch
    obs, after = (x.reshape(10, 4, 2, 16, 3) for x in (batch.states.obs, batch.next_obs))
    np.testing.assert_array_equal(obs[:, 0, 0], obs[:, 0, 1])
    offsets = batch.action[0].reshape(4, 2, 16, 2)  # the untrained policy gives 0
    np.testing.assert_allclose(offsets[:, 0], -offsets[:, 1])
    follows = (after[:, :-1] == obs[:, 1:]).all(axis=-1).reshape(10, 3, 32)
    np.testing.assert_array_equal(batch.goes_on[:, :-1], follows)
    assert 0.5 < follows.mean() < 1
