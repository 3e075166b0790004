"""DPG-TDC from logged transitions."""

import jax
import numpy as np
import pytest
from helpers import excess_cost, fits, gymnasium_return, random_system, summary_of

import dpgjax
from dpgjax.cli.train import main


def lqr_log(system, episodes, length=50, action_std=1.0, seed=0):
    rng = np.random.default_rng(seed)
    A, B, Q, R = (system[name] for name in "ABQR")
    x = [rng.normal(size=(episodes, len(A)))]
    actions = action_std * rng.normal(size=(length, episodes, B.shape[1]))
    for a in actions:
        x.append(x[-1] @ A.T + a @ B.T + 0.1 * rng.normal(size=x[0].shape))
    obs, next_obs, actions = (
        np.swapaxes(part, 0, 1).reshape(episodes * length, -1).astype(np.float32)
        for part in (x[:-1], x[1:], actions)
    )
    rewards = -np.sum(obs @ Q * obs, 1) - np.sum(actions @ R * actions, 1)
    return {
        "observations": obs,
        "actions": actions,
        "rewards": rewards.astype(np.float32),
        "next_observations": next_obs,
        "terminals": np.zeros(len(obs), bool),
        "timeouts": np.arange(len(obs)) % length == length - 1,
    }


LOG = lqr_log(random_system(0, 3, 1), 200)


def without(*names):
    return {name: array for name, array in LOG.items() if name not in names}


def assert_same(left, right):
    for pair in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.slow
def test_offline_lqr_ends_within_2_percent_of_the_riccati_optimum():
    _, config = dpgjax.from_config("offline-lqr", {"data.path": "unread"})
    for seed in range(100, 103):
        system = random_system(seed, 5, 2)
        data = dpgjax.load_transitions(lqr_log(system, 4000, seed=seed))
        (result,) = fits(None, config, [seed], data=data)
        assert excess_cost(system, result.policy, config.gamma) < 0.02


def test_types_and_shapes_as_people_save_them_change_nothing(tmp_path):
    loose = {name: array.astype(float) for name, array in LOG.items()}
    loose |= {"rewards": loose["rewards"][:, None], "actions": loose["actions"][:, 0]}
    np.savez_compressed(tmp_path / "log.npz", **loose, infos=np.array([{}]))
    clean = dpgjax.load_transitions(LOG)
    assert_same(dpgjax.load_transitions(tmp_path / "log.npz"), clean)
    assert_same(dpgjax.load_transitions(without("timeouts")), clean)


def test_no_transition_spans_two_episodes():
    inside = {name: array[~LOG["timeouts"]] for name, array in LOG.items()}
    assert_same(
        dpgjax.load_transitions(without("next_observations")), dpgjax.load_transitions(inside)
    )


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG | {"rewards": LOG["rewards"][:-2]}, "rewards has 9998 rows"),
        (LOG | {"rewards": np.where(np.arange(10_000) == 17, np.nan, 1)}, "rewards: row 17"),
        (LOG | {"terminals": np.arange(10_000)}, "terminals: row 2"),
        (LOG | {"actions": LOG["actions"].astype(object)}, "actions: it is an object array"),
        (without("actions"), "the array actions is missing"),
    ],
    ids=["lengths", "nan", "flags", "objects", "missing"],
)
def test_a_bad_log_is_refused_by_array_and_row(log, message, tmp_path, capsys):
    np.savez(tmp_path / "log.npz", **log)
    assert main([f"data.path={tmp_path / 'log.npz'}", "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


def test_with_no_env_there_is_no_return_and_the_policy_stays_by_the_data(tmp_path):
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (5000, 1))
    actions = 3 * obs + 0.1 * rng.normal(size=obs.shape)
    log = {"observations": obs, "actions": actions, "terminals": np.ones(5000)}
    np.savez(tmp_path / "log.npz", **log, rewards=actions - 3 * obs)  # more is always better
    folder = tmp_path / "run"
    assert (
        main(
            [
                f"data.path={tmp_path / 'log.npz'}",
                "iterations=5000",
                "algorithm=dpg-tdc",
                "--out",
                str(folder),
            ]
        )
        == 0
    )
    (run,) = summary_of(folder)["runs"]
    assert (run["status"], run["return"], run["env_steps"]) == ("ok", None, 0)
    inner = obs[np.abs(obs[:, 0]) < 0.8]
    lead = dpgjax.load_policy(folder)(inner) - 3 * inner
    assert lead.mean() > 0.1 and np.abs(lead).max() < 0.5


@pytest.mark.filterwarnings("ignore:.*set to None", "ignore:.*env_spec")
@pytest.mark.slow
def test_a_minari_log_of_random_actions_teaches_pendulum(tmp_path, monkeypatch):
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, rng, episodes = gymnasium.make("Pendulum-v1"), np.random.default_rng(0), []
    for seed in range(300):
        first, _ = env.reset(seed=seed)
        actions = rng.uniform(-2, 2, (200, 1)).astype(np.float32)
        obs, rewards, terminations, truncations, _ = zip(*map(env.step, actions), strict=True)
        columns = (np.array([first, *obs]), actions, rewards, terminations, truncations)
        names = ("observations", "actions", "rewards", "terminations", "truncations")
        episodes.append(EpisodeBuffer(**dict(zip(names, map(np.array, columns), strict=True))))
    minari.create_dataset_from_buffers("random-v0", episodes, env=env)
    dpgjax.run("offline-pendulum", {"data.path": "random-v0"}, out=tmp_path / "run")
    assert gymnasium_return("Pendulum-v1", dpgjax.load_policy(tmp_path / "run"), 64) > -200


@pytest.fixture
def chase_log(tmp_path):
    """Of plants:Named, with the position first, whereas the env's entries sort the goal first."""
    rng = np.random.default_rng(0)
    obs, push = rng.uniform(-1.5, 1.5, (20_000, 2)), rng.uniform(-1, 1, (20_000, 1))
    after = obs + push * [0.2, 0]
    log = {"obs": obs, "action": push, "reward": -(np.diff(after) ** 2), "next_obs": after}
    np.savez(tmp_path / "log.npz", **log, terminals=np.zeros(20_000))
    return {"data.path": tmp_path / "log.npz", "env.name": "plants:Named", "iterations": 3000}


def test_a_plain_log_needs_its_order_for_an_env_with_named_entries(chase_log, tmp_path):
    with pytest.raises(dpgjax.InputError, match=r"data\.order"):
        dpgjax.run(chase_log, out=tmp_path / "run")
    (run,) = dpgjax.run(
        chase_log, ["data.order=[position,goal]", "iterations=20000"], out=tmp_path / "run"
    )["runs"]
    assert run["return"] > -5  # in the wrong order it is below -30


@pytest.mark.parametrize("picks", [False, True])
def test_the_simulator_picks_no_iterate_unless_asked_and_from_config_keeps_the_log(
    chase_log, picks
):
    changes = {"data.order": ["goal", "position"], "eval.picks_on_logs": picks, "batch_size": 16}
    (result,) = fits(*dpgjax.from_config(chase_log, changes), [0])
    assert (result.best_iteration == 3000) != picks  # in the wrong order, training only harms
    assert result.table()["env_steps"].max() == 0
