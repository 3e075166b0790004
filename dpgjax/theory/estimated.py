"""The same expectations from rollouts, in independent groups that give standard errors."""

import jax
import jax.numpy as jnp

from dpgjax.agents.compatible import Learner
from dpgjax.core.discount import Discount
from dpgjax.core.trees import Tree, replace, take
from dpgjax.envs.rollouts import rollout
from dpgjax.sources.behaviors import Situation
from dpgjax.theory.moments import CriticMoments, Effort, StatePoints, critic_moments, parts_of
from dpgjax.training.trainer import Trainer

GROUPS = 16
STATES_PER_EPISODE = 4
BATCHES, BATCH_GAP = 16, 5
LONGEST_BURN_IN = 2000
ACTION_NUDGE = 0.03  # in unit coordinates. Central differences are exact for a quadratic Q


def state_points(trainer: Trainer, learner: Learner, key: jax.Array, sizes: Effort) -> StatePoints:
    """[GROUPS, n]. ∇ₐQ is a central difference of two rollouts that share every random number."""
    (_, source), explorer = parts_of(trainer), trainer.agent.explorer(learner)
    env, policy = source.env, learner.policy
    discounts = source.discount.final ** jnp.arange(sizes.horizon)
    actions = policy.layout.action_size

    def nudged(obs: jax.Array, nudge: jax.Array) -> jax.Array:
        return policy.bounds.from_unit(policy.mu(policy.theta, policy.encode(obs)) + nudge)

    def visit(obs: jax.Array, key: jax.Array) -> jax.Array:
        normal, keys = (
            jax.random.normal(jax.random.fold_in(key, 0), (1, actions)),
            jax.random.fold_in(key, 1)[None],
        )
        now = Situation(
            policy, obs[None], policy.actions(obs[None]), explorer.noise * normal, normal, keys
        )
        return policy.bounds.from_unit(source.visiting(now)[0])

    def action_gradient(start: Tree, keys: jax.Array) -> jax.Array:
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
    trainer: Trainer, learner: Learner, key: jax.Array, sizes: Effort
) -> tuple[CriticMoments, jax.Array]:
    """[GROUPS, ...], from the trainer's own sampler run with the policy held still."""
    lanes, explorer = sizes.episodes // GROUPS, trainer.agent.explorer(learner)
    source = parts_of(trainer)[1]
    source = replace(source, size=lanes, pool=8, discount=Discount(source.discount.final))
    burn_in = jnp.minimum(source.env.horizon, LONGEST_BURN_IN).astype(jnp.int32)

    def group(key: jax.Array) -> tuple[CriticMoments, jax.Array]:
        def sample(time: jax.Array, chains: Tree) -> Tree:
            draw_key, pool_key = jax.random.split(jax.random.fold_in(key, time + 1))
            chains, _ = source.open(pool_key, chains, explorer, jnp.array(True))
            chains, batch = source.sample(source.draw(draw_key), chains, explorer, time)
            return source.close(chains), batch

        def measure(carry: Tree, _: None) -> Tree:
            time, chains, gap = carry
            chains = jax.lax.fori_loop(time, time + gap, lambda *args: sample(*args)[0], chains)
            chains, batch = sample(time + gap, chains)
            found = critic_moments(learner, batch, jnp.full(lanes, 1 / (lanes * BATCHES)))
            return (time + gap + 1, chains, jnp.int32(BATCH_GAP - 1)), found

        # A random start for the clocks, so that the groups do not all catch the same ages.
        first_key, phase_key = jax.random.split(jax.random.fold_in(key, 0))
        gap = burn_in + jax.random.randint(phase_key, (), 0, burn_in, jnp.int32)
        start = (jnp.int32(0), source.init(first_key, explorer), gap)
        _, (found, norms) = jax.lax.scan(measure, start, length=BATCHES)
        return jax.tree.map(lambda leaf: leaf.sum(0), found), norms.max()

    found, norms = jax.lax.map(group, jax.random.split(key, GROUPS))
    return found, norms.max()
