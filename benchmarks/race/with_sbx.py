"""sbx's SAC, TD3, CrossQ and PPO as contestants, on EnvPool."""

import gymnasium
import numpy as np
import sbx
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.tasks import flat, pool, pool_return

_OURS = {
    "envs": 32, "gradient_steps": 4, "width": 128, "batch_size": 128, "learning_rate": 1e-3,
    "learning_starts": 5000, "normalize": True, "n_steps": 1, "policy_delay": 2,
}  # fmt: skip
_PPO = {"envs": 32, "n_steps": 64, "batch_size": 256, "learning_rate": 1e-3, "normalize": True}
_REPLAY = {
    "gradient_steps": [2, 4, 8, 16],
    "width": [64, 128, 256],
    "learning_rate": [5e-4, 1e-3, 3e-3],
    "gamma": [0.98, 0.99],
    "n_steps": [1, 3],
    "normalize": [False, True],
}
SPACES = {
    "SAC": _REPLAY | {"tau": [0.01, 0.02, 0.05], "ent_coef": ["auto", "auto_0.01"]},
    "TD3": _REPLAY | {"tau": [0.01, 0.02, 0.05], "noise": [0.1, 0.2, 0.4]},
    "CrossQ": _REPLAY,
    "PPO": {
        "n_steps": [32, 64, 128],
        "n_epochs": [4, 10],
        "batch_size": [128, 256, 512],
        "learning_rate": [3e-4, 1e-3, 2e-3],
        "gamma": [0.98, 0.99],
    },
}


def starts(name):
    """Our own sizes and rates, and then its makers' defaults."""
    return [
        ("SAC", _OURS | {"tau": 0.02, "ent_coef": "auto_0.1"}),
        ("TD3", _OURS | {"tau": 0.02, "noise": 0.2, "n_steps": 3}),
        ("CrossQ", _OURS | {"ent_coef": "auto_0.1"}),
        ("PPO", _PPO),
        *((algorithm, {}) for algorithm in SPACES),
    ]


class Pooled(VecEnv):
    def __init__(self, task, count, seed):
        self._pool = envs = pool(task, count, seed)
        seen = gymnasium.spaces.Box(-np.inf, np.inf, self.reset().shape[1:])
        super().__init__(count, seen, gymnasium.spaces.Box(-1, 1, envs.action_space.shape))

    def reset(self):
        return flat(self._pool.reset()[0])

    def step_async(self, actions):
        self._actions = actions.astype(float)

    def step_wait(self):
        obs, reward, terminated, truncated, _ = self._pool.step(self._actions)
        obs, ended, infos = flat(obs), terminated | truncated, [{} for _ in reward]
        if len(lanes := np.flatnonzero(ended).astype(np.int32)):
            for lane in lanes:
                infos[lane]["terminal_observation"] = obs[lane].copy()
                infos[lane]["TimeLimit.truncated"] = not terminated[lane]
            obs[lanes] = flat(self._pool.reset(lanes)[0])
        return obs, reward, ended, infos

    def get_attr(self, *_):
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


class Peer:
    is_hosted = True

    def __init__(self, task, algorithm, settings):
        self._task, self._algorithm, self._settings = task, algorithm, settings

    def start(self, seed):
        settings = dict(self._settings)
        envs = Pooled(self._task, settings.pop("envs", 1), seed)
        self._scaled = np.asarray
        if settings.pop("normalize", False):
            envs = VecNormalize(envs, norm_reward=self._algorithm == "PPO")
            self._scaled = envs.normalize_obs
        if width := settings.pop("width", None):
            settings["policy_kwargs"] = {"net_arch": {"pi": [width // 2] * 2, "qf": [width] * 2}}
        if self._algorithm == "TD3":
            sizes = np.full(envs.action_space.shape, settings.pop("noise", 0.1))
            settings["action_noise"] = NormalActionNoise(0 * sizes, sizes)
        self._model = getattr(sbx, self._algorithm)("MlpPolicy", envs, seed=seed, **settings)
        self.policy_class = f"MLP {self._model.policy.net_arch_pi}"

    def train(self):
        model = self._model
        return model.learn(16 * model.n_envs, reset_num_timesteps=False).num_timesteps

    def score(self):
        predict = self._model.predict
        return pool_return(self._task, lambda x: predict(self._scaled(x), deterministic=True)[0])
