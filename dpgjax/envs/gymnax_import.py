"""gymnax, imported without the plotting libraries that only its renderers use.

They take three times as long to import as JAX does, and longer than most runs take to train.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_PLOTTING = ("matplotlib", "matplotlib.pyplot", "matplotlib.colors", "seaborn")


class _Deferred(ModuleType):
    """Stands in while gymnax is imported, and imports the real module when a renderer uses it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            submodule = sys.modules.get(f"{self.__name__}.{name}")
            if submodule is not None:
                return submodule
            _withdraw_stand_ins()  # needed sooner than expected
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw_stand_ins() -> None:
    for name in _PLOTTING:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]


for _name in _PLOTTING:
    sys.modules.setdefault(_name, _Deferred(_name))
try:
    import gymnax
    from gymnax.environments import environment, spaces
finally:
    _withdraw_stand_ins()

__all__ = ["environment", "gymnax", "spaces"]
