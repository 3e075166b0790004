"""A summary in words and table cells, shared by the terminal and the report."""

import itertools
import re
from collections import defaultdict
from typing import Any, NamedTuple

Row = dict[str, Any]


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if 100 <= abs(value) < 1e6 else f"{value:.4g}"


def setting(value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else "null" if value is None else str(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def label(params: dict[str, Any]) -> str:
    return ", ".join(f"{key}={setting(value)}" for key, value in params.items())


def interval(row: dict[str, Any]) -> str:
    return "-" if row["low"] is None else f"{number(row['low'])} to {number(row['high'])}"


def panels(summary: Row) -> list[list[Row]]:
    """The ranking's rows, task by task."""
    return [
        list(rows) for _, rows in itertools.groupby(summary["ranking"], lambda row: row["task"])
    ]


def method(row: Row) -> Row:
    return {key: value for key, value in row["params"].items() if key not in row.get("task", ())}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _table(title: str, ranking: list[Row], score: str) -> Table:
    tie = sum(row["tied"] for row in ranking) > 1
    rows = [
        [
            f"{'=' * (tie and row['tied'])}{row['rank'] or '-'}",
            *map(setting, method(row).values()),
            number(row["iqm"]),
            interval(row),
            f"{row['divergence_rate']:.0%}",
        ]
        for row in ranking
    ]
    return Table(title, ["rank", *method(ranking[0]), score, "95% interval", "diverged"], rows)


def ranking_tables(summary: Row) -> list[Table]:
    tables = [_table(label(rows[0]["task"]), rows, "IQM return") for rows in panels(summary)]
    if len(summary["overall"] or ()) > 1:
        tables.insert(0, _table("across tasks", summary["overall"], "normalised IQM"))
    return tables


def findings(summary: Row) -> list[str]:
    runs = summary["runs"]
    top = {} if summary["top_run"] is None else runs[summary["top_run"]]
    return [
        *_top(summary, top),
        *_verdict(summary),
        *_tuning(summary),
        *_warnings(runs),
        *_divergence(runs),
        *(f"Violated at the last iterate. {name}." for name in top.get("violated", [])),
    ]


def _top(summary: Row, top: Row) -> list[str]:
    if not top or (top["return"] is None and top["status"] == "ok"):
        return ["No return, and so no ranking: there is no env.name to evaluate in."]
    task = summary["ranking"][0]["task"]
    subject = f"Top run {top['id']}{f' on {label(task)}' if task else ''}: return"
    untrained = (
        "" if top["untrained_return"] is None else f"; {number(top['untrained_return'])} untrained"
    )
    lines = [
        f"{'Return' if len(summary['runs']) == 1 else subject} {number(top['return'])} "
        "at iteration "
        f"{top['best_iteration']:,}, the best; {number(top['final_return'])} at the "
        f"last{untrained}."
    ]
    if top.get("chatter") is not None:
        lines.append(f"Chatter: an action moves by {top['chatter']:.3g} in a mean step.")
    if top.get("baseline_return") is not None:
        lines.append(
            f"The baseline returns {number(top['baseline_return'])} on the same episodes, "
            f"with a chatter of {number(top['baseline_chatter'])}."
        )
    return lines


def _verdict(summary: Row) -> list[str]:
    ranking, winner = summary["overall"] or summary["ranking"], summary["winner"]
    if winner is None or "tuning" in summary:
        return []
    tied = sum(row["tied"] for row in ranking)
    if ranking[0]["low"] is None:
        lines = ["With under 3 seeds the leaders cannot be told apart. Raise seeds."]
    elif tied > 1:
        lines = [f"The leading {tied:,}, marked = in the ranking, cannot be told apart."]
    else:
        lines = ["The first is clear of the rest, on the same test episodes."]
    lines.append(
        f"{'Leader' if tied > 1 else 'Winner'}, in winner.yaml: {label(winner['params'])}."
    )
    if (fresh := winner["confirmation"]) is not None:
        lines.append(
            f"In {len(fresh['runs'])} runs on fresh seeds and episodes its "
            f"{'normalised ' * bool(summary['overall'])}interquartile mean "
            f"is {number(fresh['iqm'])} "
            f"({interval(fresh)}), and {fresh['divergence_rate']:.0%} diverged."
        )
    return lines


def _tuning(summary: Row) -> list[str]:
    if (tuning := summary.get("tuning")) is None:
        return []
    best, first = number(tuning["best"]), number(tuning["first"])
    if tuning["goal"] == "return":
        outcome = f"The winner scored {best}, and the first settings {first}."
    elif tuning["best"] is None:
        outcome = "None held stop.return on all its seeds, so the winner is only the nearest."
    else:
        others = "did not" if tuning["first"] is None else f"did from {first} s"
        outcome = f"The winner held stop.return from {best} s, and the first settings {others}."
    shares = [f"{key} {share:.0%}" for key, share in list(tuning["importance"].items())[:5]]
    return [
        f"{tuning['trials']:,} trials, of which {tuning['stopped_early']:,} were stopped early.",
        outcome,
        f"Winner, in winner.yaml: {label(summary['winner']['params']) or 'the first settings'}.",
        f"The {len(summary['runs'])} runs above are its own, on fresh seeds and episodes.",
        *([f"What mattered: {', '.join(shares)}."] if shares else []),
    ]


def _warnings(runs: list[Row]) -> list[str]:
    """Each kind once, for the run that fell furthest."""
    kinds: dict[str, list[tuple[Row, str]]] = defaultdict(list)
    for run in runs:
        for text in run["warnings"]:
            kinds[re.split(r"[:,]", text)[0] if "log" not in text else text].append((run, text))
    lines = []
    for found in kinds.values():
        run, text = max(found, key=lambda x: (x[0]["return"] or 0) - (x[0]["final_return"] or 0))
        subject = f" ({len(found):,} of {len(runs):,} runs, such as run {run['id']})"
        lines.append(f"Warning{subject if len(runs) > 1 else ''}: {text}")
    return lines


def _divergence(runs: list[dict[str, Any]]) -> list[str]:
    diverged = [run for run in runs if run["status"] == "diverged"]
    if not diverged:
        return []
    run = diverged[0]
    subject = f"{len(diverged):,} of {len(runs):,} runs diverged. Run {run['id']}"
    return [
        f"{subject if len(runs) > 1 else 'The run'} diverged at iteration {run['diverged_at']:,}: "
        f"{run['cause']}. Its best policy is kept. Likely remedy: {run['remedy']}."
    ]
