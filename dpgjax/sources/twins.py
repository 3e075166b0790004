"""Mirrored probes that last for several steps, so that a slow plant has time to answer them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from dpgjax.core.transitions import Probes
from dpgjax.core.trees import Key, Number, Tree, merge_axes, pytree, static, take
from dpgjax.envs.rollouts import correlated
from dpgjax.models.policies import Explorer
from dpgjax.sources.chains import Chains, ChainsState, Draws
from dpgjax.sources.starts import Lanes


@pytree
class Twins(Chains):
    """Each chain splits in two. One twin follows μ + ε and the other μ - ε, with the same keys.

    After `steps` steps the chain goes on from the first twin.
    """

    noise_ratio: Number  # the chains' noise runs from σ down to σ over this
    calms_after: Number  # and shrinks as the root of 1 + t over this
    steps: int = static()

    def env_steps(self, iterations: Tree) -> Tree:
        return super().env_steps(iterations * self.steps)

    def draw(self, key: Key) -> Draws:
        keys, rows = jax.random.split(key, 3), (self.steps, self.size)
        return Draws(
            jax.random.normal(keys[0], (*rows, self.env.layout.action_size)),
            jax.random.uniform(keys[1], rows),
            jax.random.split(keys[2], rows),
        )

    def sample(
        self, draws: Draws, state: ChainsState, explorer: Explorer, iteration: Int[Array, ""]
    ) -> tuple[ChainsState, Probes]:
        policy, noise = explorer.policy, explorer.noise
        noise = noise * jax.lax.rsqrt(1 + iteration / self.calms_after)
        sizes = noise * self.noise_ratio ** -jnp.linspace(0, 1, self.size)[:, None]

        def advance(state: ChainsState, drawn: tuple[Draws, Array]) -> tuple[ChainsState, Tree]:
            (normal, uniform, keys), time = drawn
            if state.noise is not None and self.correlation is not None:
                normal = correlated(state.noise, normal, self.correlation)
                state = state._replace(noise=normal)
            twins, offset = state.critic, sizes * normal
            actions = jax.vmap(policy.means)(twins.seen.features) + jnp.stack([offset, -offset])
            step = jax.vmap(self._step, (None, 0, None, 0))(policy, twins, keys, actions)
            reached = explorer.encode(step.obs)
            # They end together, and so stay twins.
            ended = (step.terminated | step.truncated).any(axis=0)
            ended |= self._is_cut(time, uniform, iteration)
            starts, moved = jax.vmap(state.starts.restart, (0, None, None), (None, 0))(
                Lanes(reached, step.state), ended, time
            )
            row = twins.seen, actions, step.reward, step.terminated, reached, ended
            return state._replace(critic=moved, starts=starts), row

        split = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), state.critic)
        times = iteration * self.steps + jnp.arange(self.steps, dtype=iteration.dtype)
        state, (*rows, ended) = jax.lax.scan(advance, state._replace(critic=split), (draws, times))
        seen, action, reward, terminated, reached = jax.tree.map(
            lambda leaf: leaf.reshape(1, -1, *leaf.shape[3:]), rows
        )
        return state._replace(critic=take(state.critic, 0)), Probes(
            states=take(seen, 0),
            action=action,
            reward=reward,
            discount=jnp.where(terminated, 0.0, self.discount(iteration)),
            next_states=reached,
            next_action=None,
            actor_states=merge_axes(take(rows[0], (slice(None), 0))),
            spread=jnp.sqrt(jnp.mean(sizes**2, axis=0)),
            goes_on=jnp.tile(~ended, 2),
        )
