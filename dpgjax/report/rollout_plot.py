"""One episode over time and, for two-dimensional observations, the policy and value maps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from dpgjax.core.trees import take
from dpgjax.envs.interface import Env
from dpgjax.envs.rollouts import rollout
from dpgjax.models.policies import Policy
from dpgjax.report.plots import literal, png, tidy

LONGEST = 20_000
MAP_SIDE = 96
MOST_LABELS = 10


def draw_rollout(env: Env, policy: Policy, value: Any, seed: int, title: str) -> bytes:
    """`value` maps a batch of flat observations to the critic's V, or is None."""

    @jax.jit
    def episode(key: jax.Array) -> Any:
        keys = jax.random.split(key, 1 + min(int(env.horizon), LONGEST))
        return rollout(env, lambda obs, _: policy.act(obs), env.reset(keys[0]), keys[1:])

    path = jax.device_get(episode(jax.random.key(seed))._replace(state=None))
    path = take(path, path.alive)
    has_maps = policy.layout.obs_size == 2
    figure: Any = Figure((12 if has_maps else 8, 7), layout="constrained")
    over_time, *beside = figure.subfigures(1, 2, width_ratios=[3, 2]) if has_maps else [figure]
    figure.suptitle(literal(f"{title}: return {path.reward.sum():.5g} in {len(path.reward)} steps"))
    names = [
        f"{name or 'obs'}[{i}]"
        for name, shape in policy.layout.obs
        for i in range(int(np.prod(shape)))
    ]
    rows = over_time.subplots(3, sharex=True)
    lines = {
        "observation": (path.obs, names),
        "action": (path.action, [f"action[{i}]" for i in range(path.action.shape[1])]),
        "reward": (path.reward[:, None], ["reward"]),
    }
    for axes, (name, (values, labels)) in zip(rows, lines.items(), strict=True):
        for column, label in zip(values.T, labels, strict=True):
            axes.plot(column, label=literal(label), marker="." if len(column) < 30 else "")
        axes.set_ylabel(name)
        tidy(axes)
        if 1 < len(labels) <= MOST_LABELS:
            axes.legend(ncols=5, fontsize="small")
    rows[-1].set_xlabel("step")
    if has_maps:
        _draw_maps(beside[0], env, policy, value, path.obs, names)
    return png(figure)


def _draw_maps(
    figure: Any, env: Env, policy: Policy, value: Any, visited: np.ndarray, names: list[str]
) -> None:
    declared, scaler = env.obs_bounds(), policy.scaler
    finite = visited[np.isfinite(visited).all(axis=1)]
    low = np.where(
        declared.bounded, declared.low, np.minimum(finite.min(0), scaler.shift - 2 * scaler.scale)
    )
    high = np.where(
        declared.bounded, declared.high, np.maximum(finite.max(0), scaler.shift + 2 * scaler.scale)
    )
    x, y = np.meshgrid(*np.linspace(low, high, MAP_SIDE).T)
    grid = jnp.column_stack([x.ravel(), y.ravel()])
    maps = {f"policy: action[{i}]": z for i, z in enumerate(jax.vmap(policy.act)(grid).T[:2])}
    if value is not None:
        maps["the last critic's value"] = value(grid)
    for axes, (name, z) in zip(
        figure.subplots(len(maps), squeeze=False)[:, 0], maps.items(), strict=True
    ):
        colors = "coolwarm" if name.startswith("policy") else "viridis"
        figure.colorbar(axes.pcolormesh(x, y, np.reshape(z, x.shape), cmap=colors), ax=axes)
        axes.plot(*finite.T, ".", color="black", markersize=2)
        axes.set(title=name, xlabel=literal(names[0]), ylabel=literal(names[1]))
