"""The progress bar and the closing summary. Nothing that a user typed is read as markup."""

import math
import time
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from dpgjax.report.wording import findings, number, ranking_tables

LOG_SECONDS = 5
TABLES, TABLE_ROWS = 7, 10


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ProgressBar:
    """On a terminal a live bar. In a log, a line every few seconds."""

    def __init__(self, total: int, enabled: bool | None) -> None:
        """None shows it in a notebook only."""
        self._console, self._total, self._finished = console(stderr=True), total, 0
        self._enabled = enabled = self._console.is_jupyter if enabled is None else enabled
        self._logs = enabled and not (self._console.is_interactive or self._console.is_jupyter)
        self._last_line = -math.inf
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[score]}"),
            console=self._console,
            refresh_per_second=4,
            transient=True,
            disable=not enabled or self._logs,
        )
        self._task = self._bar.add_task("", total=total, score="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.stop()

    def say(self, line: str) -> None:
        if self._enabled:
            self._console.print(line)

    def show(self, phase: str, done: float = 0, score: float = math.nan) -> None:
        text = "" if math.isnan(score) else f"return {number(score)}"
        done += self._finished
        self._bar.update(self._task, description=phase, completed=done, score=text)
        if self._logs and phase == "training" and time.monotonic() - self._last_line > LOG_SECONDS:
            self._last_line, left = time.monotonic(), self._bar.tasks[0].time_remaining
            self._console.print(
                f"{done / self._total:4.0%} {text}"
                + (f", {left:.0f} s left at most" if left else "")
            )

    def finish(self, runs: int) -> None:
        self._finished += runs

    def extend(self, runs: int) -> None:
        self._total += runs
        self._bar.update(self._task, total=self._total)


def print_summary(summary: dict[str, Any]) -> None:
    out, runs = console(), summary["runs"]
    tables = ranking_tables(summary) if len(runs) > 1 else []
    for title, header, rows in tables[:TABLES]:
        table = Table(title=title or None, box=box.SIMPLE_HEAD)
        for name in header:
            table.add_column(name, justify="right", overflow="fold")
        for row in rows[:TABLE_ROWS]:
            table.add_row(*row)
        out.print(table, soft_wrap=False)
        if len(rows) > TABLE_ROWS:
            out.print(f"... and {len(rows) - TABLE_ROWS:,} more in report.html")
    if len(tables) > TABLES:
        out.print(f"... and {len(tables) - TABLES:,} more tasks in summary.json")
    for line in findings(summary):
        out.print(line)
    timing, steps = summary["timing"], sum(run["env_steps"] for run in runs)
    out.print(
        f"{steps:,} env steps. Compiled in {timing['compile_s']:.1f} s, "
        f"trained in {timing['train_s']:.2f} s, evaluated in {timing['eval_s']:.2f} s."
    )
    out.print(f"Saved in {summary['folder']}")
