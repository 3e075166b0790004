"""What can be done with a trained policy: score it, map it over params, draw it and film it."""

import contextlib
import functools
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dpgjax.config.build import episode_counts
from dpgjax.config.experiment import Config, Overrides, flatten_each, parse_overrides
from dpgjax.config.grid import MAX_CONFIGURATIONS, check_axis
from dpgjax.core.trees import Tree, replace
from dpgjax.envs.host.lanes import Singles
from dpgjax.errors import InputError, import_extra
from dpgjax.models.policies import Policy
from dpgjax.search import scoring
from dpgjax.search.plan import Loader
from dpgjax.search.results import strict
from dpgjax.store.folder import Folder
from dpgjax.store.policies import load_policy

APPLICABLE = ("env.", "sweep.env.params.", "eval.test_episodes", "eval.seed", "eval.baseline")
MAP_POINTS = 9
LONGEST_ROLLOUT = 20_000


class Trial:
    """A policy, and the env and episodes to try it on: the run's own, with the overrides."""

    def __init__(self, policy: Policy, config: Config, overrides: Overrides = ()) -> None:
        changes = flatten_each(parse_overrides(overrides))
        for key in changes:
            if not key.startswith(APPLICABLE):
                raise InputError(
                    f"{key}: only env.*, sweep.env.params.* and "
                    f"{', '.join(APPLICABLE[2:])} apply here"
                )
        if changes.get("env.name", config.env.name) != config.env.name:
            config = config.replace({"env.params": {}, "eval.baseline": None})
        self.config, self._policy, self._loader = config.replace(changes), policy, Loader()
        self._is_altered = any(key.removeprefix("sweep.").startswith("env.") for key in changes)

    @classmethod
    def of_folder(
        cls,
        folder: str | os.PathLike[str],
        overrides: Overrides = (),
        run: int | None = None,
        which: Any = "best",
    ) -> "Trial":
        return cls(load_policy(folder, run, which), Folder(folder).run_config(run), overrides)

    def _policy_and_env(self, config: Config) -> tuple[Policy, Tree]:
        env, policy = self._loader.env(config), self._policy
        if env is None:
            raise InputError("env.name: this run has no env. Add env.name=...")
        if not env.layout.fits(policy.layout):
            raise InputError(f"env.name: the env has {env.layout}, and the policy {policy.layout}")
        return replace(policy, limits=env.action_bounds()) if self._is_altered else policy, env

    def _scores(self, config: Config) -> dict[str, Any]:
        policy, env = self._policy_and_env(config)
        episodes = config.eval.seed, episode_counts(config, env)[1]
        found: dict[str, Any] = scoring.described(scoring.policy_episodes(env, policy, *episodes))
        if config.eval.baseline is not None:
            found["baseline"] = scoring.described(
                scoring.baseline_episodes(env, config.eval.baseline, *episodes)
            )
            found["baseline_return"] = found["baseline"]["return"]
        return found

    def evaluate(self) -> dict[str, Any]:
        """The scores or, with a sweep, those at each of its points under "map"."""
        if not self.config.sweep:
            return strict(self._scores(self.config))
        axes = {key: _evenly(key, axis) for key, axis in self.config.sweep.items()}
        if np.prod([len(axis) for axis in axes.values()], dtype=float) > MAX_CONFIGURATIONS:
            raise InputError(f"sweep: the limit is {MAX_CONFIGURATIONS:,} points")
        points = [
            dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
        ]
        return strict(
            {"map": [{"params": x, **self._scores(self.config.single(x))} for x in points]}
        )

    def draw(self, path: Path, value: Any = None) -> None:
        from dpgjax.report.plots import save
        from dpgjax.report.rollout_plot import draw_rollout

        policy, env = self._policy_and_env(self.config)
        makers = {"policy": functools.partial(scoring.policy_controller, policy)}
        if self.config.eval.baseline is not None:
            makers["baseline"] = functools.partial(
                scoring.baseline_controller, self.config.eval.baseline, env
            )
        episodes = {
            name: scoring.record(env, make, self.config.eval.seed, LONGEST_ROLLOUT)
            for name, make in makers.items()
        }
        save(
            draw_rollout(env, policy, value, episodes, self.config.as_plain()["env"]["name"]), path
        )

    def film(self, path: Path) -> None:
        policy, env = self._policy_and_env(self.config)
        if getattr(env, "make_rendered", None) is None:
            raise InputError(
                "--out: a video needs a single Gymnasium env, which can render. Try a .png"
            )
        env = replace(env, open=functools.partial(Singles, env.make_rendered, env.layout))
        ffmpeg, partial = (
            import_extra("imageio_ffmpeg", "video"),
            path.with_name(f".partial{path.name}"),
        )
        with contextlib.ExitStack() as stack:
            stack.callback(partial.unlink, missing_ok=True)
            writers: list[Any] = []

            def shoot(lanes: Any) -> None:
                frame = lanes.envs[0].render()
                if np.ndim(frame) != 3:
                    raise InputError(
                        '--out: the env renders no frames. Make it with render_mode="rgb_array"'
                    )
                if not writers:
                    rate = getattr(lanes.envs[0], "metadata", {}).get("render_fps", 30)
                    writers.append(
                        ffmpeg.write_frames(
                            str(partial.absolute()),
                            frame.shape[1::-1],
                            fps=rate,
                            macro_block_size=2,
                        )
                    )
                    stack.callback(writers[0].close)
                    next(writers[0])
                writers[0].send(np.ascontiguousarray(frame))

            path.parent.mkdir(parents=True, exist_ok=True)
            scoring.record(
                env,
                functools.partial(scoring.policy_controller, policy),
                self.config.eval.seed,
                LONGEST_ROLLOUT,
                shoot,
            )
            if not writers:
                raise InputError(
                    "--out: the episode ended at its first step, so there is nothing to film"
                )
            writers[0].close()
            partial.replace(path)


def _evenly(key: str, axis: Any) -> list[Any]:
    check_axis(key, axis, MAP_POINTS)
    if not isinstance(axis, Mapping):
        return axis
    spaced: Any = np.linspace if "uniform" in axis else np.geomspace
    count = min(int(axis.get("count", MAP_POINTS)), MAX_CONFIGURATIONS + 1)
    return [float(f"{x:.6g}") for x in spaced(*axis.get("uniform", axis.get("log_uniform")), count)]
