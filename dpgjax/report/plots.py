"""The pictures of a run folder. They use no pyplot, and so no global state."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from dpgjax.report.wording import label as describe
from dpgjax.report.wording import number, setting
from dpgjax.store.folder import replacing

Row = dict[str, Any]
Curve = tuple[str, np.ndarray, np.ndarray]  # a label, x [points], and y [seeds, points]
MOST_CELLS = 16


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, pil_kwargs={"compress_level": 1})
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    """In the format that the suffix names."""
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def _label_ticks(axes: Any, values: list[Any], room: int) -> None:
    """Slanted, and then thinned, where they would take more than `room` characters."""
    labels = [literal(setting(value)) for value in values]
    is_tight = len(labels) * (max(map(len, labels)) + 1) > room
    style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
    shown = slice(None, None, 1 + 3 * len(labels) // room)
    axes.set_xticks(range(len(labels))[shown], labels[shown], **style)


def literal(text: str) -> str:
    """Matplotlib would read what stands between two dollar signs as mathematics."""
    return text.replace("$", r"\$")


def tidy(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((3.4 * columns + 0.6, 2.8 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for one in axes:
        tidy(one)
    return figure, axes


def draw_curves(axes: Any, curves: Iterable[Curve]) -> None:
    """The median over seeds, in a band from the first to the third quartile."""
    for label, x, y in curves:
        seen = np.isfinite(y).any(axis=0)
        if seen.any():
            low, middle, high = np.nanquantile(y[:, seen], [0.25, 0.5, 0.75], axis=0)
            marker = "." if seen.sum() <= 60 else ""
            (line,) = axes.plot(x[seen], middle, marker=marker, label=literal(label or "policy"))
            axes.fill_between(x[seen], low, high, color=line.get_color(), alpha=0.18, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def learning_curves(
    curves: list[Curve], title: str, x_label: str, y_label: str, baseline: float | None = None
) -> Figure:
    # Fixed margins: a layout engine would draw the figure twice, and every run waits for this.
    entries = len(curves) + (baseline is not None)
    legend = 0.22 * entries if entries > 1 else 0
    height = 4.2 + legend
    figure = Figure((8, height))
    axes = figure.add_axes((0.11, (0.6 + legend) / height, 0.86, 3.2 / height))
    tidy(axes)
    draw_curves(axes, curves)
    if baseline is not None:
        axes.axhline(baseline, color="0.3", linestyle="--", label="baseline, on the test episodes")
    axes.set(title=literal(title), xlabel=x_label, ylabel=y_label)
    if legend and axes.lines:
        figure.legend(loc="lower center", frameon=False, fontsize="small")
    return figure


def diagnostics(curves: dict[str, list[Curve]]) -> Figure:
    figure, axes = panels(len(curves))
    for one, (title, lines) in zip(axes, curves.items(), strict=True):
        draw_curves(one, lines)
        values = np.concatenate([line.get_ydata() for line in one.lines] or [[1.0]])
        if values.min() > 0 and values.max() > 20 * values.min():
            one.set_yscale("log")
        one.set(title=title, xlabel="iteration")
    return figure


def _distinct(ranking: list[Row], key: str) -> list[Any]:
    """A key's values: numbers in order, and others as the sweep listed them."""
    in_order = sorted(ranking, key=lambda row: row["configuration"])
    values = list({repr(row["params"][key]): row["params"][key] for row in in_order}.values())
    return sorted(values) if _are_numbers(values) else values


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _score_limits(ranking: list[Row]) -> tuple[float, float]:
    """Leaves out scores so bad that they would flatten all the others."""
    scores = np.array([row["iqm"] for row in ranking if row["iqm"] is not None])
    best, middle = scores.max(), np.quantile(scores, 0.5, method="lower")
    return max(scores.min(), best - 30 * max(best - middle, 0.02 * abs(best))), best


def sensitivity(ranking: list[Row]) -> Figure:
    """For each key: every configuration as a dot, and the best at each value as a line."""
    keys = list(ranking[0]["params"])
    figure, axes = panels(len(keys))
    scored, (worst, best) = (
        [row for row in ranking if row["iqm"] is not None],
        _score_limits(ranking),
    )
    for one, key in zip(axes, keys, strict=True):
        values = _distinct(ranking, key)
        numeric = _are_numbers(values)
        place = {repr(value): value if numeric else index for index, value in enumerate(values)}
        dots = [(place[repr(row["params"][key])], max(row["iqm"], worst)) for row in scored]
        leaders = sorted(dict(reversed(dots)).items())
        one.scatter(*zip(*dots, strict=True), s=12, color="0.6", alpha=0.6)
        line = "-" if numeric and len(values) <= MOST_CELLS else ""
        one.plot(*zip(*leaders, strict=True), marker="o", markersize=4, linestyle=line)
        for row in {repr(row["params"][key]): row for row in reversed(scored)}.values():
            if row["low"] is not None and row["iqm"] >= worst and len(values) <= MOST_CELLS:
                one.vlines(place[repr(row["params"][key])], row["low"], row["high"], alpha=0.5)
        lost = sorted(set(place.values()) - {x for x, _ in leaders})
        one.plot(lost, [worst - 0.05 * (best - worst)] * len(lost), "x", color="tab:red")
        if not numeric:
            _label_ticks(one, values, room=34)
        elif values[0] > 0 and values[-1] >= 10 * values[0]:
            one.set_xscale("log")
            one.xaxis.set_minor_formatter(NullFormatter())
        else:
            one.locator_params(axis="x", nbins=4)
        one.set(xlabel=literal(key), ylabel="IQM return" if one is axes[0] else "")
    return figure


def heat_map(ranking: list[Row], x_key: str, y_key: str) -> Figure:
    """The best IQM over the other keys. A random search, which fills no grid, is drawn as dots."""
    xs, ys = _distinct(ranking, x_key), _distinct(ranking, y_key)
    figure = Figure((7.5, 5), layout="constrained")
    axes, (worst, best) = figure.add_subplot(), _score_limits(ranking)
    style = {"cmap": matplotlib.colormaps["viridis"], "vmin": worst, "vmax": best}
    if max(len(xs), len(ys)) > MOST_CELLS and _are_numbers(xs + ys):
        image = _dots(axes, ranking, x_key, y_key, style)
    else:
        image = _cells(axes, ranking, {x_key: xs, y_key: ys}, style)
    axes.set(xlabel=literal(x_key), ylabel=literal(y_key))
    figure.colorbar(image, label="IQM return")
    return figure


def _dots(axes: Any, ranking: list[Row], x_key: str, y_key: str, style: dict[str, Any]) -> Any:
    rows = [(row["params"][x_key], row["params"][y_key], row["iqm"]) for row in reversed(ranking)]
    x, y, scores = np.array(rows, float).T
    axes.scatter(x[np.isnan(scores)], y[np.isnan(scores)], marker="x", color="tab:red")
    for values, set_scale in ((x, axes.set_xscale), (y, axes.set_yscale)):
        set_scale("log" if 0 < 10 * values.min() <= values.max() else "linear")
    axes.xaxis.set_minor_formatter(NullFormatter())
    return axes.scatter(x, y, c=scores, **style)


def _cells(
    axes: Any, ranking: list[Row], values: dict[str, list[Any]], style: dict[str, Any]
) -> Any:
    places = {key: {repr(x): i for i, x in enumerate(axis)} for key, axis in values.items()}
    cells = {
        tuple(places[key][repr(row["params"][key])] for key in values): row
        for row in reversed(ranking)
    }
    xs, ys = values.values()
    scores = np.full((len(ys), len(xs)), np.nan)
    middle = (style["vmin"] + style["vmax"]) / 2
    for (column, line), row in cells.items():
        scores[line, column] = np.nan if row["iqm"] is None else row["iqm"]
        if max(len(xs), len(ys)) <= 10:
            rate = row["divergence_rate"]
            parts = [number(row["iqm"])] * (rate < 1) + [f"{rate:.0%} div."] * (rate > 0)
            color = "white" if scores[line, column] < middle else "black"
            axes.text(column, line, "\n".join(parts), ha="center", va="center", size=8, color=color)
    placing = {"origin": "lower", "aspect": "auto"}
    axes.imshow(np.zeros_like(scores), cmap=ListedColormap(["0.88"]), **placing)
    _label_ticks(axes, xs, room=60)
    shown = slice(None, None, 1 + len(ys) // 24)
    axes.set_yticks(range(len(ys))[shown], [literal(setting(value)) for value in ys[shown]])
    return axes.imshow(scores, **placing, **style)


def return_map(points: list[Row]) -> Figure:
    """The return against the first swept param, with a line for each value of the others."""
    figure = Figure((7, 4.2), layout="constrained")
    axes, (key, *others) = figure.add_subplot(), points[0]["params"]
    lines: dict[str, list[Row]] = {}
    for point in points:
        lines.setdefault(describe({name: point["params"][name] for name in others}), []).append(
            point
        )
    for index, (name, line) in enumerate(lines.items()):
        x = [point["params"][key] for point in line]
        x = x if _are_numbers(x) else [literal(setting(value)) for value in x]
        kinds = {
            "policy": line,
            "baseline": [point["baseline"] for point in line if "baseline" in point],
        }
        for (kind, scores), style in zip(kinds.items(), ("o-", "s--"), strict=True):
            if scores:
                mean, error = np.array(
                    [(one["return"], one["standard_error"]) for one in scores], float
                ).T
                color = f"C{index if others else int(kind == 'baseline')}"
                axes.errorbar(
                    x,
                    mean,
                    error,
                    fmt=style,
                    color=color,
                    markersize=4,
                    label=literal(f"{kind} {name}"),
                )
    axes.set(xlabel=literal(key), ylabel="return, with its standard error")
    axes.legend(frameon=False)
    tidy(axes)
    return figure
