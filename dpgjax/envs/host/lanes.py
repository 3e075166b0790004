"""Several envs behind one interface, whichever way they reset. All in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dpgjax.core.spaces import Layout
from dpgjax.errors import EnvError

LONGEST_UNLIMITED = 200_000


class Outcome(NamedTuple):
    """One step of each lane."""

    next_obs: np.ndarray  # the true successor
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    obs: np.ndarray  # to act on next: a new episode's start, if one has begun
    skipped: np.ndarray | None = None  # where the step only reset the env


class HostLanes(Protocol):
    def reset(self, seed: int, count: int) -> np.ndarray:
        """Starts lane i with `seed` + i. An env with a fixed number of lanes starts them all."""

    def step(self, actions: np.ndarray, cuts: np.ndarray | None = None) -> Outcome:
        """`cuts` marks episodes to truncate after this step. A vector env may pass them over."""

    def close(self) -> None: ...


def flatten(layout: Layout, obs: Any, count: int) -> np.ndarray:
    """`count` raw observations, stacked within each entry, as [count, obs_size]."""

    def entry(node: Any, name: str) -> Any:
        if not name or (isinstance(node, Mapping) and name in node):
            return node[name] if name else node
        head, _, rest = name.partition(".")
        return entry(node[head if isinstance(node, Mapping) else int(head)], rest)

    parts = [np.asarray(entry(obs, name), float).reshape(count, -1) for name, _ in layout.obs]
    flat = parts[0].copy() if len(parts) == 1 else np.hstack(parts)  # an env may reuse its array
    if flat.shape[1] != layout.obs_size:
        raise EnvError(f"its observation has {flat.shape[1]} numbers, not {layout.obs_size}")
    return flat


class Singles:
    """Plain envs, stepped in turn."""

    def __init__(self, make: Callable[[], Any], layout: Layout) -> None:
        self._make, self._layout = make, layout
        self.envs: list[Any] = []

    def _start(self, env: Any, seed: int | None = None) -> np.ndarray:
        return flatten(self._layout, env.reset(seed=seed)[0], 1)[0]

    def reset(self, seed: int, count: int) -> np.ndarray:
        self.envs += [self._make() for _ in range(count - len(self.envs))]
        return np.array([self._start(env, seed + i) for i, env in enumerate(self.envs[:count])])

    def step(self, actions: np.ndarray, cuts: np.ndarray | None = None) -> Outcome:
        count, layout = len(actions), self._layout
        shaped = actions.reshape(count, *layout.action).astype(self.envs[0].action_space.dtype)
        next_obs, scalars, starts = np.empty((count, layout.obs_size)), [], {}
        is_plain = layout.obs == (("", (layout.obs_size,)),)
        for lane, env in enumerate(self.envs[:count]):
            seen, reward, terminated, truncated, _ = env.step(shaped[lane])
            truncated = truncated or (cuts is not None and cuts[lane])
            next_obs[lane] = seen if is_plain else flatten(layout, seen, 1)
            scalars.append(
                (
                    reward if isinstance(reward, float) else np.asarray(reward).item(),
                    bool(terminated),
                    bool(truncated),
                )
            )
            if terminated or truncated:
                starts[lane] = self._start(env)
        obs, (rewards, *flags) = next_obs.copy(), np.array(scalars, float).T
        for lane, start in starts.items():
            obs[lane] = start
        return Outcome(next_obs, rewards, flags[0] > 0, flags[1] > 0, obs)

    def close(self) -> None:
        for env in self.envs:
            getattr(env, "close", int)()


class _Batched:
    """Envs that step all their lanes in one call. Subclasses say how episodes restart."""

    resets_at_will = False

    def __init__(self, make: Callable[..., Any], layout: Layout) -> None:
        self._make, self._layout = make, layout
        self._env: Any = None

    def reset(self, seed: int, count: int) -> np.ndarray:
        self._env = self._env or self._make()
        self._ended = np.zeros(self._env.num_envs, bool)
        return flatten(self._layout, self._env.reset(seed=seed)[0], self._env.num_envs)

    def step(self, actions: np.ndarray, cuts: np.ndarray | None = None) -> Outcome:
        space = getattr(self._env, "single_action_space", self._env.action_space)
        shaped = actions.reshape(len(actions), *self._layout.action).astype(space.dtype)
        seen, reward, *flags, info = self._env.step(shaped)
        obs, (terminated, truncated) = (
            flatten(self._layout, seen, len(actions)),
            np.array(flags, bool),
        )
        if cuts is not None and self.resets_at_will:
            truncated |= cuts
        outcome = Outcome(obs, np.array(reward, float), terminated, truncated, obs.copy())
        return self._restarted(outcome, terminated | truncated, info)

    def _restarted(self, outcome: Outcome, ended: np.ndarray, info: Mapping[str, Any]) -> Outcome:
        raise NotImplementedError

    def close(self) -> None:
        if self._env is not None:
            self._env.close()


class NextStep(_Batched):
    """The step after an end drops its action, and only resets."""

    def _restarted(self, outcome: Outcome, ended: np.ndarray, info: Mapping[str, Any]) -> Outcome:
        skipped, self._ended = self._ended, ended
        return outcome._replace(skipped=skipped)


class SameStep(_Batched):
    def _restarted(self, outcome: Outcome, ended: np.ndarray, info: Mapping[str, Any]) -> Outcome:
        for lane in np.flatnonzero(ended):
            outcome.next_obs[lane] = flatten(self._layout, info["final_obs"][lane], 1)
        return outcome


class NoAutoreset(_Batched):
    resets_at_will = True

    def _restarted(self, outcome: Outcome, ended: np.ndarray, info: Mapping[str, Any]) -> Outcome:
        if ended.any():
            seen, _ = self._env.reset(options={"reset_mask": ended})
            outcome.obs[ended] = flatten(self._layout, seen, len(ended))[ended]
        return outcome


class Pool(_Batched):
    """EnvPool, which takes its seed when it is made. Ended lanes are reset at once."""

    resets_at_will = True

    def reset(self, seed: int, count: int) -> np.ndarray:
        self.close()
        self._env = self._make(num_envs=count, seed=seed)
        return flatten(self._layout, self._env.reset()[0], count)

    def _restarted(self, outcome: Outcome, ended: np.ndarray, info: Mapping[str, Any]) -> Outcome:
        if ended.any():
            seen, _ = self._env.reset(np.flatnonzero(ended).astype(np.int32))
            outcome.obs[ended] = flatten(self._layout, seen, ended.sum())
        return outcome


def checked(outcome: Outcome) -> Outcome:
    """Nothing follows a terminal observation, so it may be anything. No other may."""
    if np.isfinite(outcome.next_obs.sum() + outcome.reward.sum() + outcome.obs.sum()):
        return outcome
    unread = outcome.terminated[:, None]
    after, obs = (np.where(unread & ~np.isfinite(x), 0, x) for x in (outcome.next_obs, outcome.obs))
    for what, values in (("observation", np.stack((after, obs))), ("reward", outcome.reward)):
        if not np.isfinite(values).all():
            raise EnvError(f"it gave a non-finite {what} (NaN or infinity) in a live episode")
    return outcome._replace(next_obs=after, obs=obs)


class Played(NamedTuple):
    returns: np.ndarray
    chatter: np.ndarray


def play(
    lanes: HostLanes,
    obs: np.ndarray,
    act: Callable[[np.ndarray], np.ndarray],
    horizon: int | None,
    watchers: Sequence[Callable[[np.ndarray, np.ndarray, Outcome], None]] = (),
) -> Played:
    """The first episode of each lane, from `obs`. Watchers are shown each step."""
    (total, moved, steps), alive, previous = np.zeros((3, len(obs))), np.ones(len(obs), bool), None
    for _ in range(horizon or LONGEST_UNLIMITED):
        actions = act(obs)
        outcome = lanes.step(actions)
        for watch in watchers:
            watch(obs, actions, outcome)
        total += np.where(alive, outcome.reward, 0)
        if previous is not None:
            moved += np.where(alive, np.abs(actions - previous).mean(axis=1), 0)
            steps += alive
        obs, previous, alive = (
            outcome.obs,
            actions,
            alive & ~(outcome.terminated | outcome.truncated),
        )
        if not alive.any():
            break
    if alive.any() and horizon is None:
        raise EnvError(
            f"an episode has not ended in {LONGEST_UNLIMITED:,} steps. "
            "Set env.params.max_steps_in_episode"
        )
    return Played(total, moved / np.maximum(steps, 1))
