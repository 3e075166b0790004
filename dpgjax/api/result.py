"""What `fit` returns."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpgjax.api.summary import Summary
from dpgjax.api.trained import Trial
from dpgjax.config.experiment import Config, Overrides, plain
from dpgjax.config.schema import with_key
from dpgjax.config.settings import Settings
from dpgjax.core.trees import Key, pytree, take
from dpgjax.envs.registry import as_config
from dpgjax.errors import InputError
from dpgjax.export.files import export
from dpgjax.models.policies import Policy
from dpgjax.plugins import LIVE
from dpgjax.report.wording import number
from dpgjax.search.plan import Loader
from dpgjax.store.folder import Folder
from dpgjax.store.names import to_snapshot
from dpgjax.training.health import HEALTHY
from dpgjax.training.loop import Job, Run, final_fault
from dpgjax.training.trainer import State


class Origin(NamedTuple):
    """What a result needs in order to be saved or scored again."""

    key: Key
    job: Job
    settings: Settings
    loader: Loader
    run: Run
    tests: dict[str, Array]

    def config(self) -> Config:
        values = self.settings.given() | {"algorithm": self.settings.algorithm}
        values |= {
            "env": as_config(self.job.env),
            "seed": int(jax.random.key_data(self.key)[-1]),
        }
        if self.loader.data(self.settings) is not None and self.settings.data.path is None:
            values = with_key(values, "data.path", f"{LIVE}Transitions")
        return Config.parse(plain(values, keep_objects=True))


@pytree
class Result:
    """Returns are means over test episodes. They are NaN without an env, and carry no gradient."""

    policy: Policy  # the best iterate
    final_policy: Policy
    best_return: Array
    final_return: Array
    best_iteration: Array
    diverged: Array
    metrics: dict[str, Array]  # one entry for each validation
    state: State

    @classmethod
    def of(
        cls, run: Run, metrics: dict[str, Array], returns: Float[Array, "2"], is_scored: bool
    ) -> Self:
        diverged = final_fault(run.state.health.fault, returns[1], is_scored) != HEALTHY
        return cls(
            policy=run.best_policy,
            final_policy=run.state.policy,
            best_return=returns[0],
            final_return=jnp.where(diverged, jnp.nan, returns[1]),
            best_iteration=run.best.iteration,
            diverged=diverged,
            metrics=metrics,
            state=run.state,
        )

    def remembering(self, origin: Origin) -> Self:
        """Outside the fields, so that JAX's transformations neither see nor keep it."""
        vars(self)["_origin"] = origin
        return self

    def _known(self) -> Origin:
        if "_origin" not in vars(self):
            raise InputError(
                "this result came through jit or vmap. For many saved runs, use dpgjax.run"
            )
        return vars(self)["_origin"]

    def __repr__(self) -> str:
        if not isinstance(self.best_return, jax.Array) or isinstance(
            self.best_return, jax.core.Tracer
        ):
            return "Result(traced)"
        best, last = (number(float(np.median(x))) for x in (self.best_return, self.final_return))
        if self.best_return.ndim:
            return (
                f"Result({self.best_return.size} runs, {self.diverged.sum()} diverged: median "
                f"return {best} at best, {last} at last)"
            )
        ending = (
            "it diverged"
            if self.diverged
            else f"{last} at the last, {int(self.state.health.iterations):,}"
        )
        return (
            f"Result(return {best} at iteration {int(self.best_iteration):,}, the best; "
            f"{ending})\n  {self.policy}"
        )

    def table(self) -> Any:
        """A pandas DataFrame, with a row for each run and validation."""
        import pandas as pd

        points = self.metrics["iteration"].shape[-1]
        table = pd.DataFrame({name: np.ravel(values) for name, values in self.metrics.items()})
        table.insert(0, "run", np.arange(len(table)) // points)
        if (origin := vars(self).get("_origin")) is not None:
            table.insert(1, "seed", int(jax.random.key_data(origin.key)[-1]))
            table.insert(
                2, "env_steps", origin.job.trainer.env_steps(table["iteration"].astype(int))
            )
        reached = np.ravel(self.state.health.iterations)[table["run"]]
        return table[table["iteration"] <= reached].reset_index(drop=True)

    def evaluate(self, overrides: Overrides = ()) -> dict[str, Any]:
        """The best iterate's scores, as `python -m dpgjax evaluate` prints them."""
        return Trial(self.policy, self._known().config(), overrides).evaluate()

    def export(self, path: str | os.PathLike[str]) -> None:
        """The best iterate, as a .c, .onnx or .jax file."""
        if self.best_return.ndim:
            raise InputError("this result holds several runs. Take one with jax.tree.map")
        export(self.policy, Path(path).expanduser())

    def save(self, out: str | os.PathLike[str]) -> Summary:
        """Writes a run folder, which every command and `load_policy` can open."""
        from dpgjax.search.sweep import Sweep

        origin, folder = self._known(), Folder(out)
        folder.check_unused()
        config, points = origin.config(), np.asarray(self.metrics["iteration"])
        reached = points <= self.state.health.iterations
        history = {
            f"history.{name}": x[reached] for name, x in self.metrics.items() if name != "iteration"
        }
        arrays = take(jax.device_get(to_snapshot(origin.run) | history | origin.tests), None)
        sweep = Sweep(config, [{}], [config], folder, None, origin.loader)
        sweep.trained = arrays | {"reached": points[reached][-1:], "validated": points[reached]}
        return Summary(sweep.run(progress=False), folder, config)
