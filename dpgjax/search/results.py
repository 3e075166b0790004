"""What finished batches leave behind, as rows of summary.json and metrics.csv."""

import csv
import io
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dpgjax.report.wording import number
from dpgjax.store.folder import Folder, replacing
from dpgjax.store.names import Snapshot
from dpgjax.theory.diagnostics import VIOLATIONS, violations
from dpgjax.training.health import ACTOR_FAULT, CRITIC_FAULT, ENV_FAULT, HEALTHY
from dpgjax.training.loop import Job, final_fault

_KEPT = ("history.", "status.", "rate.", "best.iteration", "test", "untrained", "validated")
_CAUSES = {
    CRITIC_FAULT: (
        "the critic's TD error blew up",
        ("critic.lr", "critic.baseline_lr", "actor.lr"),
    ),
    # The actor follows the critic, so a critic that is blowing up often shows in the policy first.
    ACTOR_FAULT: ("the policy's output blew up", ("actor.lr", "critic.lr")),
    ENV_FAULT: ("the env gave an observation or a reward that is not finite in a live episode", ()),
}
FALL = 0.1  # of all that a run gained
T_95 = 2.13  # Student's, for 16 groups of episodes


def standard_error(groups: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        return groups.std(axis=-1) / math.sqrt(max(1, groups.shape[-1] - 1))


class Outcome(NamedTuple):
    """The small part of a batch's snapshot that the results need."""

    runs: list[int]
    arrays: Snapshot
    jobs: list[Job]  # each run's
    notes: list[str]  # on its data

    @staticmethod
    def keep(snapshot: Mapping[str, np.ndarray]) -> Snapshot:
        return {name: array for name, array in snapshot.items() if name.startswith(_KEPT)}

    def groups(self, row: int) -> np.ndarray:
        """[2, groups]: the means of groups of test episodes, for the best and the last iterate."""
        return self.arrays.get("test_groups", self.arrays["test"][..., None])[row]

    def records(self) -> list[dict[str, Any]]:
        return [self._record(row) for row in range(len(self.runs))]

    def _record(self, row: int) -> dict[str, Any]:
        def read(name: str) -> Any:
            return self.arrays[name][row].tolist() if name in self.arrays else math.nan

        (best, last), job = read("test"), self.jobs[row]
        fault = int(
            final_fault(self.arrays["status.fault"][row], np.float64(last), job.env is not None)
        )
        reached = read("status.iterations") + (read("status.fault") != HEALTHY)
        rates = {
            name[5:]: float(f"{read(name):.6g}")
            for name in sorted(self.arrays)
            if name.startswith("rate.")
        }
        record = {
            "status": "ok" if fault == HEALTHY else "diverged",
            "return": best,
            "final_return": last if fault == HEALTHY else None,
            "untrained_return": float(np.mean(read("untrained"))),
            "standard_error": float(standard_error(self.groups(row)[0])),
            "chatter": read("test_chatter"),
            "env_steps": job.trainer.env_steps(reached),
            "iterations": reached,
            "best_iteration": read("best.iteration"),
            "rates": rates,
        }
        record["warnings"] = [*self._doubts(row, record), *self.notes]
        flags = {
            flag: read(f"history.{flag}")[-1]
            for flag in VIOLATIONS
            if f"history.{flag}" in self.arrays
        }
        if flags:
            record["violated"] = violations(flags)
        if fault != HEALTHY:
            cause, keys = _CAUSES[fault]
            steps = " or ".join(f"{key} (now {rates[key]})" for key in keys if key in rates)
            remedy = (
                f"lower {steps or 'the step sizes'}"
                if keys
                else "fix the env, or have it terminate there"
            )
            record |= {"diverged_at": reached, "cause": cause, "remedy": remedy}
        return record

    def _doubts(self, row: int, record: dict[str, Any]) -> list[str]:
        """A difference counts only if it stands out from the test episodes' noise."""
        (best, last), first = self.groups(row), record["untrained_return"]
        returns, errors = (self.arrays[f"history.{name}"][row] for name in ("return", "td_error"))
        found, gain = [], record["return"] - (first if math.isfinite(first) else returns[0])
        if "untrained" in self.arrays:
            noise = T_95 * standard_error(best - self.arrays["untrained"][row])
            if gain <= noise + 1e-6 * abs(first):
                found.append(
                    f"Nothing was learned: the return, {number(record['return'])}, is not clearly "
                    f"above the untrained policy's, {number(first)}."
                )
        if len(errors) > 1 and not errors[1:].any() and not np.nan_to_num(returns).any():
            found.append(
                "No reward was seen: it was 0 at every step. Raise noise, or shape the reward."
            )
        if record["final_return"] is not None:
            fall = record["return"] - record["final_return"]
            if fall > max(
                FALL * abs(gain) if math.isfinite(gain) else 0, T_95 * standard_error(best - last)
            ):
                found.append(
                    f"It fell back from its best, {number(record['return'])}, to "
                    f"{number(record['final_return'])}. The best is kept; a lower actor.lr "
                    "may hold it."
                )
        return found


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

    def encoded(rows: list[list[object]]) -> bytes:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    with replacing(folder.path / "metrics.csv") as file:
        file.write(
            encoded(
                [["run", "iteration", "env_steps", *(x.removeprefix("history.") for x in names)]]
            )
        )
        for run, index, row in places:
            arrays, trainer = outcomes[index].arrays, outcomes[index].jobs[row].trainer
            points = arrays["validated"][arrays["validated"] <= arrays["status.iterations"][row]]
            columns = [
                [str(x) if np.isfinite(x) else "" for x in arrays[name][row]]
                if name in arrays
                else [""] * len(points)
                for name in names
            ]
            steps = trainer.env_steps(points.astype(np.int64))
            file.write(
                encoded([[run, *cells] for cells in zip(points, steps, *columns, strict=False)])
            )
