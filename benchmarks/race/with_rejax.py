"""rejax's SAC, TD3 and PPO as contestants, scored by their mean action.

As a script, one whole run: python -m benchmarks.race.with_rejax TASK ALGORITHM SETTINGS STEPS SEED
"""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import rejax

from benchmarks.tasks import TASKS, gymnax_env, gymnax_return

_COMMON = {
    "learning_rate": [1e-3, 3e-3, 1e-2],
    "gamma": [0.95, 0.97, 0.99],
    "normalize_rewards": [False, True],
}
_REPLAY = _COMMON | {
    "num_envs": [4, 16, 64],
    "num_epochs": [1, 2, 4],
    "batch_size": [64, 128, 256],
    "polyak": [0.8, 0.9, 0.95, 0.98],
}
SPACES = {
    "sac": _REPLAY | {"width": [32, 64, 128]},
    "td3": _REPLAY | {"exploration_noise": [0.1, 0.3, 0.6, 1.0]},
    "ppo": _COMMON
    | {
        "num_envs": [16, 32, 64, 128],
        "num_steps": [16, 32, 64, 128],
        "num_epochs": [2, 4, 8],
        "num_minibatches": [2, 4, 8, 16],
        "gae_lambda": [0.8, 0.9, 0.95],
        "ent_coef": [0.0, 0.01],
    },
}
_OURS = {
    "num_envs": 16, "num_epochs": 2, "batch_size": 128, "learning_rate": 2e-3, "polyak": 0.95,
    "buffer_size": 250_000, "fill_buffer": 2000, "normalize_rewards": True,
}  # fmt: skip
_PPO = {"num_steps": 32, "num_epochs": 4, "num_minibatches": 8, "learning_rate": 3e-3}


def known(name):
    """By algorithm, the winners of ten trials for the least time to a gymnax task's target."""
    path = Path(__file__).parents[1] / "starts" / "rejax.json"
    return json.loads(path.read_text()).get(name, {})


def starts(name):
    """Those known to be fast, our own sizes and rates, and its makers' defaults."""
    ours = {"sac": _OURS, "td3": _OURS, "ppo": _PPO | {"normalize_rewards": True, "ent_coef": 0.0}}
    return [*known(name).items(), *ours.items(), *((algorithm, {}) for algorithm in SPACES)]


class FiveValueStep:
    """rejax 0.1.3 expects the `step` of gymnax before 1.0."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def __deepcopy__(self, memo):
        return self

    def step(self, key, state, action, params):
        obs, state, reward, terminated, truncated, info = self.env.step(key, state, action, params)
        return obs, state, reward, terminated | truncated, info


class Peer:
    is_hosted = False

    def __init__(self, task, algorithm, config, steps=None):
        """`train` takes `steps` env steps; by default 20 of each env, or one PPO iteration."""
        config = dict(config)
        width = config.pop("width", 64)
        if algorithm == "sac":
            config |= {"hidden_layer_sizes": (width,) * 2, "agent_kwargs": {"activation": "swish"}}
        if algorithm == "ppo":
            config |= {"agent_kwargs": {"hidden_layer_sizes": (width,) * 2}}
        sizes = {"num_envs": 64, "num_steps": 64} if algorithm == "ppo" else {"num_steps": 20}
        steps = steps or (sizes | config).get("num_envs", 1) * (sizes | config)["num_steps"]
        env, params = gymnax_env(task.env)
        self.name, self.task, self.policy_class = algorithm, task, f"MLP {[width] * 2}"
        self.algo = (
            rejax.get_algo(algorithm)
            .create(
                env=FiveValueStep(env),
                env_params=params,
                total_timesteps=steps,
                eval_freq=steps,
                skip_initial_evaluation=True,
                normalize_observations=True,
                **config,
            )
            .replace(eval_callback=lambda *_: None)
        )
        self.init, self.scored = jax.jit(self._init), jax.jit(self._score)
        self.advance = jax.jit(self._train, donate_argnums=0)

    def start(self, seed):
        self._state = jax.block_until_ready(self.init(jax.random.key(seed)))

    def train(self):
        self._state = self.advance(self._state)
        return int(self._state.global_step)

    def score(self):
        return self.scored(self._state)

    def _init(self, key):
        """Typed as after training: weak types would make a later call compile again."""
        state = self.algo.init_state(key)
        trained = jax.eval_shape(self._train, state)
        return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), state, trained)

    def _train(self, state):
        return self.algo.train(train_state=state)[0]

    def _score(self, state):
        def act(obs):
            obs = self.algo.normalize_obs(state.obs_rms_state, obs)[None]
            return self.algo.actor.apply(state.actor_ts.params, obs, method=self._mean_action)[0]

        return gymnax_return(self.task, act)

    def _mean_action(self, actor, obs):
        if self.name == "td3":
            return actor(obs)
        mean = actor._action_dist(obs).mean()
        if self.name == "ppo":
            return jnp.clip(mean, *actor.action_range)
        return actor.action_loc + actor.action_scale * jnp.tanh(mean)


if __name__ == "__main__":
    name, algorithm, settings, steps, seed = sys.argv[1:]
    peer = Peer(TASKS[name], algorithm, json.loads(settings), int(steps))
    trained = jax.jit(lambda key: peer.algo.train(key)[0])(jax.random.key(int(seed)))
    print(float(peer.scored(trained)))
