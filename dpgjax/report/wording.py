"""A summary in words and table cells, shared by the terminal and the report."""

from typing import Any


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


def ranking_rows(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    ranking = summary["ranking"]
    header = ["rank", *ranking[0]["params"], "IQM return", "95% interval", "diverged"]
    tie = sum(row["tied"] for row in ranking) > 1
    return header, [
        [
            f"{'=' * (tie and row['tied'])}{row['rank']}",
            *map(setting, row["params"].values()),
            number(row["iqm"]),
            interval(row),
            f"{row['divergence_rate']:.0%}",
        ]
        for row in ranking
    ]


def findings(summary: dict[str, Any]) -> list[str]:
    violated = summary["runs"][summary["top_run"]].get("violated", [])
    return [
        *_verdict(summary),
        *_divergence(summary["runs"]),
        *(f"Violated at the last iterate. {name}." for name in violated),
    ]


def _verdict(summary: dict[str, Any]) -> list[str]:
    top, ranking, winner = (
        summary["runs"][summary["top_run"]],
        summary["ranking"],
        summary["winner"],
    )
    subject = "Return" if len(summary["runs"]) == 1 else f"Top run {top['id']}: return"
    lines = [
        f"{subject} {number(top['return'])} at iteration {top['best_iteration']:,}, the best; "
        f"{number(top['final_return'])} at the last."
    ]
    if top["return"] is None and top["status"] == "ok":
        lines = ["No return: there is no env.name to evaluate in."]
    if winner is None:
        return lines
    tied = sum(row["tied"] for row in ranking)
    if ranking[0]["low"] is None:
        lines.append("With under 3 seeds the leaders cannot be told apart. Raise seeds.")
    elif tied > 1:
        lines.append(
            f"The {tied:,} marked = cannot be told apart: their intervals meet the first's."
        )
    else:
        lines.append("The first is clear of the rest: no other interval meets its own.")
    lines.append(f"Winner, in winner.yaml: {label(winner['params'])}.")
    if (fresh := winner["confirmation"]) is not None:
        lines.append(
            f"On {len(fresh['runs'])} fresh seeds its IQM is {number(fresh['iqm'])} "
            f"({interval(fresh)}), and {fresh['divergence_rate']:.0%} diverged."
        )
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
