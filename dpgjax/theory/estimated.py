"""The same expectations from rollouts, in independent groups that give standard errors."""

from typing import Any

import jax
import jax.numpy as jnp

from dpgjax.agents.compatible import Learner
from dpgjax.core.trees import take
from dpgjax.envs.rollouts import rollout
from dpgjax.sources.chains import ACTOR_BEHAVIOR, Draws, Simulation
from dpgjax.theory.moments import CriticMoments, StatePoints, critic_moments
from dpgjax.training.trainer import Algorithm

GROUPS = 16
STATES_PER_EPISODE = 4
BATCHES, BATCH_GAP = 16, 5
LONGEST_BURN_IN = 2000
ACTION_NUDGE = 0.03  # in unit coordinates. Central differences are exact for a quadratic Q


def state_points(algorithm: Algorithm, learner: Learner, key: jax.Array) -> StatePoints:
    """[GROUPS, n]. ∇ₐQ is a central difference of two rollouts that share every random number."""
    settings, source = algorithm.settings, algorithm.source
    assert isinstance(source, Simulation)
    env, policy, sizes = source.env, learner.policy, settings.diagnostics
    discounts = settings.gamma ** jnp.arange(sizes.horizon)
    actions = policy.layout.action_size

    def nudged(obs: jax.Array, nudge: jax.Array) -> jax.Array:
        return policy.bounds.from_unit(policy.mu(policy.theta, policy.encode(obs)) + nudge)

    def visit(obs: jax.Array, key: jax.Array) -> jax.Array:
        if settings.algorithm != "dpg-tdc":
            return policy.act(obs)
        normal = jax.random.normal(jax.random.fold_in(key, 0), (4, 1, actions))
        draws = Draws(normal, None, jnp.broadcast_to(jax.random.fold_in(key, 1), (4, 1)))  # type: ignore[arg-type]
        seen = learner.critic.encode(policy, obs[None])
        exploration = learner.noise(settings) * normal[ACTOR_BEHAVIOR]
        offset = source.behave(
            policy, seen, policy.means(seen.code), exploration, draws, ACTOR_BEHAVIOR
        )
        return nudged(obs, offset[0])

    def action_gradient(start: Any, keys: jax.Array) -> jax.Array:
        def rewards(nudge: jax.Array) -> jax.Array:
            first_only = jnp.zeros((sizes.horizon, actions)).at[0].set(nudge)
            return rollout(env, nudged, start, keys, first_only, time_limit=False).reward

        nudges = ACTION_NUDGE * jnp.eye(actions)
        up, down = jax.vmap(jax.vmap(rewards))(jnp.stack([nudges, -nudges]))
        return (up - down) @ discounts / (2 * ACTION_NUDGE)

    def episode(key: jax.Array) -> StatePoints:
        keys = jax.random.split(key, (3 + STATES_PER_EPISODE, sizes.horizon))
        path = rollout(env, visit, env.reset(keys[0, 0]), keys[1], keys[2], time_limit=False)
        mass = discounts * path.alive
        chooser = jax.random.fold_in(keys[0, 0], 2**31)
        times = jax.random.choice(
            chooser, sizes.horizon, (STATES_PER_EPISODE,), p=mass / mass.sum()
        )
        gradients = jax.vmap(action_gradient)(take((path.obs, path.state), times), keys[3:])
        weight = mass.sum() / (STATES_PER_EPISODE * (sizes.episodes // GROUPS))
        return StatePoints(path.obs[times], jnp.full(STATES_PER_EPISODE, weight), gradients)

    keys = jax.random.split(key, (GROUPS, sizes.episodes // GROUPS))
    points = jax.lax.map(jax.vmap(episode), keys)
    return jax.tree.map(lambda leaf: leaf.reshape(GROUPS, -1, *leaf.shape[3:]), points)


def moments(
    algorithm: Algorithm, learner: Learner, key: jax.Array
) -> tuple[CriticMoments, jax.Array]:
    """[GROUPS, ...], from the trainer's own sampler run with the policy held still."""
    lanes = algorithm.settings.diagnostics.episodes // GROUPS
    sampling = algorithm.settings.sampling.model_copy(update={"start_pool": 8})
    settings = algorithm.settings.model_copy(update={"batch_size": lanes, "sampling": sampling})
    assert algorithm.env is not None
    source = Simulation(algorithm.env, settings)
    policy, critic, noise = learner.policy, learner.critic, learner.noise(settings)
    burn_in = jnp.minimum(source.env.horizon, LONGEST_BURN_IN).astype(jnp.int32)

    def group(key: jax.Array) -> tuple[CriticMoments, jax.Array]:
        def sample(time: jax.Array, chains: Any) -> Any:
            draw_key, pool_key = jax.random.split(jax.random.fold_in(key, time + 1))
            chains = source.open(source.restock(chains, jnp.array(True), pool_key), policy, critic)
            chains, batch = source.sample(
                chains, source.draw(draw_key), time, policy, critic, noise
            )
            return source.close(chains), batch

        def measure(carry: Any, _: None) -> Any:
            time, chains, gap = carry
            chains = jax.lax.fori_loop(time, time + gap, lambda *args: sample(*args)[0], chains)
            chains, batch = sample(time + gap, chains)
            weight = jnp.full(lanes, 1 / (lanes * BATCHES))
            found = critic_moments(learner, batch, weight, source.spread(chains, noise))
            return (time + gap + 1, chains, jnp.int32(BATCH_GAP - 1)), found

        # A random start for the clocks, so that the groups do not all catch the same ages.
        first_key, phase_key = jax.random.split(jax.random.fold_in(key, 0))
        gap = burn_in + jax.random.randint(phase_key, (), 0, burn_in, jnp.int32)
        start = (jnp.int32(0), source.init(first_key, policy), gap)
        _, (found, norms) = jax.lax.scan(measure, start, length=BATCHES)
        return jax.tree.map(lambda leaf: leaf.sum(0), found), norms.max()

    found, norms = jax.lax.map(group, jax.random.split(key, GROUPS))
    return found, norms.max()
