"""Small plants and wrappers, each with one habit of envs in the wild."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper


@struct.dataclass
class State:
    position: jax.Array
    target: jax.Array
    time: int


@struct.dataclass
class Params:
    limit: float = 1.0
    bonus: float = 0.0
    unit: float = 1.0  # of the last sensor
    gain: float = 0.2
    moves_at: int = 0  # the step from which the target is not zero
    max_steps_in_episode: int = 50


class Cart(environment.Environment):
    """It is pushed toward a target, and pays the squared distance."""

    @property
    def default_params(self):
        return Params()

    def target(self, state, params):
        return jnp.where(state.time >= params.moves_at, state.target, 0.0)

    def sense(self, key, state, params):
        target = self.target(state, params) + 1e-3 * jax.random.normal(key)
        return jnp.stack([state.position, params.unit * target])

    def outcome(self, key, obs, state, reward, params):
        return obs, state, reward, False, {}

    def reset_env(self, key, params):
        state = State(*jax.random.uniform(key, (2,), minval=-1, maxval=1), 0)
        return self.sense(key, state, params), state

    def step_env(self, key, state, action, params):
        moved = State(state.position + params.gain * action[0], state.target, state.time + 1)
        reward = params.bonus - (moved.position - self.target(state, params)) ** 2
        return self.outcome(key, self.sense(key, moved, params), moved, reward, params)

    def action_space(self, params):
        return spaces.Box(-params.limit, params.limit, (1,))


class Named(Cart):
    def sense(self, key, state, params):
        return {"position": state.position, "goal": state.target}


class Brittle(Cart):
    """Now and then its sensors fail, which ends the episode."""

    ends = True

    def outcome(self, key, obs, state, reward, params):
        broke = (jax.random.uniform(key) < 1e-3) & (state.time > 10)
        return jnp.where(broke, jnp.nan, obs), state, reward, broke & self.ends, {}


class Faulty(Brittle):
    ends = False


class FoldsTheLimit(Cart):
    def outcome(self, key, obs, state, reward, params):
        return obs, state, reward, state.time >= params.max_steps_in_episode, {}


class Unrewarding(Cart):
    def outcome(self, key, obs, state, reward, params):
        return obs, state, params.bonus, False, {}


class ForOldGymnax(Cart):
    def is_terminal(self, state, params):
        return state.time >= params.max_steps_in_episode

    def outcome(self, key, obs, state, reward, params):
        return obs, state, reward, False, {"discount": self.discount(state, params)}


class Rescaled(GymnaxWrapper):
    """`final` says what becomes of info["final_observation"]."""

    def __init__(self, env, final="stale"):
        super().__init__(env)
        self.final = final

    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return 3 + 2 * obs, state

    def step(self, key, state, action, params=None):
        obs, *rest, info = self._env.step(key, state, action, params)
        inner = info.get("final_observation", obs)
        final = {"stale": inner, "converted": 3 + 2 * inner, "reset": 3 + 2 * obs}.get(self.final)
        return 3 + 2 * obs, *rest, {} if final is None else {"final_observation": final}


class Reversed(GymnaxWrapper):
    def step(self, key, state, action, params=None):
        obs, state, reward, *rest = self._env.step(key, state, -action, params)
        return obs, state, 2 * reward, *rest


class OwnLimit(Rescaled):
    def step(self, key, state, action, params=None):
        return super().step(key, state, action, params.replace(max_steps_in_episode=4))


class Bypassed(GymnaxWrapper):
    def step_env(self, key, state, action, params):
        return self._env.step_env(key, state, -action, params)


class Loaded(Cart):
    """It should stay at 0 under a constant load that no sensor shows."""

    @property
    def default_params(self):
        return Params(max_steps_in_episode=100)

    def sense(self, key, state, params):
        return state.position[None]

    def step_env(self, key, state, action, params):
        push = params.gain * (action[0] + 0.5 * state.target)
        moved = State(0.95 * state.position + push, state.target, state.time + 1)
        return self.sense(key, moved, params), moved, -jnp.abs(moved.position), False, {}
