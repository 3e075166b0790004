"""What `run` and `tune` return. Importing it loads no JAX."""

import os
from pathlib import Path
from typing import Any

from dpgjax.config.experiment import Config, Overrides, flatten
from dpgjax.plugins import LIVE
from dpgjax.report.wording import findings
from dpgjax.store.folder import Folder


class Summary(dict[str, Any]):
    """summary.json as a dict, with the run folder under "folder"."""

    def __init__(self, summary: dict[str, Any], folder: Folder, config: Config) -> None:
        super().__init__(summary, folder=str(folder.path))
        self._folder = folder
        recorded = flatten(config.as_plain()).items()
        self._objects = {key: config.lookup(key) for key, x in recorded if str(x).startswith(LIVE)}

    def __repr__(self) -> str:
        count = len(self["runs"])
        return "\n".join([f"{count:,} run{'s' * (count > 1)} in {self['folder']}", *findings(self)])

    def policy(self, run: int | None = None, which: Any = "best") -> Any:
        """As `load_policy` gives it."""
        from dpgjax.store.policies import load_policy

        return load_policy(self["folder"], run, which, self._objects)

    def table(self) -> Any:
        """metrics.csv as a pandas DataFrame, with the seed and the swept keys on each row."""
        import pandas as pd

        runs = pd.DataFrame(
            [{"run": x["id"], "seed": x["seed"], **x["params"]} for x in self["runs"]]
        )
        return runs.merge(pd.read_csv(self._folder.path / "metrics.csv"), on="run")

    def evaluate(self, overrides: Overrides = (), run: int | None = None) -> dict[str, Any]:
        """The best iterate's scores, as `python -m dpgjax evaluate` prints them."""
        from dpgjax.api.trained import Trial

        config = self._folder.run_config(run).replace(self._objects)
        return Trial(self.policy(run), config, overrides).evaluate()

    def export(self, path: str | os.PathLike[str], run: int | None = None) -> None:
        """The best iterate, as a .c, .onnx or .jax file."""
        from dpgjax.export.files import export

        export(self.policy(run), Path(path).expanduser())
