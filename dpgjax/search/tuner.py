"""A search for settings within a time budget: Optuna proposes them, a round at a time."""

import dataclasses
import json
import math
import time
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np
import optuna

from dpgjax.config.build import Schedule, suited
from dpgjax.config.defaults import REPLAY_ONLY, WIDE, sets_any
from dpgjax.config.experiment import Config
from dpgjax.config.grid import run_seeds
from dpgjax.config.search_space import search_space
from dpgjax.core.transitions import BLOCK
from dpgjax.envs.host.env import HostEnv
from dpgjax.errors import InputError, Interrupted, RunError
from dpgjax.report.terminal import ProgressBar
from dpgjax.search.arms import Arm
from dpgjax.search.plan import as_array, init_job, seed_keys
from dpgjax.search.results import strict
from dpgjax.search.supervisor import Supervisor
from dpgjax.search.trials import HOLD, Runner, Trial, held_from
from dpgjax.store.folder import TUNING, Folder

# Shares of the budget: for the first settings, which fix a trial's length, and for the search.
FIRST_SHARE, SEARCH_SHARE = 0.04, 0.72
ROUND_SHARE = 0.03  # cheap trials fill a round of about this length
RUNS_PER_DEVICE = 8
FINALISTS, PLAY_OFF_FROM = 4, 24


class Tuner:
    def __init__(
        self,
        config: Config,
        fixed: Collection[str],
        folder: Folder,
        bar: ProgressBar,
        started: float,
    ) -> None:
        self.config, self.folder, self.bar, self._leading = config, folder, bar, math.nan
        self.budget, self.supervisor = config.lookup("stop.seconds"), Supervisor(math.inf)
        self.target: Any = config.lookup("stop.return") if config.tune.goal == "time" else None
        self.runner = Runner(self.supervisor, self.target, self._show)
        record = folder.read_json(TUNING) if (folder.path / TUNING).exists() else {}
        self._started, self._draws = started - record.get("seconds", 0), record.get("draws", 0)
        base = config.single(
            {"stop.seconds": None, "seeds": 1}
            | ({} if self.target is None else {"stop.return": None})
        )
        env = self.runner.loader.env(base)
        if env is None:
            raise InputError("env.name: tune needs an env in which to score its trials")
        self.is_hosted = isinstance(env, HostEnv)
        self.config = config.for_a_host_env() if self.is_hosted else config
        self.seeds = (
            config.seeds
            if "seeds" in config.given()
            else 1
            if self.target is None or self.is_hosted
            else 3
        )
        self.size = 1 if self.is_hosted else RUNS_PER_DEVICE * jax.device_count() * self.seeds
        self.arms = {
            name: self._arm(suited(base.replace({"algorithm": name}), env), fixed)
            for name in self._algorithms()
        }
        for name, saved in record.get("arms", {}).items():
            self.arms[name].iterations, self.arms[name].seconds = (
                saved["iterations"],
                saved["seconds"],
            )
            for fields in saved["trials"]:
                self._tell(
                    self.arms[name],
                    Trial(**fields | {"test_return": np.float64(fields["test_return"])}),
                )

    def _algorithms(self) -> Sequence[str]:
        config = self.config
        given = config.given()
        is_open = "algorithm" not in given and config.algorithm == "replay-dpg"
        is_open &= not (self.is_hosted or config.data.path or sets_any(given, REPLAY_ONLY))
        both = ("replay-dpg", "noidpg-td")
        return config.tune.algorithms or (both if is_open else (config.algorithm,))

    def _arm(self, config: Config, fixed: Collection[str]) -> Arm:
        rates = {
            key: config.lookup(key)
            for key in ("actor.lr", "critic.lr", "critic.baseline_lr")[: 3 - config.replays]
        }
        if not config.is_built_in:
            rates = {}
        elif None in rates.values():
            found = init_job(
                jax.tree.map(as_array, self.runner.job(config)), seed_keys([0])[0]
            ).state.agent.rates
            rates = {key: float(f"{rate:.4g}") for key, rate in zip(rates, found, strict=False)}
        space = search_space(config, rates, config.tune.space | self.config.sweep, fixed)
        if not space:
            raise InputError("tune.space: there is nothing left to search")
        known = rates | ({} if config.replays else {"sampling.correlation": config.correlation})
        first = {
            key: value for key in space if (value := known.get(key, config.lookup(key))) is not None
        }
        samplers, seed = optuna.samplers, (config.seed + self._draws) % 2**32
        sampler = (
            samplers.RandomSampler(seed)
            if config.tune.method == "random"
            else samplers.TPESampler(seed=seed, n_startup_trials=6, multivariate=True)
        )
        arm = Arm(config, space, first, optuna.create_study(direction="maximize", sampler=sampler))
        for params in arm.ends():  # so that a bad key or range is refused before any training
            config.replace(params)
        return arm

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def _show(self) -> None:
        self.bar.show("tuning", min(self.spent / self.budget, 1), self._leading)

    def seconds_to_target(self, arm: Arm, trial: Trial) -> float:
        """The seeds' mean, at the pace measured over all the trials of its structure."""
        iterations = np.mean(
            [
                max(held_from(trial.points, np.array(x, float).tolist(), self.target), 1)
                for x in trial.curves
            ]
        )
        return float(iterations * self._pace(arm, trial))

    def _pace(self, arm: Arm, trial: Trial) -> float:
        sizes = list(filter(arm.is_structural, arm.space))
        alike = [
            x
            for x in arm.trials
            if all(x.params.get(key) == trial.params.get(key) for key in sizes)
        ]
        return float(np.median([x.seconds_per_iteration for x in alike or [trial]]))

    def value(self, arm: Arm, trial: Trial) -> float:
        """Higher is better. For a time, one that missed the target is below all that held it."""
        if self.target is None:
            return trial.test_return if math.isfinite(trial.test_return) else -1e30
        if (seconds := self.seconds_to_target(arm, trial)) < math.inf:
            return -math.log(seconds)
        # By where the seeds ended: many trials touch the target and then fall away.
        gaps = [
            self.target - np.nan_to_num(x[-1], nan=-1e30)
            for x in np.array(trial.curves, float)
            if held_from(trial.points, x, self.target) == math.inf
        ]
        return -100 - sum(1 + math.asinh(max(gap, 0)) for gap in gaps) / len(trial.curves)

    def _best(self, arm: Arm) -> float:
        return max((self.value(arm, trial) for trial in arm.trials), default=-math.inf)

    def _tell(self, arm: Arm, trial: Trial) -> None:
        arm.trials.append(trial)
        self._leading = np.fmax(self._leading, trial.test_return)
        arm.tell(trial, self.value(arm, trial))

    def _train(
        self, arm: Arm, params: list[dict[str, Any]], seconds: float, seeds: int, prunes: bool
    ) -> list[Trial]:
        """As one batch, if the params share a structure."""
        configs = [arm.config.replace(one) for one in params]
        numbers = [{k: x for k, x in end.items() if not arm.is_structural(k)} for end in arm.ends()]
        self.runner.prepare([configs[0], *(configs[0].replace(end) for end in numbers)], self.size)
        schedule = Schedule.of(configs[0], self.runner.job(configs[0]).trainer)
        gap = schedule.gap if self.target is None or configs[0].eval.every else BLOCK
        schedule = Schedule(
            -(-(arm.iterations or schedule.iterations) // BLOCK) * BLOCK,
            gap,
            schedule.widens,
            max(seconds, 1e-3),
        )
        self._draws += len(params) * seeds
        drawn = run_seeds(self.config.seed + 2**32 + self._draws, 1 + len(params) * seeds)[1:]
        best = max(map(self._best, self.arms.values()))
        limit = (
            3 * math.exp(-best) / self._pace(arm, arm.trials[0])
            if prunes and self.target is not None and best > -100
            else math.inf
        )
        if not self.is_hosted:
            return self.runner.train(
                configs, params, drawn, schedule, arm.trials if prunes else (), limit
            )
        runs = [
            self.runner.train(
                configs, params, [seed], schedule, arm.trials if prunes else (), limit
            )[0]
            for seed in drawn
        ]
        shortest = min(runs, key=lambda run: len(run.points))
        curves = [run.curves[0][: len(shortest.points)] for run in runs]
        return [
            dataclasses.replace(
                shortest,
                curves=curves,
                test_return=float(np.mean([run.test_return for run in runs])),
            )
        ]

    def _round(self, arm: Arm) -> None:
        started, left = self.spent, SEARCH_SHARE * self.budget - self.spent
        compiling = self.supervisor.seconds["compile_s"]
        if not arm.trials:
            share = FIRST_SHARE * self.budget * (1 if self.target is None else 3)
            trials = self._train(arm, [arm.first], share, self.seeds, prunes=False)
            room = 1 if self.target is None else 2 * HOLD
            arm.iterations = max(trials[0].points[-1], BLOCK) * room
        else:
            each = arm.seconds / len(arm.trials)
            count = max(
                jax.device_count() // self.seeds, round(ROUND_SHARE * self.budget / each), 1
            )
            count = max(1, min(count + count % 2, self.size // self.seeds, 2 + len(arm.trials)))
            trials = self._train(
                arm, arm.propose(count), left, self.seeds, self.config.tune.method == "tpe"
            )
        arm.seconds += self.spent - started - (self.supervisor.seconds["compile_s"] - compiling)
        for trial in trials:
            self._tell(arm, trial)
        self.save()

    def _next_arm(self) -> Arm:
        """Each starts with its first settings. Then the leader gets thrice the others' time."""
        arms = list(self.arms.values())
        leader = max(arms, key=self._best) if self.config.tune.method == "tpe" else None
        return min(
            arms, key=lambda arm: (bool(arm.trials), arm.seconds / (3 if arm is leader else 1))
        )

    def search(self) -> dict[str, Any]:
        """What was found: the winner's params, the length of a trial, and a report."""
        try:
            with self.supervisor.catching_signals():
                while (
                    not any(arm.trials for arm in self.arms.values())
                    or self.spent < (SEARCH_SHARE - 0.06) * self.budget
                ):
                    self._round(self._next_arm())
                arm, trial = self._play_off()
        except Interrupted:
            raise RunError(
                "interrupted. The finished trials are saved. To go on: python -m dpgjax tune "
                f"--resume --out {self.folder.quoted}"
            ) from None
        return self._found(arm, trial)

    def _play_off(self) -> tuple[Arm, Trial]:
        """Among many trials the top one is partly luck, so the first few run on more seeds."""
        entries = sorted(
            ((arm, trial) for arm in self.arms.values() for trial in arm.trials),
            key=lambda x: -self.value(*x),
        )
        if len(entries) < PLAY_OFF_FROM or self.is_hosted:
            return entries[0]
        arm, seeds = entries[0][0], self.size // FINALISTS
        finalists = [
            *[trial for other, trial in entries if other is arm][: FINALISTS - 1],
            arm.trials[0],
        ]
        shape = self.runner.structure(arm.config.replace(finalists[0].params))
        finalists = [
            x for x in finalists if self.runner.structure(arm.config.replace(x.params)) == shape
        ]
        seconds = (SEARCH_SHARE + 0.06) * self.budget - self.spent
        cost = arm.iterations * self._pace(arm, finalists[0]) * len(finalists) / jax.device_count()
        seeds = seeds if self.target is not None else min(seeds, int(seconds / cost))
        if seeds < 1 or seconds <= 0:
            return entries[0]
        again = self._train(arm, [x.params for x in finalists], seconds, seeds, prunes=False)
        weight = seeds / (seeds + self.seeds)
        scores = [
            weight * self.value(arm, new) + (1 - weight) * self.value(arm, old)
            for new, old in zip(again, finalists, strict=True)
        ]
        return arm, finalists[int(np.argmax(scores))]

    def _found(self, arm: Arm, trial: Trial) -> dict[str, Any]:
        def score(arm: Arm, trial: Trial) -> float:
            return trial.test_return if self.target is None else self.seconds_to_target(arm, trial)

        everyone, opening = (
            [x for one in self.arms.values() for x in one.trials],
            next(iter(self.arms.values())),
        )
        importance = {}
        if len(arm.trials) >= 10:
            with warnings.catch_warnings(action="ignore"):  # it is marked as experimental
                evaluator = optuna.importance.PedAnovaImportanceEvaluator()
                importance = optuna.importance.get_param_importances(arm.study, evaluator=evaluator)
        iterations = arm.iterations
        if self.target is not None and score(arm, trial) < math.inf:
            iterations = BLOCK * math.ceil(
                HOLD * score(arm, trial) / self._pace(arm, trial) / BLOCK
            )
        form: dict[str, object] = {"probes": "twins"} if arm.config.probes == "twins" else {}
        if all(arm.config.lookup(key) == size for key, size in WIDE.items()):
            form |= WIDE
        return strict({
            "goal": self.config.tune.goal,
            "params": {"algorithm": arm.config.as_plain()["algorithm"], **form, **trial.params},
            "iterations": iterations,
            "seconds_per_iteration": self._pace(arm, trial),
            "best": score(arm, trial),
            "first": score(opening, opening.trials[0]),
            "trials": len(everyone),
            "stopped_early": sum(x.stopped_early for x in everyone),
            "by_algorithm": {str(k): len(x.trials) for k, x in self.arms.items()},
            "importance": {key: float(share) for key, share in importance.items()},
        })  # fmt: skip

    def save(self, **more: Any) -> None:
        arms = {
            str(name): {
                "iterations": x.iterations,
                "seconds": x.seconds,
                "trials": list(map(dataclasses.asdict, x.trials)),
            }
            for name, x in self.arms.items()
        }
        old = self.folder.read_json(TUNING) if (self.folder.path / TUNING).exists() else {}
        record = old | {"seconds": self.spent, "draws": self._draws, "arms": arms, **more}
        self.folder.write_text(TUNING, json.dumps(strict(record)) + "\n")
