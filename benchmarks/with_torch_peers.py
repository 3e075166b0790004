"""sbx's TD3 and MushroomRL's COPDAC-Q. It runs in their own venv, and prints JSON."""

import json
import time

import gymnasium
import jax
import numpy as np
import sbx
from mushroom_rl.algorithms.actor_critic import COPDAC_Q
from mushroom_rl.approximators import Regressor
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core
from mushroom_rl.environments import InvertedPendulum
from mushroom_rl.features import Features
from mushroom_rl.features.tiles import Tiles
from mushroom_rl.policy import GaussianPolicy
from stable_baselines3.common.noise import NormalActionNoise

from benchmarks.race import curve, warm_up
from benchmarks.record import machine
from benchmarks.tasks import SEEDS, TASKS, mean_return


class Sbx:
    """It trains in Gymnasium's Pendulum-v1, as it must, and is scored like the others."""

    def __init__(self):
        self._score = jax.jit(
            lambda actor: mean_return(
                "Pendulum-v1", lambda obs: 2 * actor.apply_fn(actor.params, obs[None])[0]
            )
        )
        self.model = sbx.TD3(
            "MlpPolicy",
            gymnasium.make("Pendulum-v1"),
            learning_rate=3e-3,
            gamma=0.98,
            tau=0.05,
            batch_size=128,
            learning_starts=1000,
            train_freq=8,
            gradient_steps=8,
            action_noise=NormalActionNoise(np.zeros(1), 0.3 * np.ones(1)),
            policy_kwargs={"net_arch": [64, 64]},
        )
        self._first = dict(vars(self.model.policy))

    def init(self, key):
        """Fresh weights in the same model, because a new model would compile again."""
        model, policy = self.model, self.model.policy
        model.set_random_seed(int(jax.random.key_data(key)[1]))
        policy.build(key, model.lr_schedule, model.qf_learning_rate or model.learning_rate)
        for name in ("actor_state", "qf_state"):
            old = self._first[name]
            setattr(policy, name, getattr(policy, name).replace(apply_fn=old.apply_fn, tx=old.tx))
        policy.actor = self._first["actor"]
        model.replay_buffer.reset()
        model.num_timesteps, model._last_obs = 0, None
        return self.train(None, 1200)

    def train(self, state, steps=200):
        return self.model.learn(steps, reset_num_timesteps=False).policy.actor_state

    def score(self, state):
        return self._score(state)

    def env_steps(self, state):
        return self.model.num_timesteps


def copdac_q_rate(steps=10_000):
    """Env steps per second on Degris's pendulum, with 10 tilings of 10 x 10."""
    env = InvertedPendulum()
    box = env.info.observation_space
    features = Features(tilings=Tiles.generate(10, [10, 10], box.low, box.high + 1e-3))
    mu = Regressor(LinearApproximator, input_shape=(features.size,), output_shape=(1,))
    rates = (5e-4, 5e-2, 5e-2)
    agent = COPDAC_Q(env.info, GaussianPolicy(mu, 0.1 * np.eye(1)), mu, *rates, features, features)
    started = time.perf_counter()
    Core(agent, env).learn(n_steps=steps, n_steps_per_fit=1, quiet=True)
    return steps / (time.perf_counter() - started)


if __name__ == "__main__":
    contestant, task = Sbx(), TASKS["pendulum"]
    warm_up(contestant)
    curves = [curve(contestant, seed, task.target, task.limit_s) for seed in SEEDS]
    rate = np.median([copdac_q_rate(3000) for _ in SEEDS])
    print(json.dumps({"sbx": curves, "copdac_q_rate": rate, "versions": machine()["versions"]}))
