"""`python -m dpgjax evaluate | rollout | export | report`: what to do with a run folder."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dpgjax.cli.train import exit_status, parse_arguments
from dpgjax.config.experiment import flatten_each, parse_overrides
from dpgjax.errors import InputError
from dpgjax.store.folder import Folder, replacing


def _policy_and_env(options: argparse.Namespace) -> tuple[Any, Any, Any]:
    """(policy, env, config), with the overrides applied to the run's env and evaluation."""
    changes = flatten_each(parse_overrides(options.overrides))
    for key in changes:
        if not key.startswith(("env.", "eval.test_episodes", "eval.seed")):
            raise InputError(f"{key}: only env.*, eval.test_episodes and eval.seed apply here")
    from dpgjax.core.trees import replace
    from dpgjax.search.plan import Loader
    from dpgjax.store.policies import load_policy

    config = Folder(options.folder).run_config(options.run)
    if changes.get("env.name", config.env.name) != config.env.name:
        config = config.replace({"env.params": {}})
    config = config.replace(changes)
    policy, env = load_policy(options.folder, options.run, options.which), Loader().env(config)
    if env is None:
        raise InputError("env.name: this run has no env. Add env.name=...")
    if not env.layout.fits(policy.layout):
        raise InputError(f"env.name: the env has {env.layout}, and the policy {policy.layout}")
    if any(key.startswith("env.") for key in changes):
        policy = replace(policy, limits=env.action_bounds())
    return policy, env, config


def _output(options: argparse.Namespace, default_name: str, suffixes: Sequence[str]) -> Path:
    """A file that the user names is not overwritten unasked. The run's own may be made again."""
    if options.out is None:
        return Folder(options.folder).path / default_name
    if options.out.suffix.lower() not in suffixes:
        raise InputError(f"--out: {options.out.name} should end in {' or '.join(suffixes)}")
    if options.out.exists() and not options.force:
        raise InputError(f"--out: {options.out} exists. Add --force to replace it")
    return options.out


def evaluate(options: argparse.Namespace) -> None:
    """Print a saved policy's return, as JSON. Overrides change the env: env.params.g=12."""
    policy, env, config = _policy_and_env(options)
    import jax
    import numpy as np

    from dpgjax.config.build import episode_counts
    from dpgjax.search.results import strict
    from dpgjax.training.loop import score, test_keys

    keys = test_keys(config.eval.seed, episode_counts(config, env)[1])
    size = min(len(keys), 1024)
    scores = np.concatenate(
        [jax.jit(score)(env, policy, keys[i : i + size]).returns for i in range(0, len(keys), size)]
    )
    result = {
        "return": scores.mean(dtype=float),
        "standard_error": scores.std(dtype=float) / np.sqrt(max(1, len(scores) - 1)),
        "min": scores.min(),
        "max": scores.max(),
    }
    print(json.dumps(strict({k: float(v) for k, v in result.items()} | {"episodes": len(scores)})))


def rollout(options: argparse.Namespace) -> None:
    """Draw one episode as a PNG. eval.seed=N picks another start."""
    path = _output(options, "rollout.png", [".png"])
    policy, env, config = _policy_and_env(options)
    from dpgjax.report.rollout_plot import draw_rollout
    from dpgjax.store.policies import load_value

    value = load_value(options.folder, options.run)
    picture = draw_rollout(env, policy, value, config.eval.seed, config.env.name)
    with replacing(path) as file:
        file.write(picture)
    print(path)


def export(options: argparse.Namespace) -> None:
    """Write a saved policy as ONNX, or as a jax.export artifact."""
    is_jax = options.out is not None and options.out.suffix == ".jax"
    kind = options.format or ("jax" if is_jax else "onnx")
    path = _output(
        options,
        f"policy.{kind}",
        [
            f".{kind}",
            options.out.suffix
            if options.format and options.out and options.out.suffix not in (".onnx", ".jax", ".c")
            else f".{kind}",
        ],
    )
    from dpgjax.export.graphs import export_jax, export_onnx
    from dpgjax.store.policies import load_policy

    policy = load_policy(options.folder, options.run, options.which)
    (export_onnx if kind == "onnx" else export_jax)(policy, path)
    print(path)


def report(options: argparse.Namespace) -> None:
    """Make report.html and learning_curve.png again."""
    from dpgjax.report.page import write_report

    folder = Folder(options.folder)
    write_report(folder, options.tensorboard)
    print(folder.path / "report.html")


COMMANDS = {command.__name__: command for command in (evaluate, rollout, export, report)}


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m dpgjax {name}", description=COMMANDS[name].__doc__)
    parser.add_argument("folder", help="a run folder")
    if name == "report":
        parser.add_argument("--tensorboard", action="store_true", help="also write its events")
        return parser
    parser.add_argument("--run", type=int, help="which run (default: the top-ranked)")
    parser.add_argument("--which", choices=("best", "last"), default="best", help="which iterate")
    if name == "export":
        parser.add_argument("--format", choices=("onnx", "jax"), help="default: by --out, or onnx")
    else:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help="env.* and eval.*")
    if name != "evaluate":
        parser.add_argument("--out", type=Path, help="the file (default: in the run folder)")
        parser.add_argument("--force", action="store_true", help="replace --out if it exists")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    listing = "\n".join(f"  {name:10}{command.__doc__}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "python -m dpgjax",
        description=f"To train, run python -m dpgjax.train. On a run folder:\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see COMMAND --help")
    chosen = parser.parse_args(arguments)

    def command() -> int:
        options = parse_arguments(_parser(chosen.command), chosen.arguments)
        precision = Folder(options.folder).read_manifest().precision
        import jax

        with jax.enable_x64(precision == "float64" and chosen.command != "export"):
            COMMANDS[chosen.command](options)
        return 0

    return exit_status(command)
