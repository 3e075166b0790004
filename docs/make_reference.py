"""Writes reference.md from the source: python docs/make_reference.py."""

import inspect
import json
from pathlib import Path

import dpgjax
from dpgjax.api.result import Result
from dpgjax.api.summary import Summary
from dpgjax.config.defaults import PROFILES, TWINS
from dpgjax.config.experiment import Config, plain
from dpgjax.config.schema import choices, dotted_fields

PATH = Path(__file__).with_name("reference.md")
METHODS = {
    "Agent": ["init", "update", "explorer", "rescaled", "metrics"],
    "Algorithm": ["init", "step", "advance", "env_steps"],
    "Network": ["of"],
    "Policy": ["initial_carry", "step", "actions"],
    "Result": ["table", "evaluate", "export", "save"],
    "Settings": ["replace"],
    "Source": ["env_steps", "warm_up", "open", "draw"],
    "Summary": ["policy", "table", "evaluate", "export"],
}


def call(name, function):
    """A signature without its annotations."""
    parameters = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(function).parameters.values()
        if one.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def entry(name, item):
    is_class = isinstance(item, type)
    lines = [f"### {f'`{name}`' if is_class else call(name, item)}", "", inspect.getdoc(item), ""]
    for method in METHODS.get(name, []):
        text = " ".join(inspect.getdoc(getattr(item, method)).split())
        lines.append(f"- {call(method, getattr(item, method))}: {text}")
    return "\n".join(lines).rstrip()


def key_row(key, field):
    def cell(value):
        return f"`{json.dumps(plain(value))}`".replace('"', "")

    default = cell(field.get_default(call_default_factory=True))
    profiles = PROFILES | {"twins": TWINS}
    others = [f"{name}: {cell(own[key])}" for name, own in profiles.items() if key in own]
    options = f" One of: {', '.join(choices(field))}." if choices(field) else ""
    text = (field.description + options).replace("|", "\\|")
    return f"| `{key}` | {'<br>'.join([default, *others])} | {text} |"


def reference():
    names = {name: getattr(dpgjax, name) for name in sorted(dpgjax.__all__, key=str.lower)}
    entries = [entry(*pair) for pair in (names | {"Result": Result, "Summary": Summary}).items()]
    rows = [key_row(*pair) for pair in sorted(dotted_fields(Config).items())]
    return "\n\n".join([
        "# Reference",
        "This page is made from the source by `docs/make_reference.py`.",
        "## Config keys",
        "The first default holds unless the algorithm brings its own. `null` is auto or off.",
        "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *rows]),
        "## Python",
        *entries,
    ]) + "\n"  # fmt: skip


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
