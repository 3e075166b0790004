"""Takes a sweep's batches through training, ranking and confirmation. One run is a sweep of one."""

import contextlib
import dataclasses
import functools
import importlib
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dpgjax.config.experiment import Config
from dpgjax.config.grid import run_seeds
from dpgjax.config.yaml_text import dump_yaml
from dpgjax.core.transitions import BLOCK
from dpgjax.errors import EnvError, InputError, Interrupted, import_extra
from dpgjax.report.terminal import ProgressBar
from dpgjax.search import continuity, ranking
from dpgjax.search.batch import Batch, Callback, Watcher, is_finished, notify, was_left_behind
from dpgjax.search.host_engine import HostPrograms
from dpgjax.search.hosts import is_leader, on_leader
from dpgjax.search.placement import batch_size
from dpgjax.search.plan import Group, Loader, group_configurations, seed_keys
from dpgjax.search.programs import Programs, compile_group
from dpgjax.search.ranking import Row
from dpgjax.search.results import Outcome, strict, write_metrics
from dpgjax.search.scoring import baseline_episodes
from dpgjax.search.supervisor import Supervisor
from dpgjax.store import checkpoints
from dpgjax.store.folder import FORMAT, Folder, Manifest, batch_name
from dpgjax.store.names import Snapshot
from dpgjax.store.policies import policy_arrays, save_policies

TIMINGS = ("compile_s", "train_s", "eval_s", "checkpoint_s")
NEEDED_LAST = ("orbax.checkpoint", "dpgjax.report.page")
FRESH_EPISODES = 0x5EED  # changes the seed of the test episodes


class Sweep:
    def __init__(
        self,
        config: Config,
        points: list[Row],
        configs: list[Config],
        folder: Folder,
        saved: Manifest | None,
        loader: Loader | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.callbacks = callbacks
        self.trained: Snapshot | None = (
            None  # a run that `fit` has finished, and that only needs saving
        )
        self.is_tuned = False  # if so, the folder is the search's own
        self.amend: Callable[[Row], Row] = lambda summary: summary
        self.config, self.configs, self.folder, self.saved = config, configs, folder, saved
        self.supervisor = Supervisor(config.checkpoint.every_s)
        if config.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        with self.supervisor.timing("compile_s"):
            self.groups = group_configurations(configs, loader or Loader())
            facts = continuity.facts(self.groups, configs, folder)
        if jax.process_count() > 1 and any(group.is_hosted for group in self.groups):
            raise InputError("distributed: host envs train on one machine. Give each its own sweep")
        self.group_of = {index: group for group in self.groups for index in group.jobs}
        if saved is not None:
            continuity.check_facts(saved, facts)
        with self.supervisor.timing("eval_s"):
            self._baselines = self._score_baselines()
        self.manifest = (saved or self._plan(points, facts))._replace(
            config=config.as_plain(), **facts
        )
        self.goal = continuity.goal(config)
        self.outcomes: list[Outcome] = []
        # A finished sweep's files describe one another, so they are replaced only all together.
        self._held: dict[str, Snapshot] | None = (
            {} if (folder.path / "summary.json").exists() else None
        )
        self._compiled: dict[tuple[int, bool], Programs | HostPrograms] = {}
        self._imports = threading.Thread(target=_import_what_comes_last)

    def _score_baselines(self) -> dict[int, Row]:
        """By configuration. It comes first, so that a faulty controller costs no training."""
        found: dict[object, Row] = {}
        baselines = {}
        for index, config in enumerate(self.configs):
            job, baseline = self.group_of[index].jobs[index], config.eval.baseline
            if baseline is not None and job.env is None:
                raise InputError("eval.baseline: there is no env.name to score it in")
            key = id(job.env), repr(baseline), config.eval.seed, job.test_episodes
            if baseline is not None and key not in found:
                played = baseline_episodes(job.env, baseline, *key[2:])
                found[key] = {
                    "baseline_return": float(played.returns.mean()),
                    "baseline_chatter": float(played.chatter.mean()),
                }
            baselines[index] = found.get(key, {})
        return baselines

    def _plan(self, points: list[Row], facts: dict[str, Any]) -> Manifest:
        count, batches, layouts = self.config.seeds, [], []
        for group in self.groups:
            runs = [index * count + offset for index in group.jobs for offset in range(count)]
            parts = _split(runs, 1 if group.is_hosted else batch_size(len(runs), group.state_bytes))
            batches += parts
            layouts += [dataclasses.astuple(group.shapes.state.policy.layout)] * len(parts)
        derive = functools.cache(run_seeds)
        seeds = [seed for config in self.configs for seed in derive(config.seed, count)]
        return Manifest({}, points, seeds, batches, layouts, **facts)

    def run(self, progress: bool | None) -> Row:
        manifest = self.manifest
        with contextlib.ExitStack() as stack:
            on_leader(lambda: self._claim(stack))
            stack.enter_context(self.supervisor.catching_signals())
            self.bar = stack.enter_context(
                ProgressBar(len(manifest.seeds), progress if is_leader() else False)
            )
            if "algorithm" not in self.config.given() and "algorithm" not in self.config.sweep:
                self.bar.say(
                    f"Training with {self.config.algorithm}, the default for this env and config."
                )
            self._imports.start()
            try:
                for index, runs in enumerate(manifest.batches):
                    configurations = [manifest.configuration_of(run) for run in runs]
                    seeds = [manifest.seeds[run] for run in runs]
                    self.outcomes.append(
                        self._train(batch_name(index), runs, configurations, seeds)
                    )
                summary = self.amend(self._summarise())
            except (Interrupted, EnvError) as error:
                command = "dpgjax tune" if self.is_tuned else "dpgjax.train"
                resume = f"python -m {command} --resume --out {self.folder.quoted}"
                raise type(error)(
                    f"{error}. What was trained is saved. To go on: {resume}"
                ) from error
            on_leader(lambda: self._publish(summary))
        return summary

    def _claim(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(self.folder.locked())
        if self.saved is None and not self.is_tuned:
            self.folder.check_unused()
        elif self.saved is not None and continuity.goal(self.saved.load_config()) != self.goal:
            for index, runs in enumerate(self.manifest.batches):
                group = self.group_of[self.manifest.configuration_of(runs[0])]
                continuity.check_length(self._load(batch_name(index)), group.schedule)
        self.folder.write_manifest(self.manifest)

    def _load(self, name: str) -> Snapshot | None:
        if self._imports.is_alive():
            self._imports.join()
        return checkpoints.load_newest(self.folder.path / "checkpoints" / name)

    def _programs(self, group: Group, start: int) -> Programs | HostPrograms:
        key = min(group.jobs), group.schedule.whole_blocks and start % BLOCK == 0
        if key not in self._compiled:
            self.bar.show("compiling")
            with self.supervisor.timing("compile_s"):
                self._compiled[key] = compile_group(group, self._batch_size(group), key[1])
        return self._compiled[key]

    def _batch_size(self, group: Group) -> int:
        manifest = self.manifest
        return max(
            len(runs)
            for runs in manifest.batches
            if manifest.configuration_of(runs[0]) in group.jobs
        )

    def _train(
        self, name: str, runs: list[int], configurations: list[int], seeds: list[int], salt: int = 0
    ) -> Outcome:
        group = self.group_of[configurations[0]]
        jobs = [group.jobs[index] for index in configurations]
        recorder = _Recorder(
            self, name, Outcome(runs, {}, jobs, list(group.data.notes if group.data else ()))
        )
        snapshot = None if self.saved is None else self._load(name)
        if self.trained is not None:
            snapshot = recorder.save(self.trained)
        same_goal = snapshot is not None and self.goal in snapshot.get("goal", ())
        if snapshot is not None and not same_goal and was_left_behind(snapshot):
            snapshot = None  # its runs share a clock, so they go further only from the start
        if snapshot is None or not is_finished(snapshot, group.schedule, same_goal):
            programs = self._programs(group, 0 if snapshot is None else int(snapshot["reached"][0]))
            self._imports.join()
            with contextlib.ExitStack() as stack:
                with self.supervisor.timing("compile_s"):
                    engine: Any = stack.enter_context(programs.engine(jobs, seed_keys(seeds), salt))
                batch = Batch(engine, group.schedule, self.supervisor, recorder)
                snapshot = batch.train(snapshot, same_goal)
            recorder.save(snapshot)
        self.keep_policies(name, snapshot)
        self.bar.finish(len(runs))
        return recorder.outcome._replace(arrays=Outcome.keep(snapshot))

    def keep_policies(self, name: str, snapshot: Snapshot) -> None:
        if self._held is None:
            on_leader(lambda: save_policies(self.folder, name, snapshot))
        else:
            self._held[name] = policy_arrays(snapshot)

    def keep_metrics(self, unfinished: Outcome) -> None:
        if self._held is None and len(self.outcomes) < len(self.manifest.batches):
            on_leader(lambda: write_metrics(self.folder, [*self.outcomes, unfinished]))

    def _summarise(self) -> Row:
        manifest, count = self.manifest, self.config.seeds
        records = {
            run: record
            for one in self.outcomes
            for run, record in zip(one.runs, _records(one), strict=True)
        }
        runs = [
            {
                "id": run,
                "seed": seed,
                "params": manifest.configurations[run // count],
                **records[run],
                **self._baselines[run // count],
            }
            for run, seed in enumerate(manifest.seeds)
        ]
        ranked, overall = ranking.rank(runs, count), ranking.across_tasks(runs, count)
        leaders = overall[0]["configurations"] if overall else [ranked[0]["configuration"]]
        is_one_task = all(row["task"] == ranked[0]["task"] for row in ranked)
        contest = overall or (ranked if is_one_task else [])
        has_winner = len(contest) > 1 and contest[0]["tied"]
        summary = {
            "format": FORMAT,
            "algorithm": self.config.as_plain().get("algorithm"),
            "top_run": ranking.top_run(runs, leaders[0], count),
            "winner": self._winner(leaders, runs) if has_winner else None,
            "timing": {name: round(self.supervisor.seconds[name], 4) for name in TIMINGS},
            "compilations": len(self._compiled),
            "overall": overall,
            "ranking": ranked,
            "runs": _public(runs),
        }
        return strict(summary)

    def _winner(self, leaders: list[int], runs: list[Row]) -> Row:
        """Being picked biases a score up, so the leader runs again on new seeds and episodes."""
        count, wanted = self.config.seeds, self.config.confirm_seeds
        wanted = max(count, ranking.FEWEST_SEEDS) if wanted is None else wanted
        params = ranking.split_params(self.manifest.configurations[leaders[0]])[1]
        winner = {"configuration": leaders[0], "params": params, "confirmation": None}
        if wanted == 0:
            return winner
        self.bar.extend(wanted * len(leaders))
        fresh, limits = (
            {index: self._confirm(index, wanted) for index in leaders},
            ranking.task_ranges(runs, count),
        )
        everyone = [run for own in fresh.values() for run in own]
        (found,) = ranking.statistics(fresh[leaders[0]], wanted, limits[leaders[0]])
        if len(leaders) > 1:
            scores = np.hstack([ranking.normalised(fresh[i], wanted, limits[i]) for i in leaders])
            found = dict(
                zip(
                    ("iqm", "low", "high"),
                    ranking.iqm_with_interval(scores)[0].tolist(),
                    strict=True,
                )
            )
            found["divergence_rate"] = sum(run["status"] != "ok" for run in everyone) / len(
                everyone
            )
        return winner | {"confirmation": found | {"runs": _public(everyone)}}

    def _confirm(self, index: int, wanted: int) -> list[Row]:
        count, fresh = self.config.seeds, []
        seeds = run_seeds(self.configs[index].seed, count + wanted)[count:]
        for number, part in enumerate(_split(seeds, self._batch_size(self.group_of[index]))):
            outcome = self._train(
                f"confirm-{index}-{number}", part, [index] * len(part), part, FRESH_EPISODES
            )
            fresh += [
                {"seed": seed, **record}
                for seed, record in zip(part, _records(outcome), strict=True)
            ]
        return fresh

    def _publish(self, summary: Row) -> None:
        from dpgjax.report.page import write_report

        for name, arrays in (self._held or {}).items():
            save_policies(self.folder, name, arrays)
        write_metrics(self.folder, self.outcomes)
        if summary["winner"] is not None and "tuning" not in summary:
            tasks = ranking.split_params(self.config.sweep)[0] if summary["overall"] else {}
            params = (
                summary["winner"]["params"]
                if tasks
                else self.manifest.configurations[summary["winner"]["configuration"]]
            )
            best = self.config.single(params | {"seeds": 1}, tasks)
            self.folder.write_text("winner.yaml", dump_yaml(best.as_plain()))
        self.folder.write_text(
            "summary.json", json.dumps(summary, indent=1, allow_nan=False) + "\n"
        )
        write_report(self.folder, self.config.tensorboard)


class _Recorder(Watcher):
    """Takes one batch's progress to the bar, and its state to the folder."""

    def __init__(self, sweep: Sweep, name: str, outcome: Outcome) -> None:
        self.sweep, self.name, self.outcome = sweep, name, outcome

    def progress(self, share: float, score: float) -> None:
        self.sweep.bar.show("training", share * len(self.outcome.runs), score)

    def checkpoint(self, snapshot: Callable[[], Snapshot]) -> None:
        self.save(arrays := snapshot())
        self.sweep.keep_policies(self.name, arrays)
        self.sweep.keep_metrics(self.outcome._replace(arrays=arrays))

    def validated(
        self, iteration: int, metrics: dict[str, np.ndarray], ended: np.ndarray
    ) -> bool | np.ndarray:
        runs, jobs = self.outcome.runs, self.outcome.jobs
        if not self.sweep.callbacks or self.name.startswith("confirm"):
            return False
        manifest = self.sweep.manifest
        about = [
            {
                "run": run,
                "seed": manifest.seeds[run],
                **manifest.configurations[manifest.configuration_of(run)],
            }
            for run in runs
        ]
        return notify(self.sweep.callbacks, about, jobs, iteration, metrics, ended)

    def save(self, snapshot: Snapshot) -> Snapshot:
        sweep = self.sweep
        arrays, path = (
            snapshot | {"goal": np.array([sweep.goal], np.uint32)},
            sweep.folder.path / "checkpoints",
        )
        with sweep.supervisor.timing("checkpoint_s"):
            on_leader(lambda: checkpoints.save(path / self.name, arrays))
        return arrays


def _records(outcome: Outcome) -> list[Row]:
    return [
        record | {"groups": outcome.groups(row)[0]} for row, record in enumerate(outcome.records())
    ]


def _public(runs: list[Row]) -> list[Row]:
    return [{key: value for key, value in run.items() if key != "groups"} for run in runs]


def _split(items: list[int], size: int) -> list[list[int]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _import_what_comes_last() -> None:
    """Runs while XLA compiles, which leaves the interpreter idle."""
    for module in NEEDED_LAST:
        importlib.import_module(module)
