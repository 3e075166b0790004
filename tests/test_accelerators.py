"""What is slow on an accelerator does not appear in the programs. None is needed to see that."""

import re

import gymnax
import jax
import jax.numpy as jnp
import pytest
from helpers import REPLAY, SMALL
from jax.extend.core import jaxprs_in_params

import dpgjax
from dpgjax.config import build


@pytest.mark.parametrize("config", ["pendulum", "reacher", "paper/dpg-tdc", "degris", REPLAY])
def test_training_lowers_for_accelerators_with_no_host_callback(config):
    algorithm = dpgjax.Algorithm(*dpgjax.from_config(config))
    state = jax.eval_shape(algorithm.init, jax.random.key(0))
    advance = jax.jit(lambda state: jax.tree.leaves(algorithm.advance(state, 100)))
    exported = jax.export.export(advance, platforms=("cuda", "tpu"))(state)
    assert "stablehlo.while" in exported.mlir_module()
    assert not re.search("custom_call.*callback|stablehlo.(send|recv)", exported.mlir_module())


def enclosures(jaxpr, name, around=()):
    """For each use of a primitive or a jitted function, the primitives around it."""
    for equation in jaxpr.eqns:
        if name in (equation.primitive.name, equation.params.get("name")):
            yield around
        for inner in jaxprs_in_params(equation.params):
            yield from enclosures(inner, name, (*around, equation.primitive.name))


def marked_env():
    """Only its reset takes a cube root."""
    env, params = gymnax.make("Pendulum-v1")

    class Marked(type(env)):
        def reset_env(self, key, params):
            state = super().reset_env(key, params)[1]
            state = state.replace(theta=jnp.cbrt(state.theta))
            return self.get_obs(state), state

    return dpgjax.make_env(Marked(), params)


@pytest.mark.parametrize("config", [SMALL, REPLAY])
def test_a_batch_of_runs_has_blocks_of_a_fixed_count_and_resets_only_in_a_branch(config):
    algorithm = dpgjax.Algorithm(marked_env(), dpgjax.from_config(config)[1])
    states = jax.eval_shape(jax.vmap(algorithm.init), jax.random.split(jax.random.key(0), 3))

    def places(name, whole_blocks=True):
        def advance(state, stop):
            return algorithm.advance(state, stop, whole_blocks=whole_blocks)

        traced = jax.make_jaxpr(jax.vmap(advance, (0, None)))(states, 100)
        return list(enclosures(traced.jaxpr, name))

    resets = places("cbrt")
    assert resets and all("cond" in around for around in resets)
    # Only the loop over blocks has a traced count: a scan's is fixed.
    assert len(places("while")) == 1 < len(places("while", whole_blocks=False))


@pytest.mark.parametrize("config", [SMALL, REPLAY])
def test_one_block_under_vmap_has_no_traced_count_and_one_reset(config):
    algorithm = dpgjax.Algorithm(*dpgjax.from_config(config))
    states = jax.eval_shape(jax.vmap(algorithm.init), jax.random.split(jax.random.key(0), 3))
    block = jax.make_jaxpr(jax.vmap(algorithm.block))(states).jaxpr
    assert not list(enclosures(block, "while"))
    assert ["cond" in around for around in enclosures(block, "reset")] == [True]


def test_an_envs_products_keep_their_precision():
    env = marked_env()
    plain = type(env.simulator).get_obs
    type(env.simulator).get_obs = lambda *given: jnp.eye(3) @ plain(*given)
    lowered = jax.jit(lambda key: env.step(key, env.reset(key)[1], jnp.zeros(1)))
    products = re.findall("dot_general.*", lowered.lower(jax.random.key(0)).as_text())
    assert products and all("HIGHEST" in product for product in products)


def test_an_accelerator_gets_wider_batches_and_more_envs(monkeypatch):
    def sizes():
        source = dpgjax.Algorithm(*dpgjax.from_config({"env.name": "Pendulum-v1"})).source
        return source.size, source.collector.exploration.lanes

    narrow = sizes()
    monkeypatch.setattr(build, "_on_accelerator", lambda: jax.default_backend() == "cpu")
    assert sorted([narrow, sizes()]) == [(128, 25), (2048, 1000)]


@pytest.mark.parametrize("change", [{"batch_size": 64}, {"stop.env_steps": 50_000}])
def test_a_size_or_a_budget_of_steps_keeps_the_narrow_sizes(change, monkeypatch):
    monkeypatch.setattr(build, "_on_accelerator", lambda: True)
    source = dpgjax.Algorithm(*dpgjax.from_config({"env.name": "Pendulum-v1"} | change)).source
    assert source.collector.exploration.lanes == 25
