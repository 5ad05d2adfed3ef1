"""The files of a run. Only the driver writes them; docs/architecture.md gives the format."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

import safetensors
import safetensors.numpy

from apexq import settings
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.messages import Version, Weights

FORMAT = 1

Choice = Literal["best", "latest"]


class FolderTaken(InputError):
    pass


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._config = path / "config.yaml"
        self._checkpoints = path / "checkpoints"
        self._best = self._checkpoints / "best.safetensors"

    @classmethod
    def create(cls, path: Path, config: Config) -> Self:
        """In a folder that is missing or empty. Of two runs that race for it, one gets FolderTaken."""
        folder = cls(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise FileExistsError
            with folder._config.open("x", encoding="utf-8") as file:
                file.write(settings.to_yaml(config))
            folder._checkpoints.mkdir()
        except FileExistsError:
            raise FolderTaken(f"{path} already exists; choose another --out") from None
        except OSError as error:
            raise InputError(f"cannot create the run folder {path}: {error.strerror}") from None
        return folder

    @classmethod
    def create_under(cls, parent: Path, config: Config) -> Self:
        """With a new name, made of the game and the time."""
        if os.path.lexists(parent) and not parent.is_dir():
            raise InputError(f"{parent} is not a folder; choose a run folder with --out")
        name = f"{config.env.id}-{time.strftime('%Y%m%d-%H%M%S')}"
        number = 1
        while True:
            with suppress(FolderTaken):
                return cls.create(parent / (f"{name}-{number}" if number > 1 else name), config)
            number += 1

    def discard(self) -> None:
        """Empty the folder of a run that never started, so that the same command can be tried again."""
        self._checkpoints.rmdir()
        self._config.unlink()

    def settings(self) -> settings.Settings:
        if not self._config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.yaml")
        return settings.from_file(self._config)

    def append_metrics(self, line: dict[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def write_summary(self, summary: dict[str, Any]) -> None:
        _write_atomically(self.path / "summary.json", (json.dumps(summary, indent=2) + "\n").encode())

    def save_checkpoint(self, state: Weights, keep: int) -> None:
        _save(self._checkpoints / f"update-{state.version.update:012d}.safetensors", state)
        for old in self._saved()[:-keep]:
            old.unlink()

    def save_best(self, policy: Weights) -> None:
        _save(self._best, policy)

    def latest_checkpoint(self) -> Weights:
        if not (saved := self._saved()):
            raise InputError(f"{self.path} has no checkpoint yet")
        return _load(saved[-1])

    def policy(self, choice: Choice) -> tuple[Choice, Weights]:
        """The weights to play with. A run that was never evaluated has only its latest."""
        if choice == "best" and self._best.exists():
            return "best", _load(self._best)
        state = self.latest_checkpoint()
        prefix = "average." if any(name.startswith("average.") for name in state.arrays) else "online."
        arrays = {
            name.removeprefix(prefix): array
            for name, array in state.arrays.items()
            if name.startswith(prefix)
        }
        return "latest", Weights(state.version, arrays)

    def _saved(self) -> list[Path]:
        return sorted(self._checkpoints.glob("update-*.safetensors"))


def _save(path: Path, weights: Weights) -> None:
    metadata = {name: str(value) for name, value in {"format": FORMAT, **weights.version._asdict()}.items()}
    _write_atomically(path, safetensors.numpy.save(weights.arrays, metadata))


def _load(path: Path) -> Weights:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != str(FORMAT):
                raise InputError(
                    f"{path} has format {metadata.get('format')}; this apexq reads format {FORMAT}"
                )
            version = Version(int(metadata["incarnation"]), int(metadata["update"]))
            return Weights(version, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read the checkpoint {path}: {error}") from None


def _write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
