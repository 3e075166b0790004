"""What a user waits for beside the learning, and how near an update comes to its products."""

import json
import os
import statistics
import tempfile
import time

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

import dpgjax
from benchmarks import record
from benchmarks.race.clock import crossing
from benchmarks.race.heats import apart
from benchmarks.rates import bare_rate, step_rate
from benchmarks.tasks import TASKS

PENDULUM = TASKS["pendulum"]


def processes():
    """rejax is told how many steps its median seed needs in the race, and is scored once."""
    peer = record.read(record.ROOT / "docs" / "results" / "race.json")["pendulum peer"]
    steps = statistics.median(crossing(x, PENDULUM.target)[1] for x in peer["curves"])
    theirs = peer["trial"]["algorithm"], json.dumps(peer["trial"]["settings"]), int(steps)
    seconds = {}
    for seed in range(100, 103):
        with tempfile.TemporaryDirectory() as scratch:
            env = os.environ | {
                "JAX_COMPILATION_CACHE_DIR": scratch,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            for cache in ("cold", "warm"):
                ours = "--config", "pendulum", f"seed={seed}", "--out", f"{scratch}/{cache}"
                for label, command in {
                    f"dpgjax {cache}": ("dpgjax.train", *ours, f"stop.return={PENDULUM.target}"),
                    f"rejax {cache}": ("benchmarks.race.with_rejax", "pendulum", *theirs, seed),
                }.items():
                    seconds.setdefault(label, []).append(record.whole_process(*command, env=env)[0])
    return {label: statistics.median(values) for label, values in seconds.items()}


def validation():
    """Seconds of the whole process and of its validations, with warm caches."""
    found = {}
    for label, extra in {"default": (), "every 10": ("eval.every=10",)}.items():
        summary = [record.train("--config", "pendulum", *extra) for _ in range(2)][-1]
        found[label] = summary["timing"] | {"s": summary["seconds"]}
    return found


def playground():
    """Seconds to the first validation, with an empty cache and then a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        return [apart(_first_validation, cache, time.time()) for _ in range(2)]


def _first_validation(cache, started):
    jax.config.update("jax_compilation_cache_dir", cache)
    dpgjax.tune_cpu()
    times = []

    def note(_):
        times.append(time.time() - started)
        return True

    with tempfile.TemporaryDirectory() as out:
        timing = dpgjax.run({"env.name": "playground/CheetahRun"}, out=out, callbacks=[note])
    return timing["timing"] | {"s": times[0]}


def _products(jaxpr, share=1.0):
    """(a matrix product's equation, how often an update computes it). Branches count by halves."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation, share
        for inner in jaxprs_in_params(equation.params):
            is_rare = equation.primitive.name == "cond" and share < 1  # SOAP's statistics
            if not is_rare:
                yield from _products(inner, share / (1 + (equation.primitive.name == "cond")))


def update():
    """Microseconds of a default update at HalfCheetah's sizes, and of its bare products."""
    return apart(_update)  # with our flags, a loop of one product would get a far slower kernel


def _update():
    env = {"name": "LQR", "params": {"A": 0.5 * jnp.eye(17), "B": jnp.ones((17, 6))}}
    algorithm = dpgjax.Algorithm(*dpgjax.from_config({"env": env, "replay.critics": 1}))
    state = jax.jit(algorithm.init)(key := jax.random.key(0))
    batch, count = jax.jit(algorithm.step)(state)[1].batch, 1000

    def one(index, agent):
        return algorithm.agent.update(key, agent, batch, index)[0]

    whole = jax.jit(lambda agent: jax.lax.fori_loop(0, count, one, agent))
    bare = 0.0
    for equation, share in _products(jax.make_jaxpr(one)(1, state.agent).jaxpr):

        def product(_, operands, equation=equation):
            left, right = jax.lax.optimization_barrier(operands[:2])
            return left, right, equation.primitive.bind(left, right, **equation.params)

        operands = tuple(jnp.ones(x.aval.shape) for x in (*equation.invars, *equation.outvars))
        loop = jax.jit(lambda x, product=product: jax.lax.fori_loop(0, count, product, x))
        bare += share * record.fastest(lambda loop=loop, x=operands: loop(x), 3)
    return {"update": record.fastest(lambda: whole(state.agent), 3) * 1e3, "products": bare * 1e3}


def step_rates():
    """Env steps per second with a linear policy, by its features."""
    base = {"env.name": PENDULUM.env, "actor.policy": "linear", "batch_size": 32}
    kinds = {x: {"actor.features": {"kind": x, "count": 256}} for x in ("rbf", "fourier")}
    rates = {name: step_rate(base, kind) for name, kind in ({"identity": {}} | kinds).items()}
    return rates | {"bare env": bare_rate(PENDULUM.env, 64)}


PARTS = {x.__name__: x for x in (processes, validation, playground, update, step_rates)}

if __name__ == "__main__":
    options, plain = record.parser(__doc__, [*PARTS]).parse_args(), dict(os.environ)
    dpgjax.tune_cpu()
    jax.devices()
    os.environ.clear()  # of our compiler flags, which the peer's processes should not inherit
    os.environ.update(plain)
    record.each_once(options, "waiting.json", {name: PARTS[name] for name in options.only})
