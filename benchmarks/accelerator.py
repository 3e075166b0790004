"""Checks an accelerator's results against the CPU's, and times both kinds of agent on it.

The rates are env steps per second on Pendulum, by the number of runs, within a time budget.
"""

import functools
import time

import jax
import numpy as np

import dpgjax
from benchmarks import record
from benchmarks.rates import bare_rate, rejax_rate, step_rate, stepper

ENV, BATCH, ITERATIONS = "Pendulum-v1", 32, 100
PROBES, REPLAY = "fast/pendulum", {"env.name": ENV}
# The CPU's default sizes, so that both devices compute the same thing.
NARROW = REPLAY | {"batch_size": 128, "replay": {"envs": 25, "steps_per_update": 8}}
RUNS = (1, 16, 256, 4096, 65_536)
SERIES = {
    "noidpg-td": (RUNS, functools.partial(step_rate, PROBES, (), ITERATIONS), 25_000),
    "replay-dpg": ((1, 4, 16, 64), functools.partial(step_rate, REPLAY, (), ITERATIONS), 80_000),
    "rejax sac": (RUNS[:4], rejax_rate, 13_000),
    "bare env": (RUNS, lambda runs: bare_rate(ENV, 2 * BATCH * runs, ITERATIONS), 25_000),
}
TOLERANCE = 0.02  # of the actions' range


def agreement(config):
    """The largest gap between the two devices' actions, after one block from one seed."""
    obs, actions = np.random.default_rng(0).uniform(-1, 1, (64, 3)), []
    for device in (jax.devices("cpu")[0], jax.devices()[0]):
        with jax.default_device(device), jax.default_matmul_precision("highest"):
            algorithm, advance = stepper(config, (), 25)
            state = jax.jit(advance)(jax.jit(algorithm.init)(jax.random.key(0)))
            actions.append(np.asarray(state.policy.actions(obs)))
    gap = float(np.abs(actions[0] - actions[1]).max() / 2)
    return {"gap": gap, "agrees": gap < TOLERANCE}


def series(sizes, rate, steps, seconds):
    """`steps` is about what one run takes in all of a timing."""
    rates, deadline = {}, time.monotonic() + seconds
    for size, following in zip(sizes, (*sizes[1:], 0), strict=True):
        try:
            rates[size] = rate(size)
        except jax.errors.JaxRuntimeError as error:
            print(f"it stops at {size} runs: {error}"[:200])
            break
        # At worst the rate stays as it is. A device with room to spare does far better.
        if time.monotonic() + following * steps / rates[size] > deadline:
            break
    return rates


if __name__ == "__main__":
    parser = record.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=360, help="the budget of the timings")
    options = parser.parse_args()
    dpgjax.tune_cpu()
    parts = {"agreement": lambda: {"noidpg-td": agreement(PROBES), "replay-dpg": agreement(NARROW)}}
    for name, spec in SERIES.items():
        parts[name] = functools.partial(series, *spec, options.seconds / len(SERIES))
    record.each_once(options, f"accelerator-{jax.default_backend()}.json", parts)
