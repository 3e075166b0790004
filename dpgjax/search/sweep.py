"""Takes a sweep's cohorts through training, ranking and confirmation. One run is a sweep of one."""

import contextlib
import dataclasses
import functools
import importlib
import json
import threading
from typing import Any

import jax.numpy as jnp

from dpgjax.config.experiment import Config
from dpgjax.config.grid import run_seeds
from dpgjax.config.yaml_text import dump_yaml
from dpgjax.errors import InputError, import_extra
from dpgjax.machine import is_leader, on_leader
from dpgjax.report.terminal import ProgressBar
from dpgjax.search import ranking
from dpgjax.search.cohort import Cohort, Supervisor, is_finished
from dpgjax.search.placement import cohort_size
from dpgjax.search.plan import Group, group_configurations
from dpgjax.search.programs import Programs
from dpgjax.search.results import Outcome, strict, write_metrics
from dpgjax.store import checkpoints
from dpgjax.store.folder import FORMAT, Folder, Manifest, cohort_name
from dpgjax.store.logs import checksum
from dpgjax.store.policies import save_policies

TIMINGS = ("compile_s", "train_s", "eval_s", "checkpoint_s")
NEEDED_LAST = ("orbax.checkpoint", "dpgjax.report.page")


class Sweep:
    def __init__(
        self,
        config: Config,
        points: list[dict[str, Any]],
        configs: list[Config],
        folder: Folder,
        saved: Manifest | None,
    ) -> None:
        self.config, self.configs, self.folder, self.saved = config, configs, folder, saved
        self.supervisor = Supervisor(config.checkpoint.every_s)
        if config.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        with self.supervisor.timing("compile_s"):
            self.groups = group_configurations(configs)
        self.group_of = {index: group for group in self.groups for index in group.jobs}
        precision = jnp.result_type(float).name
        if saved is not None and saved.precision != precision:
            raise InputError(f"--resume: the run is in {saved.precision}. Check JAX_ENABLE_X64")
        logs = [group.first.algorithm.data for group in self.groups]
        checksums = [checksum(data) for data in logs if data is not None]
        if saved is not None and saved.data_checksums != checksums:
            raise InputError("data.path: the data has changed since the run began")
        self.manifest = (saved or self._plan(points, precision, checksums))._replace(
            config=config.as_plain()
        )
        self.outcomes: list[Outcome] = []
        self._compiled: dict[int, Programs] = {}
        self._imports = threading.Thread(target=_import_what_comes_last)

    def _plan(self, points: list[dict[str, Any]], precision: str, checksums: list[int]) -> Manifest:
        count, cohorts, layouts = self.config.seeds, [], []
        for group in self.groups:
            runs = [index * count + offset for index in group.jobs for offset in range(count)]
            parts = _split(runs, cohort_size(len(runs), group.state_bytes))
            cohorts += parts
            layouts += [dataclasses.astuple(group.shapes[0].policy.layout)] * len(parts)
        derive = functools.cache(run_seeds)
        seeds = [seed for config in self.configs for seed in derive(config.seed, count)]
        return Manifest({}, points, seeds, cohorts, layouts, precision, checksums)

    def run(self, progress: bool) -> dict[str, Any]:
        manifest = self.manifest
        work = sum(config.iterations for config in self.configs) * self.config.seeds
        with contextlib.ExitStack() as stack:
            on_leader(lambda: self._claim(stack))
            stack.enter_context(self.supervisor.catching_signals())
            self.bar = stack.enter_context(ProgressBar(work, progress and is_leader()))
            self._imports.start()
            for index, runs in enumerate(manifest.cohorts):
                configurations = [manifest.configuration_of(run) for run in runs]
                seeds = [manifest.seeds[run] for run in runs]
                self.outcomes.append(self._train(cohort_name(index), runs, configurations, seeds))
            summary = self._summarise()
            on_leader(lambda: self._write(summary))
        return summary

    def _claim(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(self.folder.locked())
        if self.saved is None:
            self.folder.check_unused()
        self.folder.write_manifest(self.manifest)

    def _programs(self, group: Group) -> Programs:
        first = min(group.jobs)
        if first not in self._compiled:
            self.bar.show("compiling")
            with self.supervisor.timing("compile_s"):
                self._compiled[first] = Programs(group, self._cohort_size(group))
        return self._compiled[first]

    def _cohort_size(self, group: Group) -> int:
        manifest = self.manifest
        own = (
            runs for runs in manifest.cohorts if manifest.configuration_of(runs[0]) in group.jobs
        )
        return max(map(len, own))

    def _train(
        self, name: str, runs: list[int], configurations: list[int], seeds: list[int]
    ) -> Outcome:
        group = self.group_of[configurations[0]]
        iterations, algorithm = group.config.iterations, group.jobs[configurations[0]].algorithm

        def outcome(snapshot: checkpoints.Snapshot) -> Outcome:
            return Outcome(runs, Outcome.keep(snapshot), algorithm, iterations)

        def update_metrics(snapshot: checkpoints.Snapshot) -> None:
            if len(self.outcomes) < len(self.manifest.cohorts):  # not a confirmation
                write_metrics(self.folder, [*self.outcomes, outcome(snapshot)])

        def show(iteration: int, score: float) -> None:
            self.bar.show("training", iteration * len(runs), score)

        snapshot = None
        if self.saved is not None:
            self._imports.join()
            snapshot = checkpoints.load_newest(self.folder.path / "checkpoints" / name)
        if snapshot is not None and is_finished(snapshot, iterations):
            on_leader(functools.partial(save_policies, self.folder, name, snapshot))
        else:
            programs = self._programs(group)
            self._imports.join()
            inputs = programs.place(configurations, seeds)
            cohort = Cohort(
                name, self.folder, programs, inputs, self.supervisor, show, update_metrics
            )
            snapshot = cohort.train(snapshot)
        self.bar.finish(iterations * len(runs))
        return outcome(snapshot)

    def _summarise(self) -> dict[str, Any]:
        manifest, count = self.manifest, self.config.seeds
        records = {
            run: record
            for outcome in self.outcomes
            for run, record in zip(outcome.runs, outcome.records(), strict=True)
        }
        runs = [
            {
                "id": run,
                "seed": seed,
                "params": manifest.configurations[run // count],
                **records[run],
            }
            for run, seed in enumerate(manifest.seeds)
        ]
        ranked = ranking.rank(runs, count)
        summary = {
            "format": FORMAT,
            "top_run": ranking.top_run(runs, ranked, count),
            "winner": self._winner(ranked, runs),
            "timing": {name: round(self.supervisor.seconds[name], 4) for name in TIMINGS},
            "compilations": len(self._compiled),
            "ranking": ranked,
            "runs": runs,
        }
        return strict(summary)

    def _winner(self, ranked: list[dict[str, Any]], runs: list[dict[str, Any]]) -> Any:
        """The leader's score is biased up by having been picked, so it runs again on new seeds."""
        leader, count = ranked[0], self.config.seeds
        if len(ranked) == 1 or not leader["tied"]:
            return None
        index, wanted = leader["configuration"], self.config.confirm_seeds
        wanted = max(count, ranking.FEWEST_SEEDS) if wanted is None else wanted
        winner = {"configuration": index, "params": leader["params"], "confirmation": None}
        if wanted == 0:
            return winner
        seeds = run_seeds(self.configs[index].seed, count + wanted)[count:]
        self.bar.extend(wanted * self.configs[index].iterations)
        fresh = []
        for number, part in enumerate(_split(seeds, self._cohort_size(self.group_of[index]))):
            name = f"confirm-{index}-{number}"
            records = self._train(name, part, [index] * len(part), part).records()
            fresh += [{"seed": seed, **record} for seed, record in zip(part, records, strict=True)]
        (statistics,) = ranking.statistics(fresh, wanted, ranking.worst_return(runs))
        return winner | {"confirmation": statistics | {"runs": fresh}}

    def _write(self, summary: dict[str, Any]) -> None:
        from dpgjax.report.page import write_report

        write_metrics(self.folder, self.outcomes)
        if summary["winner"] is not None:
            best = self.configs[summary["winner"]["configuration"]].replace({"seeds": 1})
            self.folder.write_text("winner.yaml", dump_yaml(best.as_plain()))
        self.folder.write_text(
            "summary.json", json.dumps(summary, indent=1, allow_nan=False) + "\n"
        )
        write_report(self.folder, self.config.tensorboard)


def _split(items: list[int], size: int) -> list[list[int]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _import_what_comes_last() -> None:
    """Runs while XLA compiles, which leaves the interpreter idle."""
    for module in NEEDED_LAST:
        importlib.import_module(module)
