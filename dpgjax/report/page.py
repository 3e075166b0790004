"""report.html, learning_curve.png and TensorBoard events, from a run folder's own files."""

import base64
import csv
import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dpgjax.config.yaml_text import dump_yaml
from dpgjax.errors import InputError, import_extra
from dpgjax.report import plots, wording
from dpgjax.store.folder import Folder, replacing

CURVES = 6
TABLE_ROWS = 500
DIAGNOSTICS = {
    "gradient_norm_sq": "‖∇J‖²",
    "cosine": "cosine of the actor's step and ∇J",
    "tracking_error": "tracking error ‖w − w*‖²",
    "kappa": "κ = ‖w* − w*_ξ‖",
    "lambda_psi": "λ_Ψ, least Fisher eigenvalue",
    "lambda": "λ, the critic's contraction",
}
Series = dict[int, dict[str, list[float]]]


def write_report(folder: Folder, tensorboard: bool = False) -> None:
    manifest, summary = folder.read_manifest(), folder.read_json("summary.json")
    ranking, seeds = summary["ranking"], manifest.config["seeds"]
    leaders = ranking[:CURVES]
    series = _read_series(folder, {row["configuration"] for row in leaders}, seeds)

    def curves(x_name: str, y_name: str, rows: list[dict[str, Any]]) -> list[plots.Curve]:
        return [_curve(series, row, seeds, x_name, y_name) for row in rows]

    config = manifest.config
    title = config["env"]["name"] or "logged data" if "env.name" not in config["sweep"] else "sweep"
    x_name = "env_steps" if summary["runs"][summary["top_run"]]["env_steps"] else "iteration"
    scored = ranking[0]["iqm"] is not None
    has_returns = any(run["return"] is not None for run in summary["runs"])
    y_name, y_label = (
        ("return", "validation return") if has_returns else ("td_error", "mean |TD error|")
    )
    learning = plots.learning_curves(
        curves(x_name, y_name, leaders), title, x_name.replace("_", " "), y_label
    )
    pictures = {"learning": learning}
    keys = list(ranking[0]["params"])
    if scored and keys:
        pictures["sensitivity"] = plots.sensitivity(ranking)
    if scored and len(keys) > 1:
        pair = sorted(keys, key=lambda key: key not in ("actor.lr", "critic.lr"))[:2]
        pictures["heat_map"] = plots.heat_map(ranking, *pair)
    measured = [name for name in DIAGNOSTICS if any(name in run for run in series.values())]
    if measured:
        panels = {DIAGNOSTICS[name]: curves("iteration", name, leaders) for name in measured}
        pictures["diagnostics"] = plots.diagnostics(panels)

    header, rows = wording.ranking_rows(summary)
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        title=title,
        runs=len(summary["runs"]),
        seeds=seeds,
        lines=wording.findings(summary),
        header=header,
        rows=rows[:TABLE_ROWS],
        omitted=max(0, len(rows) - TABLE_ROWS),
        pictures={name: base64.b64encode(data).decode() for name, data in pictures.items()},
        config=dump_yaml(config),
    )
    with replacing(folder.path / "learning_curve.png") as file:
        file.write(learning)
    folder.write_text("report.html", page)
    if tensorboard:
        _write_tensorboard(folder)


def _metric_rows(folder: Folder) -> Iterator[tuple[int, dict[str, str]]]:
    path = folder.path / "metrics.csv"
    try:
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                yield int(row.pop("run")), row
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). --resume writes it") from None


def _read_series(folder: Folder, configurations: set[int], seeds: int) -> Series:
    series: Series = defaultdict(lambda: defaultdict(list))
    for run, row in _metric_rows(folder):
        if run // seeds in configurations:
            for name, cell in row.items():
                series[run][name].append(float(cell) if cell else math.nan)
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


def _write_tensorboard(folder: Folder) -> None:
    tensorboardx = import_extra("tensorboardX", "tensorboard")
    root = folder.path / "tensorboard"
    shutil.rmtree(root, ignore_errors=True)  # or a rebuild would double every point
    writer, current = None, None
    for run, row in _metric_rows(folder):
        if run != current:
            if writer is not None:
                writer.close()
            writer, current = tensorboardx.SummaryWriter(str(root / f"run-{run}")), run
        assert writer is not None
        iteration = int(row.pop("iteration"))
        for name, cell in row.items():
            if cell:
                writer.add_scalar(name, float(cell), iteration)
    if writer is not None:
        writer.close()
