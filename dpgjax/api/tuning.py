"""`tune`: search for settings, then train the winner into a run folder."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

from dpgjax.api.runner import changes_of, new_name, started
from dpgjax.api.summary import Summary
from dpgjax.config.experiment import (
    Config,
    ConfigSource,
    Overrides,
    flatten,
    load_config,
    plain,
)
from dpgjax.config.grid import run_seeds
from dpgjax.config.yaml_text import dump_yaml
from dpgjax.errors import InputError
from dpgjax.store.folder import TUNING, Folder

DEFAULT_SECONDS = 300
CLOSING_SHARE = 0.08  # of the budget, for the winner's test, its checkpoint and its report
LONGEST = 4  # the winner may train this many times as long as a trial, if there is time


def tune(
    config: ConfigSource = None,
    overrides: Overrides = (),
    *,
    env: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> Summary:
    """Find settings within `stop.seconds`, and confirm them on fresh seeds and episodes.

    The arguments are `run`'s. A key that the overrides set is left alone; one that the config sets
    is where the search starts. The folder holds the winner's runs, and winner.yaml its settings.
    """
    clock = time.monotonic()
    changes = changes_of(overrides, env)
    if resume and out is None:
        raise InputError("--resume: name the run folder with --out")
    record = (
        Folder(out).read_json(TUNING)
        if out and resume and (Folder(out).path / TUNING).exists()
        else {}
    )
    resolved = load_config(record.get("config") if config is None else config, changes)
    if resolved.lookup("stop.seconds") is None:
        resolved = resolved.replace({"stop.seconds": DEFAULT_SECONDS})
    if resolved.tune.goal == "time" and resolved.lookup("stop.return") is None:
        raise InputError("tune.goal: the least time to what? Set stop.return")
    if resolved.distributed != type(resolved.distributed)():
        raise InputError("distributed: tune runs on one machine")
    folder, given = Folder(out or new_name(resolved)), plain(resolved.given())
    if record:
        _check_same(flatten(record["config"]), flatten(given))
    else:
        folder.check_unused()
    fixed = record.get("fixed", list(changes))

    with started(resolved):
        import optuna

        from dpgjax.report.terminal import ProgressBar
        from dpgjax.search.tuner import Tuner

        if "found" not in record:
            with ProgressBar(1, progress) as bar, _quiet(optuna):
                tuner = Tuner(resolved, fixed, folder, bar, clock)
                with folder.locked():
                    tuner.save(config=given, fixed=fixed)
                    found = tuner.search()
                    left = (
                        (1 - CLOSING_SHARE) * tuner.budget
                        - tuner.spent
                        - tuner.runner.compile_seconds
                    )
                    tuner.save(found=found | _final_length(found, left, tuner.is_hosted))
        return _confirm(resolved, folder, progress)


@contextlib.contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _check_same(before: dict[str, Any], after: dict[str, Any]) -> None:
    changed = [
        key for key in sorted(before.keys() | after.keys()) if before.get(key) != after.get(key)
    ]
    if changed := [
        key
        for key in changed
        if key != "stop.seconds" and {} not in (before.get(key), after.get(key))
    ]:
        raise InputError(f"--resume: the config differs from the search's in {', '.join(changed)}")


def _final_length(found: dict[str, Any], seconds: float, is_hosted: bool) -> dict[str, int]:
    """As many seeds as fit in the time that is left, from 2 to 4, and then more iterations."""
    import jax

    at_once, pace = 1 if is_hosted else jax.device_count(), found["seconds_per_iteration"]
    fits = at_once * max(seconds, 0) / pace / found["iterations"]
    seeds = 4 if fits >= 4 * LONGEST or at_once >= 4 else 2
    factor = 1 if found["goal"] == "time" else min(LONGEST, max(1, fits / max(seeds, at_once)))
    return {"seeds": seeds, "iterations": int(factor * found["iterations"]) // 25 * 25}


def _confirm(config: Config, folder: Folder, progress: bool | None) -> Summary:
    from dpgjax.search.sweep import FRESH_EPISODES, Sweep

    found = folder.read_json(TUNING)["found"]
    given = config.given()  # a length or a number of seeds that the user set is kept to
    is_free = "iterations" not in given or found["goal"] == "time"
    iterations = found["iterations"] if is_free else min(found["iterations"], config.iterations)
    changes = found["params"] | {"stop.seconds": None, "tune": {}}
    changes |= {"stop.return": None} if found["goal"] == "time" else {}
    winner, uncut = config.single(changes | {"iterations": iterations}), config.single(changes)
    # On a costly env the budget leaves a short run, which would lose to the untuned defaults.
    saved = uncut if found["goal"] == "return" and uncut.iterations > iterations else winner
    fresh = {"seed": run_seeds(config.seed, 2)[1], "eval.seed": config.eval.seed ^ FRESH_EPISODES}
    final = winner.replace(
        fresh | {"seeds": config.confirm_seeds or given.get("seeds", found["seeds"])}
    )

    def amend(summary: dict[str, Any]) -> dict[str, Any]:
        folder.write_text("winner.yaml", dump_yaml(saved.replace({"seeds": 1}).as_plain()))
        row = {key: summary["ranking"][0][key] for key in ("iqm", "low", "high", "divergence_rate")}
        confirmation = row | {"runs": summary["runs"]}
        return summary | {
            "tuning": found,
            "winner": {"configuration": 0, "params": found["params"], "confirmation": confirmation},
        }

    sweep = Sweep(
        final, [{}], [final], folder, folder.read_manifest() if folder.holds_a_run else None
    )
    sweep.amend, sweep.is_tuned = amend, True
    return Summary(sweep.run(progress), folder, final)
