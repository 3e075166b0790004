"""Env steps per second against the number of runs and the batch size, within a time budget."""

import time

import jax

from benchmarks import record
from benchmarks.with_dpgjax import bare_rate, step_rate
from benchmarks.with_rejax import tuned

ENV, CONFIG, BATCH = "Pendulum-v1", "fast/pendulum", 32
ITERATIONS = 100


def rejax_rate(runs):
    contestant = tuned("pendulum", "sac")
    train = jax.jit(jax.vmap(contestant.train))
    state = train(jax.vmap(contestant.init)(jax.random.split(jax.random.key(0), runs)))
    return runs * int(state.global_step[0]) / record.fastest(lambda: train(state), 2)


RUNS = (1, 16, 256, 4096, 65_536)
SERIES = {
    "dpgjax by runs": (RUNS, lambda runs: step_rate(CONFIG, (), ITERATIONS, runs)),
    "bare env by runs": (RUNS, lambda runs: bare_rate(ENV, 2 * BATCH * runs, ITERATIONS)),
    "dpgjax by batch": (
        (32, 256, 2048, 16_384, 65_536),
        lambda size: step_rate(CONFIG, {"batch_size": size}, ITERATIONS),
    ),
    "rejax by runs": (RUNS[:4], rejax_rate),
}

if __name__ == "__main__":
    parser = record.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=540, help="the budget")
    options = parser.parse_args()
    share = options.seconds / len(SERIES)
    for name, (sizes, rate) in SERIES.items():
        rates, deadline = {}, time.monotonic() + share
        for size, following in zip(sizes, (*sizes[1:], 0), strict=True):
            try:
                rates[size] = rate(size)
            except jax.errors.JaxRuntimeError as error:
                print(f"{name} stops at {size}: {error}"[:200])
                break
            # At worst the rate stays as it is.
            steps = 4 * following * ITERATIONS * (2 if "batch" in name else 2 * BATCH)
            if time.monotonic() + steps / rates[size] > deadline:
                break
        record.save(options.out / "accelerator.json", name, rates)
