"""Gymnasium envs that tests name as hosts:Name."""

import functools
import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Ledge:
    """A plain class. Each step pays 1. Pushing past 0 pays 3 more, and ends the episode.

    The time limit is 2 steps. So a learner that bootstraps across it never pushes, and one that
    treats it as an end, or bootstraps past a terminal state, does.
    """

    action_space = Box(-1, 1, (1,))
    observation_space = Dict({"lane": Box(0, 1, (1,)), "age": Box(0, 9, ())})

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def see(self):
        return {"lane": self.mark, "age": np.float32(0)}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.age, self.mark = 0, self.rng.uniform(size=1).astype(np.float32)
        return self.see(), {}

    def step(self, action):
        self.age, self.steps, pushed = self.age + 1, self.steps + 1, bool(action[0] > 0)
        reward = 1.0 + 3 * pushed
        if self.steps == 100 and self.fault:
            reward = FAULTS[self.fault]()
        return self.see(), reward, pushed, self.age >= 2, {}


FAULTS = {
    "raises": lambda: 1 / 0,
    "hangs": lambda: time.sleep(1000),
    "nan": lambda: np.nan,
    "dies": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


class Counter(Ledge, gymnasium.Env):
    """It shows its age, and its episode's mark."""

    def see(self):
        return {"lane": self.mark, "age": np.float32(self.age)}


def vector(mode, cls=Counter):
    return gymnasium.vector.SyncVectorEnv([cls] * 5, autoreset_mode=mode)


class GymLedge(Ledge, gymnasium.Env):
    pass


next_step, same_step, disabled = (
    functools.partial(vector, mode, GymLedge) for mode in gymnasium.vector.AutoresetMode
)


class OldGym(Ledge):
    def step(self, action):
        return super().step(action)[:4]
