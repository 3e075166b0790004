"""The user's own code, named as `module:attribute`."""

import contextlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

from dpgjax.errors import InputError


@contextlib.contextmanager
def blamed_on(subject: str) -> Iterator[None]:
    """Report whatever the user's code raises as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(f"{subject}: {type(error).__name__}: {first_line}") from error


def resolve(reference: Any, key: str) -> Any:
    """The object that a `module:attribute` string names. Anything else is returned as it is."""
    if not isinstance(reference, str):
        return reference
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with blamed_on(f"{key}: cannot import {reference}"):
        return pkgutil.resolve_name(reference)
