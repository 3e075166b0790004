"""`python -m dpgjax COMMAND`: tuning, and what to do with a run folder."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dpgjax.cli import train
from dpgjax.errors import InputError
from dpgjax.store.folder import Folder

PICTURES = (".png", ".svg", ".pdf")


def _output(options: argparse.Namespace, default_name: str, suffixes: Sequence[str] = ()) -> Path:
    """A file that the user names is not overwritten unasked. The run's own may be made again."""
    if options.out is None:
        return Folder(options.folder).path / default_name
    if suffixes and options.out.suffix.lower() not in suffixes:
        raise InputError(f"--out: {options.out.name} should end in {' or '.join(suffixes)}")
    if options.out.exists() and not options.force:
        raise InputError(f"--out: {options.out} exists. Add --force to replace it")
    return options.out


def _trial(options: argparse.Namespace) -> Any:
    from dpgjax.api.trained import Trial

    return Trial.of_folder(options.folder, options.overrides, options.run, options.which)


def evaluate(options: argparse.Namespace) -> None:
    """Print a saved policy's return, as JSON. Overrides change the env: env.params.g=12."""
    path, trial = _output(options, "", PICTURES), _trial(options)
    if options.out is not None and not trial.config.sweep:
        raise InputError("--out: it draws a map, so add a range: 'sweep.env.params.NAME=[1,2,3]'")
    found = trial.evaluate()
    print(json.dumps(found))
    if options.out is not None:
        from dpgjax.report.plots import return_map, save

        save(return_map(found["map"]), path)


def rollout(options: argparse.Namespace) -> None:
    """Draw one episode, or film it. eval.seed=N picks another start."""
    from dpgjax.store.policies import load_value

    path = _output(options, "rollout.png", (*PICTURES, ".mp4"))
    if path.suffix.lower() == ".mp4":
        _trial(options).film(path)
    else:
        _trial(options).draw(path, load_value(options.folder, options.run))
    print(path)


def export(options: argparse.Namespace) -> None:
    """Write a saved policy as C, as ONNX, or as a jax.export artifact."""
    from dpgjax.export import files
    from dpgjax.store.policies import load_policy

    path = _output(options, f"policy.{options.format or 'onnx'}")
    policy = load_policy(options.folder, options.run, options.which)
    files.export(policy, path, options.format)
    print("\n".join(filter(None, [str(path), files.linear_law(policy)])))


def report(options: argparse.Namespace) -> None:
    """Make report.html and learning_curve.png again."""
    from dpgjax.report.page import write_report

    folder = Folder(options.folder)
    write_report(folder, options.tensorboard, options.figures)
    for name in ["report.html", *["figures"] * bool(options.figures)]:
        print(folder.path / name)


COMMANDS = {command.__name__: command for command in (evaluate, rollout, export, report)}


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m dpgjax {name}", description=COMMANDS[name].__doc__)
    parser.add_argument("folder", help="a run folder")
    if name == "report":
        parser.add_argument("--tensorboard", action="store_true", help="also write its events")
        parser.add_argument(
            "--figures", choices=[x[1:] for x in PICTURES], help="also write each figure"
        )
        return parser
    parser.add_argument("--run", type=int, help="which run (default: the top-ranked)")
    parser.add_argument("--which", choices=("best", "last"), default="best", help="which iterate")
    if name == "export":
        parser.add_argument(
            "--format", choices=("onnx", "jax", "c"), help="default: by --out, or onnx"
        )
    else:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help="env.* and eval.*")
    parser.add_argument("--out", type=Path, help="the file, whose suffix gives its format")
    parser.add_argument("--force", action="store_true", help="replace --out if it exists")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    listing = "\n".join(f"  {name:10}{command.__doc__}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "python -m dpgjax",
        description=(
            f"  train     {train.PURPOSES['train']}\n  tune      "
            f"{train.PURPOSES['tune']}\n{listing}"
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=[*train.PURPOSES, *COMMANDS])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see COMMAND --help")
    chosen = parser.parse_args(arguments)
    if chosen.command in train.PURPOSES:
        return train.main(chosen.arguments, chosen.command)

    def command() -> int:
        options = train.parse_arguments(_parser(chosen.command), chosen.arguments)
        precision = Folder(options.folder).read_manifest().precision
        import jax

        with jax.enable_x64(precision == "float64"):  # the test episodes' starts depend on it
            COMMANDS[chosen.command](options)
        return 0

    return train.exit_status(command)
