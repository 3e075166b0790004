"""`python -m dpgjax.train`, and the exit statuses that every command shares."""

import argparse
import gc
import os
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import NoReturn

from dpgjax.api.runner import run
from dpgjax.api.tuning import tune
from dpgjax.config.experiment import Config, plain, shipped_names
from dpgjax.config.schema import choices, dotted_fields
from dpgjax.errors import InputError, RunError, near
from dpgjax.report.wording import setting


def run_as_process(command: Callable[[], int]) -> NoReturn:
    """Collecting the objects that imports and tracing leave alive took a fifth of a short run."""
    gc.set_threshold(100_000)
    status = command()
    gc.freeze()
    sys.exit(status)


def exit_status(command: Callable[[], int]) -> int:
    """0 done, 2 bad input, 1 anything else. With DPGJAX_DEBUG=1 errors keep their tracebacks."""
    try:
        return command()
    except (InputError, RunError, OSError, KeyboardInterrupt) as error:
        if os.environ.get("DPGJAX_DEBUG"):
            raise
        print(f"error: {str(error) or 'interrupted'}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def parse_arguments(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None
) -> argparse.Namespace:
    """Offers the right spelling for a key that was written as a flag."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    options, unknown = parser.parse_known_intermixed_args(words)
    if unknown and unknown[0].startswith("--"):
        key, equals, value = unknown[0][2:].partition("=")
        following = [*words[words.index(unknown[0]) + 1 :], "VALUE"][0]
        known = dotted_fields(Config)
        key = key if key.startswith(("env.params.", "sweep.")) else near(key, known) or key
        raise InputError(
            f"{unknown[0]}: no such option. Settings take no dashes: "
            f"write {key}={value if equals else following}"
        )
    return parser.parse_intermixed_args(words) if unknown else options


def key_listing() -> str:
    lines = ["keys, with their defaults (null is auto, where the text says so):"]
    fields = dotted_fields(Config)
    for key in sorted(fields, key=lambda key: not key.startswith("env.")):
        field = fields[key]
        default = setting(plain(field.get_default(call_default_factory=True)))
        default = default.lower() if default in ("True", "False") else default
        options = f"  ({' | '.join(choices(field))})" if choices(field) else ""
        lines += [f"  {key}={default}{options}", f"      {field.description}"]
    shipped = textwrap.fill(
        ", ".join(shipped_names()),
        96,
        initial_indent="  ",
        subsequent_indent="  ",
        break_on_hyphens=False,
    )
    return "\n".join(["shipped configs:", shipped, "", *lines])


PURPOSES = {
    "train": "Train a deterministic policy, or a sweep of them.",
    "tune": "Find good settings within stop.seconds, and train with them.",
}


def main(arguments: Sequence[str] | None = None, command: str = "train") -> int:
    parser = argparse.ArgumentParser(
        prog=f"python -m dpgjax {command}",
        description=PURPOSES[command],
        epilog=key_listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as actor.lr=3e-4")
    parser.add_argument("--config", metavar="FILE_OR_NAME", help="a YAML file or a shipped config")
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    parser.add_argument("--resume", action="store_true", help="go on from --out's last checkpoint")

    def train() -> int:
        options = parse_arguments(parser, arguments)
        summary = (run if command == "train" else tune)(
            options.config, options.overrides, out=options.out, resume=options.resume, progress=True
        )
        from dpgjax.report.terminal import print_summary
        from dpgjax.search.hosts import is_leader

        if is_leader():
            print_summary(summary)
        return 0 if any(one["status"] == "ok" for one in summary["runs"]) else 1

    return exit_status(train)
