"""report.html, learning_curve.png and TensorBoard events, from a run folder's own files."""

import base64
import csv
import math
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from dpgjax.config.yaml_text import dump_yaml
from dpgjax.errors import InputError, import_extra
from dpgjax.report import plots, wording
from dpgjax.report.wording import Row
from dpgjax.store.folder import Folder, replacing

CURVES = 6
TASKS, TABLES, TABLE_ROWS = 12, 100, 500
DIAGNOSTICS = {
    "gradient_norm_sq": "‖∇J‖²",
    "cosine": "cosine of the actor's step and ∇J",
    "tracking_error": "tracking error ‖w − w*‖²",
    "kappa": "κ = ‖w* − w*_ξ‖",
    "lambda_psi": "λ_Ψ, least Fisher eigenvalue",
    "lambda": "λ, the critic's contraction",
}
Series = dict[int, dict[str, list[float]]]


def write_report(folder: Folder, tensorboard: bool = False, figures: str | None = None) -> None:
    """`figures` is a format in which to write each picture as a file too."""
    manifest, summary = folder.read_manifest(), folder.read_summary()
    config, seeds = manifest.config, manifest.config["seeds"]
    tasks = wording.panels(summary)[:TASKS]
    series = _read_series(
        folder, {row["configuration"] for rows in tasks for row in rows[:CURVES]}, seeds
    )
    for run in (summary["runs"][index] for index in series):
        if run["status"] == "ok" and run["env_steps"] > series[run["id"]]["env_steps"][-1]:
            raise _damaged(folder, "it ends early")
    title = config["env"]["name"] or "logged data" if "env.name" not in config["sweep"] else "sweep"
    pictures = [
        _pictures(summary, rows, series, seeds, wording.label(rows[0]["task"]) or title)
        for rows in tasks
    ]

    for task, found in enumerate(pictures if figures else []):
        for name, figure in found.items():
            suffix = f"-{task}" * (len(pictures) > 1)
            plots.save(figure, folder.path / "figures" / f"{name}{suffix}.{figures}")
    images = [{name: plots.png(figure) for name, figure in found.items()} for found in pictures]

    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        title=title,
        runs=len(summary["runs"]),
        seeds=seeds,
        lines=wording.findings(summary),
        tables=wording.ranking_tables(summary)[:TABLES],
        most_rows=TABLE_ROWS,
        tasks=[
            (
                wording.label(rows[0]["task"]),
                {name: base64.b64encode(x).decode() for name, x in found.items()},
            )
            for rows, found in zip(tasks, images, strict=True)
        ],
        config=dump_yaml(config),
    )
    with replacing(folder.path / "learning_curve.png") as file:
        file.write(images[0]["learning"])
    folder.write_text("report.html", page)
    if tensorboard:
        _write_tensorboard(folder, summary["runs"])


def _pictures(
    summary: Row, ranking: list[Row], series: Series, seeds: int, title: str
) -> dict[str, Figure]:
    """Of one task."""
    ranking = [row | {"params": wording.method(row)} for row in ranking]

    def curves(x_name: str, y_name: str) -> list[plots.Curve]:
        return [_curve(series, row, seeds, x_name, y_name) for row in ranking[:CURVES]]

    first = summary["runs"][ranking[0]["configuration"] * seeds]
    x_name = "env_steps" if first["env_steps"] else "iteration"
    has_returns = any(run["return"] is not None for run in summary["runs"])
    y_name, y_label = (
        ("return", "validation return") if has_returns else ("td_error", "mean |TD error|")
    )
    pictures = {
        "learning": plots.learning_curves(
            curves(x_name, y_name),
            title,
            x_name.replace("_", " "),
            y_label,
            first.get("baseline_return"),
        )
    }
    keys = list(ranking[0]["params"]) if ranking[0]["iqm"] is not None else []
    if keys:
        pictures["sensitivity"] = plots.sensitivity(ranking)
    if len(keys) > 1:
        pair = sorted(keys, key=lambda key: key not in ("actor.lr", "critic.lr"))[:2]
        pictures["heat_map"] = plots.heat_map(ranking, *pair)
    measured = [name for name in DIAGNOSTICS if any(name in run for run in series.values())]
    if measured:
        pictures["diagnostics"] = plots.diagnostics(
            {DIAGNOSTICS[name]: curves("iteration", name) for name in measured}
        )
    return pictures


def _damaged(folder: Folder, cause: object) -> InputError:
    return InputError(
        f"{folder.path / 'metrics.csv'} is missing or damaged ({cause}). --resume writes it"
    )


def _metric_rows(folder: Folder) -> Iterator[tuple[int, dict[str, float]]]:
    try:
        with (folder.path / "metrics.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                cells = {
                    name: math.nan if cell == "" else float(cell) for name, cell in row.items()
                }
                yield int(cells.pop("run")), cells
    except (OSError, KeyError, ValueError, TypeError, csv.Error) as error:
        raise _damaged(
            folder, "a row is cut short" if isinstance(error, TypeError) else error
        ) from None


def _read_series(folder: Folder, configurations: set[int], seeds: int) -> Series:
    series: Series = defaultdict(lambda: defaultdict(list))
    for run, row in _metric_rows(folder):
        if run // seeds in configurations:
            for name, cell in row.items():
                series[run][name].append(cell)
    if not series:
        raise _damaged(folder, "it has no rows")
    return series


def _curve(
    series: Series, row: dict[str, Any], seeds: int, x_name: str, y_name: str
) -> plots.Curve:
    runs = [series[row["configuration"] * seeds + offset] for offset in range(seeds)]
    x = np.array(max((run[x_name] for run in runs), key=len))
    y = np.full((seeds, len(x)), np.nan)
    for line, run in zip(y, runs, strict=True):
        line[: len(run[y_name])] = run[y_name]
    return wording.label(row["params"]), x, y


def _write_tensorboard(folder: Folder, runs: list[Row]) -> None:
    tensorboardx = import_extra("tensorboardX", "tensorboard")
    root = folder.path / "tensorboard"
    shutil.rmtree(root, ignore_errors=True)  # or a rebuild would double every point
    writer, current = None, None
    for run, row in _metric_rows(folder):
        if run != current:
            if writer is not None:
                writer.close()
            keys = wording.label(runs[run]["params"] | {"seed": runs[run]["seed"]})
            name = re.sub(r"[^\w.,=+-]", "_", f"run-{run},{keys}".replace(" ", ""))[:200]
            writer, current = tensorboardx.SummaryWriter(str(root / name)), run
        assert writer is not None
        iteration = int(row.pop("iteration"))
        for name, cell in row.items():
            if not math.isnan(cell):
                writer.add_scalar(name, cell, iteration)
    if writer is not None:
        writer.close()
