"""A log gives its true transitions or is refused, however it was saved."""

import jax
import numpy as np
import pytest
from helpers import finish, start_train

import dpgjax


def slider_log(lengths, seed=0, noise=0.0, size=1, terminal_share=0.0):
    """Episodes of x' = x + 0.2 a, with every array that a log can have."""
    rng, rows = np.random.default_rng(seed), sum(lengths)
    actions = rng.uniform(-1, 1, (rows, 1))
    moves = 0.2 * actions + noise * rng.normal(size=(rows, size))
    paths = [
        np.cumsum([rng.uniform(-1, 1, size), *part], axis=0)
        for part in np.split(moves, np.cumsum(lengths)[:-1])
    ]
    ends = np.isin(np.arange(rows) + 1, np.cumsum(lengths))
    terminals = ends & (rng.uniform(size=rows) < terminal_share)
    return {
        "observations": np.vstack([path[:-1] for path in paths]),
        "actions": actions,
        "rewards": -np.arange(rows, dtype=float),  # which names each row
        "next_observations": np.vstack([path[1:] for path in paths]),
        "terminals": terminals,
        "timeouts": ends & ~terminals,
    }


def without(log, *names):
    return {name: array for name, array in log.items() if name not in names}


def rows_of(log, order):
    return {name: array[order] for name, array in log.items()}


def assert_true_transitions(data, truth, at_least):
    data = jax.device_get(data)
    rows = -np.asarray(data.reward, int)
    live = ~truth["terminals"][rows]
    np.testing.assert_array_equal(data.terminated, ~live)
    np.testing.assert_allclose(data.obs, truth["observations"][rows], atol=1e-5)
    np.testing.assert_allclose(
        data.next_obs[live], truth["next_observations"][rows][live], atol=1e-5
    )
    assert len(set(rows)) == len(rows) >= at_least


LOG = slider_log([50] * 100)
BARE = without(LOG, "next_observations", "timeouts")
SHUFFLE = np.random.default_rng(0).permutation(5000)
BY_TIME = np.arange(5000).reshape(100, 50).T.ravel()


def test_other_spellings_are_read_and_unused_arrays_are_named():
    log = rows_of(BARE | {"next_obs": LOG["next_observations"], "qpos": np.ones(5000)}, SHUFFLE)
    data = dpgjax.load_transitions(log)
    assert_true_transitions(data, LOG, 5000)
    assert "qpos" in data.notes[0]
    data = dpgjax.load_transitions(BARE | {"truncations": LOG["timeouts"]})
    assert_true_transitions(data, LOG, 4900)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (rows_of(BARE, SHUFFLE), "not in time order.*lanes"),
        (rows_of(without(LOG, "next_observations"), BY_TIME), "not in time order.*lanes"),
        (rows_of(without(LOG, "next_observations"), slice(None, None, -1)), "not in time order"),
        (rows_of(BARE, slice(1, None)), "Add timeouts"),
        (BARE | {"timeouts": np.roll(LOG["timeouts"], 1)}, "end no episode"),
        (BARE | {"next_obs": np.roll(LOG["observations"], -1, 0)}, "Add timeouts"),
        (LOG | {"next_observations": LOG["next_observations"][SHUFFLE]}, "does not match"),
        (without(BARE, "terminals") | {"dones": LOG["timeouts"]}, "looks like a time limit"),
    ],
    ids=[
        "shuffled",
        "interleaved",
        "reversed",
        "mid-episode",
        "late-marks",
        "rolled",
        "misaligned",
        "dones",
    ],
)
def test_an_ambiguous_log_is_refused_with_what_to_add(log, message):
    with pytest.raises(dpgjax.InputError, match=message):
        dpgjax.load_transitions(log)


def test_lanes_put_interleaved_rows_in_order():
    log = rows_of(BARE | {"episode_id": np.arange(5000) // 50}, BY_TIME)
    assert_true_transitions(dpgjax.load_transitions(log), LOG, 4900)


def test_timeouts_that_reset_nothing_lose_no_row():
    walk = slider_log([5000])
    data = dpgjax.load_transitions(walk | {"timeouts": np.arange(5000) % 37 == 0})
    assert_true_transitions(data, walk, 5000)


def test_random_logs_give_exactly_their_true_transitions_or_are_refused():
    spellings = {
        "observations": ["obs", "states", "Observation"],
        "actions": ["action", "acts"],
        "next_observations": ["next_obs", "next_states", "obs_next"],
        "terminals": ["terminated", "terminations"],
        "timeouts": ["truncated", "truncations"],
    }
    loaded = 0
    for seed in range(70):
        rng = np.random.default_rng(seed)
        lengths = rng.integers(2, rng.choice([8, 40, 200]), rng.integers(20, 80))
        noise, size, share = rng.choice([0, 0.01]), rng.integers(1, 4), rng.choice([0, 0.3, 1])
        truth = slider_log(lengths.tolist(), seed, noise, size, share)
        episode = np.repeat(np.arange(len(lengths)), lengths)
        log = truth | {"episodes": episode}
        if rng.uniform() < 0.3:  # an env that resets by itself
            log["next_observations"] = np.roll(truth["observations"], -1, 0)
        log = without(
            log, *(x for x in ("next_observations", "timeouts", "episodes") if rng.uniform() < 0.5)
        )
        age = np.concatenate([np.arange(length) for length in lengths])
        orders = [
            slice(None),
            slice(3, None),
            np.lexsort([episode, age]),
            rng.permutation(len(age)),
        ]
        log = rows_of(log, orders[rng.integers(4)])
        try:
            data = dpgjax.load_transitions(
                {rng.choice([name, *spellings.get(name, [])]): x for name, x in log.items()}
            )
        except dpgjax.InputError:
            continue
        loaded += 1
        assert_true_transitions(data, truth, len(age) - len(lengths) - 3)
    assert loaded > 35


def test_an_hdf5_file_under_a_tilde_loads(tmp_path, monkeypatch):
    import h5py

    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update(LOG | {"infos/qpos": np.zeros(5000), "metadata/algorithm": "SAC"})
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_true_transitions(dpgjax.load_transitions("~/log.hdf5"), LOG, 5000)


def test_a_compressed_log_is_refused_by_its_size_as_floats(tmp_path):
    frames = np.zeros((5000, 50_000), np.uint8)
    np.savez_compressed(tmp_path / "log.npz", **BARE | {"observations": frames})
    cap = "import resource; resource.setrlimit(resource.RLIMIT_AS, (5 * 2**30,) * 2)"
    status, output = finish(start_train(f"data.path={tmp_path / 'log.npz'}", prelude=cap))
    assert status == 2 and "as float32 its arrays take 1.9 GiB" in output


@pytest.mark.parametrize("seed", range(3))
def test_a_stumble_is_no_reset_but_a_jump_back_to_a_start_is(seed):
    rng = np.random.default_rng(seed)
    actions, obs = rng.uniform(-1, 1, (4000, 2)), np.zeros((4000, 2))
    timeouts = np.arange(4000) % 100 == 99
    for t in range(3999):
        kick = 25 * (t % 100 == 50)
        obs[t + 1] = rng.uniform(-0.1, 0.1, 2) if timeouts[t] else obs[t] + 1 + actions[t] + kick
    log = {"observations": obs, "actions": actions, "rewards": obs[:, 0], "timeouts": timeouts}
    log["terminals"] = np.zeros(4000, bool)
    assert "jump" in dpgjax.load_transitions(log).notes[0]
    with pytest.raises(dpgjax.InputError, match="end no episode"):
        dpgjax.load_transitions(log | {"timeouts": timeouts & (np.arange(4000) != 1999)})
