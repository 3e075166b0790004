"""What finished cohorts leave behind, as rows of summary.json and metrics.csv."""

import csv
import io
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dpgjax.store.folder import Folder, replacing
from dpgjax.theory.diagnostics import VIOLATIONS, violations
from dpgjax.training.trainer import ACTOR_FAULT, CRITIC_FAULT, ENV_FAULT, HEALTHY, Algorithm

_RATES = {"actor.lr": "actor", "critic.lr": "advantage", "critic.baseline_lr": "baseline"}
_KEPT = ("history.", "state.health.", "state.learner.rates.", "best.iteration", "test", "validated")
_CAUSES = {
    CRITIC_FAULT: (
        "the critic's TD error blew up",
        ("critic.lr", "critic.baseline_lr", "actor.lr"),
    ),
    # The actor follows w, so a critic that is blowing up often shows in the policy first.
    ACTOR_FAULT: ("the policy's output blew up", ("actor.lr", "critic.lr")),
    ENV_FAULT: ("the env gave a reward that is not finite", ("actor.lr",)),
}


class Outcome(NamedTuple):
    """The small part of a cohort's snapshot that the results need."""

    runs: list[int]
    arrays: dict[str, np.ndarray]
    algorithm: Algorithm
    iterations: int

    @staticmethod
    def keep(snapshot: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: array for name, array in snapshot.items() if name.startswith(_KEPT)}

    def records(self) -> list[dict[str, Any]]:
        return [self._record(row) for row in range(len(self.runs))]

    def _record(self, row: int) -> dict[str, Any]:
        def read(name: str) -> Any:
            return self.arrays[name][row].tolist()

        (best, last), fault = read("test"), read("state.health.fault")
        if fault == HEALTHY and self.algorithm.env is not None and not math.isfinite(last):
            fault = ENV_FAULT
        reached = min(read("state.health.iterations") + 1, self.iterations)
        rates = {key: _short(read(f"state.learner.rates.{name}")) for key, name in _RATES.items()}
        record = {
            "status": "ok" if fault == HEALTHY else "diverged",
            "return": best,
            "final_return": last if fault == HEALTHY else None,
            "env_steps": self.algorithm.env_steps(reached),
            "best_iteration": read("best.iteration"),
            "rates": rates,
        }
        flags = {
            flag: read(f"history.{flag}")[-1]
            for flag in VIOLATIONS
            if f"history.{flag}" in self.arrays
        }
        if flags:
            record["violated"] = violations(flags)
        if fault != HEALTHY:
            cause, keys = _CAUSES[fault]
            remedy = "lower " + " or ".join(f"{key} (now {rates[key]})" for key in keys)
            if fault == ENV_FAULT:
                remedy = f"check the env in the states that it reaches, or {remedy}"
            record |= {"diverged_at": reached, "cause": cause, "remedy": remedy}
        return record


def _short(value: float) -> float:
    return float(f"{value:.6g}")


def strict(value: Any) -> Any:
    """For JSON, which has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_metrics(folder: Folder, outcomes: list[Outcome]) -> None:
    """Always written whole from the checkpointed histories, so no row is lost or doubled."""
    found = {name for one in outcomes for name in one.arrays if name.startswith("history.")}
    names = sorted(found, key=lambda name: (name != "history.return", name))
    places = sorted(
        (run, i, row) for i, one in enumerate(outcomes) for row, run in enumerate(one.runs)
    )
    with replacing(folder.path / "metrics.csv") as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(
            ["run", "iteration", "env_steps", *(name[len("history.") :] for name in names)]
        )
        for run, index, row in places:
            arrays, algorithm = outcomes[index].arrays, outcomes[index].algorithm
            points = arrays["validated"][
                arrays["validated"] <= arrays["state.health.iterations"][row]
            ]
            columns = [
                [str(x) if np.isfinite(x) else "" for x in arrays[name][row]]
                if name in arrays
                else [""] * len(points)
                for name in names
            ]
            steps = algorithm.env_steps(points.astype(np.int64))
            writer.writerows([run, *cells] for cells in zip(points, steps, *columns, strict=False))
        text.detach()
