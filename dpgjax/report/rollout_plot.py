"""One episode over time and, for two-dimensional observations, the policy and value maps."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from dpgjax.models.policies import Policy
from dpgjax.report.plots import literal, tidy

MAP_SIDE = 96
MOST_OBSERVATIONS, MOST_ACTIONS = 30, 17
ROWS = 8


def _names(env: Any, attributes: tuple[str, ...], plain: list[str]) -> list[str]:
    """The env's own names, where it lists one for each number."""
    owner = getattr(env, "simulator", None)
    lists = [
        getattr(owner, name, None) or getattr(env, "names", {}).get(name) for name in attributes
    ]
    return next(
        (list(map(str, x)) for x in lists if isinstance(x, list | tuple) and len(x) == len(plain)),
        plain,
    )


def signal_names(env: Any) -> tuple[list[str], list[str]]:
    """Of the observations, and of the actions."""

    def numbered(name: str, size: int) -> list[str]:
        return [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]

    obs = [x for name, shape in env.layout.obs for x in numbered(name or "obs", math.prod(shape))]
    actions = numbered("action", env.layout.action_size)
    return _names(env, ("observation_names", "obs_names"), obs), _names(
        env, ("action_names",), actions
    )


def draw_rollout(
    env: Any, policy: Policy, value: Any, episodes: Mapping[str, Any], title: str
) -> Figure:
    """`episodes` holds a recording for each controller. `value` is the critic's V, or None."""
    obs_names, action_names = signal_names(env)
    signals = [
        *(("obs", index, name) for index, name in enumerate(obs_names[:MOST_OBSERVATIONS])),
        *(("action", index, name) for index, name in enumerate(action_names[:MOST_ACTIONS])),
        ("reward", None, "reward"),
    ]
    columns = math.ceil(len(signals) / ROWS)
    rows, has_maps = (
        math.ceil(len(signals) / columns),
        len(obs_names) == 2 and policy.memory is None,
    )
    width = max(7, 3.6 * columns)
    figure: Any = Figure(
        (width + 4.5 * has_maps, max(4.5, 1.25 * rows + 1.2)), layout="constrained"
    )
    over_time, *beside = (
        figure.subfigures(1, 2, width_ratios=[width, 4.5]) if has_maps else [figure]
    )
    left_out = len(obs_names) + len(action_names) + 1 - len(signals)
    figure.suptitle(literal(title + f" ({left_out} more signals are not shown)" * bool(left_out)))
    grid = over_time.subplots(rows, columns, sharex=True, squeeze=False).T.ravel()
    for place, (axes, (kind, index, name)) in enumerate(zip(grid, signals, strict=False)):
        for order, (label, episode) in enumerate(episodes.items()):
            values = episode.reward if index is None else getattr(episode, kind)[:, index]
            label = f"{label}: return {episode.reward.sum():.5g} in {len(values)} steps"
            style = {
                "drawstyle": "steps-post" if kind == "action" else "default",
                "zorder": 3 - order,
            }
            axes.plot(
                values, label=label, linewidth=1.2, marker="." if len(values) < 30 else "", **style
            )
        axes.set_title(literal(name), loc="left", fontsize="medium", pad=2)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
        axes.locator_params(axis="y", nbins=3)
        tidy(axes)
        if place % rows == rows - 1 or place == len(signals) - 1:
            axes.set_xlabel("step")
            axes.tick_params(labelbottom=True)
    for axes in grid[len(signals) :]:
        axes.remove()
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    if has_maps:
        _draw_maps(beside[0], env, policy, value, episodes["policy"].obs, obs_names)
    return figure


def _draw_maps(
    figure: Any, env: Any, policy: Policy, value: Any, visited: np.ndarray, names: list[str]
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
