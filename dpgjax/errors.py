"""The error that bad input raises, and the phrases that its messages share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Something the user gave is wrong. The command line prints the message and exits 2."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_lower[nearest[0]]}?"
    return f"Known: {', '.join(sorted(by_lower.values()))}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that only the named extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the {extra} extra ({error}). "
            f'In the dpgjax checkout, run: pip install ".[{extra}]"'
        ) from error
