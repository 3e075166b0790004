"""The user's own code, named as `module:attribute`."""

import contextlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from dpgjax.errors import InputError

LIVE = "live:"  # marks where a saved config had an object, and not its name
_LIBRARIES = {"dpgjax", "jax", "flax", "gymnax", "gymnasium", "numpy", *sys.stdlib_module_names}


@contextlib.contextmanager
def blamed_on(subject: str) -> Iterator[None]:
    """Report whatever the user's code raises as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{subject}: {described(error)}") from error


def described(error: BaseException) -> str:
    """The error in one line, with the last place in the user's own code that it passed through."""
    first_line = str(error).strip().partition("\n")[0]
    own = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]
    return f"{type(error).__name__}: {first_line}".removesuffix(": ") + "".join(own[-1:])


def resolve(reference: Any, key: str) -> Any:
    """The object that a `module:attribute` string names. Anything else is returned as it is."""
    if not isinstance(reference, str):
        return reference
    if reference.startswith(LIVE):
        raise InputError(
            f"{key}: the run was given a live {reference.removeprefix(LIVE)}, which its "
            "folder cannot "
            f"hold. Give it again, or name it as {key}=module:attribute"
        )
    if ".py:" in reference:
        raise InputError(f"{key}: name the module, not its file: {reference.replace('.py:', ':')}")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with blamed_on(f"{key}: cannot import {reference}"):
        return pkgutil.resolve_name(reference)
