"""Envs that tests name as custom_envs:Name. Most of them have one fault."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State:
    x: jax.Array
    time: int


@struct.dataclass
class Params:
    ends_at: int = 1000
    bonus: float = 0.0
    max_steps_in_episode: int = 5


class Clock(environment.Environment):
    """It shows its age and the last action. Actions are in [0, 5] and [-30, -10]."""

    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        return self.observe(jnp.zeros(3)), State(jnp.zeros(3), 0)

    def step_env(self, key, state, action, params):
        state = State(jnp.append(state.x[0] + 1, action), state.time + 1)
        reward = self.reward(params.bonus - (action[0] - 4) ** 2)
        return self.observe(state.x), state, reward, state.time >= params.ends_at, {}

    def observe(self, x):
        return x

    def reward(self, value):
        return value

    def action_space(self, params):
        return spaces.Box(jnp.array([0.0, -30.0]), jnp.array([5.0, -10.0]), (2,))


class ColumnReward(Clock):
    def reward(self, value):
        return value[None]


class NestedObservation(Clock):
    def observe(self, x):
        return {"image": jnp.outer(x, x[:2]), "inner": {"age": x[0]}}


class VectorReward(Clock):
    def reward(self, value):
        return jnp.stack([value, value])


class NanReward(Clock):
    def reward(self, value):
        return jnp.log(value - 1)


class OldStep(Clock):
    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)


class ChangingDtype(Clock):
    def reset_env(self, key, params):
        return jnp.zeros(3), State(jnp.zeros(3, jnp.int32), 0)


def constant_behavior(key, obs):
    return jnp.array([1.0, -12.0])


def cubics(obs):
    return jnp.concatenate([jnp.ones(1), obs, jnp.outer(obs, obs).ravel(), jnp.tanh(obs) ** 3])
