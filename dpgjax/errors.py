"""The errors that users see, and the phrases that their messages share."""

import difflib
import importlib
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Something the user gave is wrong. The command line prints the message and exits 2."""


class RunError(RuntimeError):
    """A run could not go on, for a reason that the message gives. The command line exits 1."""


class Interrupted(RunError):
    """A signal stopped the run."""


class EnvError(RunError):
    """A host env failed. `run` is the state just before, if the failure came mid-call."""

    run: Any = None


def near(word: str, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[nearest[0]] if nearest else None


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them if none is near."""
    nearest = near(word, known)
    if nearest is not None:
        return f"Did you mean {nearest}?"
    return f"Known: {', '.join(sorted(known)) or 'none'}." if len(known) <= 40 else "See --help."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that only the named extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the {extra} extra ({error}). "
            f'In the dpgjax checkout, run: pip install ".[{extra}]"'
        ) from error
