"""A water heater: hold the tank at a set point, in kelvin, without boiling it dry.

python -m dpgjax.train env.name=heater:Heater
"""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State:
    tank: jax.Array
    set_point: jax.Array
    time: int


@struct.dataclass
class Params:
    ambient: float = 290.0
    kelvin_per_kw: float = 0.8
    loss: float = 0.08
    cut_out: float = 322.0
    max_steps_in_episode: int = 100


class Heater(environment.Environment):
    action_names = ("power, kW",)

    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        tank, set_point = 295 + 15 * jax.random.uniform(key, (2,))
        state = State(tank, set_point, time=0)
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        heating = params.kelvin_per_kw * action[0] - params.loss * (state.tank - params.ambient)
        tank = state.tank + heating + 0.1 * jax.random.normal(key)
        state = state.replace(tank=tank, time=state.time + 1)
        reward = 300 - 20 * jnp.abs(tank - state.set_point)
        terminated = tank > params.cut_out  # the time limit is gymnax's to add
        return self.get_obs(state), state, reward, terminated, {}

    def get_obs(self, state, params=None, key=None):
        return {"tank": state.tank, "set_point": state.set_point}

    def action_space(self, params):
        return spaces.Box(0.0, 5.0, (1,))
