"""A run folder: its manifest, its lock, and files that are replaced whole or not at all."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock

from dpgjax.config.experiment import Config, load_config
from dpgjax.config.yaml_text import dump_yaml
from dpgjax.errors import InputError, RunError

FORMAT = 1
MANIFEST = "run.json"
OWNED = (
    MANIFEST, "config.yaml", "summary.json", "metrics.csv", "learning_curve.png", "report.html",
    "winner.yaml", "checkpoints", "policies", "tensorboard",
)  # fmt: skip


class Manifest(NamedTuple):
    """What is fixed when a folder is made, so that a resume needs no rule to stay the same.

    Run i is configuration i // seeds, with seed `seeds[i]`.
    """

    config: dict[str, Any]
    configurations: list[dict[str, Any]]  # the swept keys' values
    seeds: list[int]
    cohorts: list[list[int]]  # the runs that train, and are saved, together
    layouts: list[Any]  # of each cohort
    precision: str
    data_checksums: list[int]

    def load_config(self) -> Config:
        return load_config(self.config)

    def configuration_of(self, run: int) -> int:
        return run // self.config["seeds"]


def cohort_name(index: int) -> str:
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
        if stored.get("format") != FORMAT:
            raise InputError(
                f"{self.path}: its format is {stored.get('format')}, and this dpgjax reads "
                f"format {FORMAT}. Upgrade dpgjax"
            )
        return Manifest(*(stored[field] for field in Manifest._fields))

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_text(MANIFEST, json.dumps({"format": FORMAT, **manifest._asdict()}) + "\n")
        self.write_text("config.yaml", dump_yaml(manifest.config))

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
