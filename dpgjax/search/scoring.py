"""A policy, or the user's own controller, on the test episodes of any env."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from dpgjax.core.trees import Tree
from dpgjax.envs.host.env import HostEnv
from dpgjax.envs.host.lanes import HostLanes, Outcome, Played, play
from dpgjax.envs.interface import Env
from dpgjax.envs.rollouts import step_keys
from dpgjax.errors import InputError
from dpgjax.models.policies import Policy
from dpgjax.plugins import blamed_on, resolve
from dpgjax.search.host_engine import first_test_seed
from dpgjax.training.loop import score, test_keys

Controller = Callable[[np.ndarray], np.ndarray]  # from the lanes' flat observations to actions
AT_ONCE, AT_ONCE_ON_HOST = 1024, 16


class _SimulatedLanes:
    """A JAX env's test episodes, stepped from Python with the keys that `score` uses."""

    def __init__(self, env: Env, keys: jax.Array) -> None:
        self._env, self._all = env, keys

    def reset(self, seed: int, count: int) -> np.ndarray:
        self._keys, self._time = self._all[seed : seed + count], 0
        obs, self._state = _reset(self._env, self._keys)
        return np.asarray(obs)

    def step(self, actions: np.ndarray, cuts: np.ndarray | None = None) -> Outcome:
        step = _step(self._env, self._keys, np.uint32(self._time), self._state, actions)
        self._state, self._time = step.state, self._time + 1
        obs, *rest = map(np.asarray, (step.obs, *step[2:]))
        return Outcome(obs, rest[0], rest[1], rest[2], obs)

    def close(self) -> None:
        pass


_reset = jax.jit(lambda env, keys: jax.vmap(env.reset)(keys))
_step = jax.jit(lambda env, keys, time, *rest: jax.vmap(env.step)(step_keys(keys, time), *rest))


def policy_controller(policy: Policy, lanes: int) -> Controller:
    carry = np.tile(policy.initial_carry(), (lanes, 1))

    def act(obs: np.ndarray) -> np.ndarray:
        nonlocal carry
        carry, actions = policy.step_rows(carry, obs.astype(carry.dtype))
        return np.asarray(actions)

    return act


def _one_episodes(baseline: Any) -> Callable[[Tree], Any]:
    """A fresh controller, from any of the forms that docs/controllers.md lists."""
    if hasattr(baseline, "reset") and not isinstance(baseline, type):
        (baseline := copy.deepcopy(baseline)).reset()
    call = baseline if callable(baseline) else baseline.step
    parameters = inspect.signature(call).parameters.values()
    needed = sum(
        one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD for one in parameters
    )
    if needed == 0 and not any(one.kind == one.VAR_POSITIONAL for one in parameters):
        made = call()
        return made if callable(made) else made.step
    if needed < 2:
        return call
    carry = None

    def with_carry(obs: Tree) -> Any:
        nonlocal carry
        carry, action = call(carry, obs)
        return action

    return with_carry


def baseline_controller(baseline: Any, env: Env | HostEnv, lanes: int) -> Controller:
    """Its actions are held within the env's bounds, as a policy's are."""
    baseline, layout = resolve(baseline, "eval.baseline"), env.layout
    if isinstance(baseline, Policy):
        return policy_controller(baseline, lanes)
    bounds = jax.device_get(env.action_bounds())
    with blamed_on("eval.baseline"):
        own = [_one_episodes(baseline) for _ in range(lanes)]

    def act(obs: np.ndarray) -> np.ndarray:
        with blamed_on("eval.baseline"):
            actions = np.array(
                [np.ravel(one(layout.unflatten(x))) for one, x in zip(own, obs, strict=True)],
                bounds.low.dtype,
            )
        if actions.shape[1] != layout.action_size:
            raise InputError(
                f"eval.baseline: it gives {actions.shape[1]} numbers, but actions have shape "
                f"{layout.action}"
            )
        return actions.clip(bounds.low, bounds.high)

    return act


@contextlib.contextmanager
def _test_lanes(env: Env | HostEnv, seed: int, count: int) -> Iterator[tuple[HostLanes, int]]:
    """With the number that starts the first episode."""
    if isinstance(env, HostEnv):
        with blamed_on(f"env.name: {env.name}"), contextlib.closing(env.open()) as lanes:
            yield lanes, first_test_seed(seed)
    else:
        yield _SimulatedLanes(env, test_keys(seed, count)), 0


def _horizon(env: Env | HostEnv) -> int | None:
    return None if env.horizon is None else int(env.horizon)


def controller_episodes(
    env: Env | HostEnv, make: Callable[[int], Controller], seed: int, count: int
) -> Played:
    most, found = AT_ONCE_ON_HOST if isinstance(env, HostEnv) else AT_ONCE, np.zeros((2, 0))
    with _test_lanes(env, seed, count) as (lanes, first):
        while (done := found.shape[1]) < count:
            obs = lanes.reset(first + done, min(count - done, most))
            found = np.hstack([found, play(lanes, obs, make(len(obs)), _horizon(env))])
    return Played(*found[:, :count])


def policy_episodes(env: Env | HostEnv, policy: Policy, seed: int, count: int) -> Played:
    if isinstance(env, HostEnv):
        return controller_episodes(env, lambda lanes: policy_controller(policy, lanes), seed, count)
    keys = test_keys(seed, count)
    rounds = [jax.jit(score)(env, policy, keys[i : i + AT_ONCE]) for i in range(0, count, AT_ONCE)]
    return Played(*np.hstack(rounds).astype(float))


def baseline_episodes(env: Env | HostEnv, baseline: Any, seed: int, count: int) -> Played:
    return controller_episodes(
        env, lambda lanes: baseline_controller(baseline, env, lanes), seed, count
    )


def described(played: Played) -> dict[str, float]:
    returns = played.returns
    return {
        "return": float(returns.mean()),
        "standard_error": float(returns.std() / np.sqrt(max(1, len(returns) - 1))),
        "min": float(returns.min()),
        "max": float(returns.max()),
        "chatter": float(played.chatter.mean()),
        "episodes": len(returns),
    }


class Recording(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray


def record(
    env: Env | HostEnv,
    make: Callable[[int], Controller],
    seed: int,
    longest: int,
    on_step: Callable[[HostLanes], None] | None = None,
) -> Recording:
    """The first test episode, step by step."""
    rows, ended = [], False

    def watch(obs: np.ndarray, actions: np.ndarray, outcome: Outcome) -> None:
        nonlocal ended
        if not ended:
            rows.append((obs[0], actions[0], outcome.reward[0]))
        ended = ended or outcome.terminated[0] or outcome.truncated[0]
        if on_step is not None and not ended:
            on_step(lanes)

    with _test_lanes(env, seed, 1) as (lanes, first):
        obs = lanes.reset(first, 1)
        play(lanes, obs, make(len(obs)), min(_horizon(env) or longest, longest), [watch])
    return Recording(*map(np.array, zip(*rows, strict=True)))
