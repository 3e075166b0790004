"""A run folder: its manifest, its lock, and files that are replaced whole or not at all."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock

from dpgjax.config.experiment import Config, load_config, read_source
from dpgjax.config.yaml_text import dump_yaml
from dpgjax.errors import InputError, RunError
from dpgjax.store import migrations

FORMAT = 2
MANIFEST, TUNING = "run.json", "tuning.json"
OWNED = (
    MANIFEST, "config.yaml", "summary.json", "metrics.csv", "learning_curve.png", "report.html",
    "winner.yaml", "checkpoints", "policies", "tensorboard", TUNING,
)  # fmt: skip


class Manifest(NamedTuple):
    """What is fixed when a folder is made, so that a resume needs no rule to stay the same.

    Run i is configuration i // seeds, with seed `seeds[i]`.
    """

    config: dict[str, Any]
    configurations: list[dict[str, Any]]  # the swept keys' values
    seeds: list[int]
    batches: list[list[int]]  # the runs that train, and are saved, together
    layouts: list[Any]  # of each batch
    precision: str
    data_checksums: list[int]
    envs: list[dict[str, Any] | None] | None  # what each group's env was; format 1 did not say
    home: str | None  # where the folder was, so that paths can follow it when a project moves

    def load_config(self) -> Config:
        return load_config(self.config)

    def configuration_of(self, run: int) -> int:
        return run // self.config["seeds"]


def batch_name(index: int) -> str:
    return f"cohort-{index:04d}"


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    @property
    def holds_a_run(self) -> bool:
        return os.path.exists(self.path / MANIFEST)

    @property
    def quoted(self) -> str:
        """For a command that the user may paste into a shell."""
        return shlex.quote(str(self.path))

    def check_unused(self) -> None:
        if self.holds_a_run:
            raise InputError(
                f"--out: {self.path} already holds a run. Add --resume, or choose another folder"
            )
        for name in OWNED:
            if os.path.exists(self.path / name):
                raise InputError(f"--out: {self.path} already holds a {name}, which would be lost")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process dies, so none is ever stale."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"--out: {self.path} is in use by another process") from None
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.path}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except OSError as error:
            raise InputError(f"{self.path / name}: {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"{self.path / name}: it is damaged ({error})") from None

    def read_manifest(self) -> Manifest:
        if not self.holds_a_run:
            raise InputError(f"{self.path}: not a run folder, as it has no {MANIFEST}")
        stored = self.read_json(MANIFEST)
        if stored.get("format") == 1:
            stored = migrations.manifest_from_1(stored)
        elif stored.get("format") != FORMAT:
            raise InputError(
                f"{self.path}: its format is {stored.get('format')}, and this dpgjax reads "
                f"formats up to {FORMAT}. Upgrade dpgjax"
            )
        return Manifest(*(stored[field] for field in Manifest._fields))

    def read_summary(self) -> dict[str, Any]:
        summary = self.read_json("summary.json")
        return migrations.summary_from_1(summary) if summary.get("format") == 1 else summary

    def read_config(self) -> dict[str, Any]:
        """config.yaml, which the user may have edited."""
        manifest, path = self.read_manifest(), self.path / "config.yaml"
        if not path.exists():
            return manifest.config
        is_old = self.read_json(MANIFEST)["format"] == 1
        values = read_source(path)
        return migrations.config_from_1(values, manifest.config) if is_old else values

    def chosen_run(self, run: int | None) -> int:
        """By default, the top-ranked."""
        count = len(self.read_manifest().seeds)
        if run is None and count > 1:
            if not (self.path / "summary.json").exists():
                raise InputError(f"{self.path} is unfinished, so it has no ranking. Add --run")
            run = self.read_summary()["top_run"]
            if run is None:
                raise InputError(f"{self.path}: no run was scored, so none is the best. Add --run")
        if not 0 <= (run or 0) < count:
            raise InputError(f"run: {self.path} has runs 0 to {count - 1}, not {run}")
        return run or 0

    def run_config(self, run: int | None) -> Config:
        """The config that would repeat one run alone."""
        manifest, run = self.read_manifest(), self.chosen_run(run)
        params = manifest.configurations[manifest.configuration_of(run)]
        return manifest.load_config().single(params | {"seed": manifest.seeds[run], "seeds": 1})

    def write_manifest(self, manifest: Manifest) -> None:
        text = json.dumps({"format": FORMAT, **manifest._asdict()}) + "\n"
        files = [(MANIFEST, text), ("config.yaml", dump_yaml(manifest.config))]
        # A new folder's manifest comes first, to mark it. Else it vouches for the config.
        for name, content in reversed(files) if self.holds_a_run else files:
            self.write_text(name, content)

    def write_text(self, name: str, text: str) -> None:
        with replacing(self.path / name) as file:
            file.write(text.encode())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}. Earlier files are intact") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
