"""From the recorded curves to targets, ratios, Markdown tables and a picture."""

import math
from statistics import geometric_mean, median

import numpy as np

from benchmarks.race.clock import area, crossing, final
from benchmarks.tasks import GYMNAX, PHYSICS, PLANTS, TASKS
from dpgjax.report import plots

SHARES = (0.5, 0.75, 0.9)  # of the way from the idle return to the peer's final one
HEADINGS = (
    "task", "top target", "who", "policy", "training, s", "env steps", "process, s", "area",
    "times sooner",
)  # fmt: skip


def targets(results, name):
    floor, peer = results[f"{name} idle"], median(map(final, results[f"{name} peer"]["curves"]))
    return [floor + share * (peer - floor) for share in SHARES] if peer > floor else []


def _times(entry, target, column=0):
    return [crossing(points, target)[column] for points in entry["curves"]]


def _shown(number):
    return "never" if number == math.inf else f"{float(f'{number:.3g}'):,.10g}"


def _cells(results, name, side):
    entry, top, floor = results[f"{name} {side}"], targets(results, name), results[f"{name} idle"]
    if not top:
        return [entry["who"], entry["policy"], "", "", "", ""]
    times = _times(entry, top[-1])
    spread = f" ({_shown(min(times))} to {_shown(max(times))})"
    mean = median(area(points, TASKS[name].seconds, floor) for points in entry["curves"])
    return [
        entry["who"],
        entry["policy"],
        _shown(median(times)) + (spread if min(times) < math.inf else ""),
        _shown(median(_times(entry, top[-1], 1))),
        _shown(entry["start_s"] + median(times)),
        f"{(mean - floor) / (top[-1] - floor) * SHARES[-1]:.2f}",
    ]


def ratios(results, name, side):
    """For each target: how many times sooner we hold it. It is 0 where we never do."""
    peer, ours = results[f"{name} peer"], results[f"{name} {side}"]
    return [median(_times(peer, x)) / median(_times(ours, x)) for x in targets(results, name)]


def table(results, side):
    rows, means = [HEADINGS, ["---"] * len(HEADINGS)], []
    for label, group in {"MuJoCo": PHYSICS, "plants": PLANTS, "gymnax": GYMNAX}.items():
        found = []
        for name in (x for x in group if f"{x} {side}" in results and f"{x} peer" in results):
            sooner, top = ratios(results, name, side), targets(results, name)[-1:]
            shown = ", ".join(f"{x:.3g}" for x in sooner) or "no ratio: the peer gained nothing"
            rows.append([name, "".join(map(_shown, top)), *_cells(results, name, "peer"), ""])
            rows.append(["", "", *_cells(results, name, side), shown])
            found += sooner
        if found:
            missed = "none, since a target was not held"
            means.append(f"{label}: {_shown(geometric_mean(found)) if all(found) else missed}")
    lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in rows]
    return "\n".join([*lines, "", f"Geometric means. {'; '.join(means)}."])


def draw(results, path):
    names = [name for name in TASKS if f"{name} peer" in results]
    figure, axes = plots.panels(len(names), columns=4)
    for one, name in zip(axes, names, strict=True):
        for index, side in enumerate(("defaults", "peer", "tuned")):
            for seed, points in enumerate(results.get(f"{name} {side}", {}).get("curves", [])):
                seconds, _, score = np.transpose(points)
                style = {"color": f"C{index}", "alpha": 0.7, "linewidth": 1}
                floor = results[f"{name} idle"]
                one.plot(seconds, np.maximum(score, floor), label=None if seed else side, **style)
        for target in targets(results, name):
            one.axhline(target, color="black", linestyle=":", linewidth=0.7)
        one.set(title=name, xscale="log", xlabel="seconds of training", ylabel="return")
        one.tick_params(axis="x", which="minor", labelbottom=False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=70)
