"""rejax's SAC, TD3 and PPO as contestants, scored by their mean action.

As a script, one whole run: python -m benchmarks.with_rejax TASK ALGORITHM ENV_STEPS SEED
"""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import rejax

from benchmarks.tasks import TASKS, gymnax_env, mean_return

TUNED = Path(__file__).with_name("rejax_tuned.json")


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


class Rejax:
    def __init__(self, algorithm, env_name, config, steps=None):
        """`train` takes `steps` env steps; by default 50 of each env, or one PPO iteration."""
        config = dict(config)
        width = config.pop("width", 64)
        if algorithm == "sac":
            config |= {"hidden_layer_sizes": (width,) * 2, "agent_kwargs": {"activation": "swish"}}
        if algorithm == "ppo":
            config |= {"agent_kwargs": {"hidden_layer_sizes": (width,) * 2}}
        steps = steps or config["num_envs"] * config.get("num_steps", 50)
        env, params = gymnax_env(env_name)
        self.name, self.env_name = algorithm, env_name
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
        self.init = jax.jit(self._init)
        self.train = jax.jit(self._train, donate_argnums=0)
        self.score = jax.jit(self._score)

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

        return mean_return(self.env_name, act)

    def _mean_action(self, actor, obs):
        if self.name == "td3":
            return actor(obs)
        mean = actor._action_dist(obs).mean()
        if self.name == "ppo":
            return jnp.clip(mean, *actor.action_range)
        return actor.action_loc + actor.action_scale * jnp.tanh(mean)

    def env_steps(self, state):
        return int(state.global_step)


def tuned(task, algorithm, steps=None):
    return Rejax(algorithm, TASKS[task].env, json.loads(TUNED.read_text())[task][algorithm], steps)


if __name__ == "__main__":
    contestant = tuned(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    trained = jax.jit(lambda key: contestant.algo.train(key)[0])(jax.random.key(int(sys.argv[4])))
    print(float(contestant.score(trained)))
