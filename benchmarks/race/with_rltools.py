"""RLtools' SAC as a contestant, on EnvPool. It compiles C++ for each choice of settings."""

import itertools
import json
import types
import zlib

import gymnasium
import numpy as np
import rltools

from benchmarks.tasks import flat, pool, pool_return

SPACES = {
    "SAC": {
        "N_ENVIRONMENTS": [2, 4, 8, 16],
        "CRITIC_HIDDEN_DIM": [64, 128],
        "OPTIMIZER_ALPHA": [5e-4, 1e-3, 3e-3],
        "CRITIC_POLYAK": [0.95, 0.98, 0.99],
        "GAMMA": [0.98, 0.99],
    }
}
_OURS = {
    "N_ENVIRONMENTS": 8, "CRITIC_HIDDEN_DIM": 128, "ACTOR_BATCH_SIZE": 128, "ALPHA": 0.1,
    "CRITIC_BATCH_SIZE": 128, "ACTOR_TRAINING_INTERVAL": 2, "CRITIC_POLYAK": 0.98,
    "N_WARMUP_STEPS": 600,
}  # fmt: skip


def starts(name):
    """Our own sizes and rates, and then its makers' defaults."""
    return [("SAC", _OURS), ("SAC", {})]


class Single:
    spec = types.SimpleNamespace(max_episode_steps=1000)

    def __init__(self, task, seed):
        self._pool = envs = pool(task, 1, seed)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, envs.action_space.shape)
        self._read = flat if isinstance(envs.reset()[0], dict) else np.asarray

    def reset(self):
        return flat(self._pool.reset()[0])[0], {}

    def step(self, action):
        obs, reward, terminated, truncated, _ = self._pool.step(action[None].astype(float))
        return self._read(obs)[0], reward.item(), terminated.item(), truncated.item(), {}


class Peer:
    is_hosted, policy_class = True, "MLP [64, 64]"

    def __init__(self, task, algorithm, settings):
        self._task, self._envs = task, settings.get("N_ENVIRONMENTS", 1)
        self._seeds = itertools.count()
        self._module = rltools.SAC(
            lambda: Single(task, next(self._seeds)),
            enable_evaluation=False,
            interface_name=f"race{zlib.crc32(json.dumps([task.env, settings]).encode())}",
            STEP_LIMIT=10**7,
            REPLAY_BUFFER_CAP=10**6 // self._envs,
            **settings,
        )

    def start(self, seed):
        self._seeds = itertools.count(100 * seed)
        self._state, self._steps = self._module.State(seed), 0

    def train(self):
        for _ in range(50):
            self._state.step()
        self._steps += 50 * self._envs
        return self._steps

    def score(self):
        return pool_return(self._task, lambda obs: list(map(self._state.action, obs)))
