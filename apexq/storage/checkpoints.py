"""The files under `checkpoints/`. docs/architecture.md gives the format."""

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from apexq.settings.values import Settings
from apexq.storage import tensor_files
from apexq.storage.files import reading, writing
from apexq.storage.records import Score, Totals
from apexq.storage.tensor_files import Damaged, Metadata
from apexq_core.chunk import ROW, Blocks
from apexq_core.errors import InputError
from apexq_core.messages import Arrays, Cut, Page, Version, Weights

Choice = Literal["best", "latest"]

_PRIORITIES = "replay.td_error"


class Segment(NamedTuple):
    """A file that holds chunks `first` to `end - 1`. It never changes, and checkpoints share it."""

    name: str
    first: int
    end: int


@dataclass(frozen=True)
class SavedReplay:
    cut: Cut
    segments: Sequence[Segment]


@dataclass(frozen=True)
class Checkpoint:
    learner: Weights
    totals: Totals = field(default_factory=Totals)
    settings: Settings = field(default_factory=dict)
    replay: SavedReplay | None = None

    def network(self, name: str) -> Arrays:
        """Empty if it has none of that name."""
        arrays, prefix = self.learner.arrays, f"{name}."
        return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


class Checkpoints:
    def __init__(
        self, run: Callable[[], Path], notice: Callable[[str], None], upgrade: Callable[[Metadata], Metadata]
    ) -> None:
        """`run` gives the run's folder, which may move."""
        self._run, self._notice, self._upgrade = run, notice, upgrade
        self._pruning = threading.Lock()

    @property
    def path(self) -> Path:
        return self._run() / "checkpoints"

    @property
    def best_path(self) -> Path:
        return self.path / "best.safetensors"

    def files(self) -> list[Path]:
        """Oldest first."""
        with suppress(FileNotFoundError), reading(self.path):
            return sorted(path for path in self.path.iterdir() if path.match("update-*.safetensors"))
        return []

    def settings(self) -> Settings | None:
        """Those of the newest checkpoint whose header says, at the cost of reading only that."""
        with suppress(InputError):
            for path in [*reversed(self.files()), self.best_path]:
                with suppress(Damaged, InputError):
                    if saved := tensor_files.peek(path, "settings"):
                        return saved
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """Its segments must be saved first."""
        learner, replay = checkpoint.learner, checkpoint.replay
        arrays, metadata = dict(learner.arrays), learner.version._asdict()
        metadata |= {
            "totals": checkpoint.totals._asdict(),
            "settings": checkpoint.settings,
        }
        if replay is not None:
            arrays[_PRIORITIES] = replay.cut.td_error
            metadata["replay"] = {"oldest": replay.cut.oldest, "random_state": replay.cut.random_state}
            metadata["segments"] = replay.segments
        tensor_files.save(self.path / f"update-{learner.version.update:012d}.safetensors", arrays, metadata)

    def latest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest that is sound, or None if none was saved.

        Only the run's own process may `set_aside` damaged ones, which would otherwise outrank its next.
        """
        damaged: dict[Path, Damaged] = {}
        with self._pruning:
            for path in reversed(self.files()):
                try:
                    checkpoint = _checkpoint(*self._load(path))
                except Damaged as error:
                    damaged[path] = error
                    continue
                for bad, reason in damaged.items():
                    self._notice(f"{bad} is damaged ({reason}); using {path.name}")
                    if set_aside:
                        bad.replace(bad.with_suffix(".damaged"))
                return checkpoint
        for bad, reason in damaged.items():
            raise InputError(f"{bad} is damaged ({reason}), and no checkpoint before it is sound")
        return None

    def prune(self, keep: int) -> None:
        """Delete old checkpoints, and the segments that no other needs."""
        with self._pruning:
            for old in self.files()[:-keep]:
                old.unlink()
            needed: set[str] = set()
            for path in self.files():
                try:
                    needed.update(name for name, *_ in tensor_files.peek(path, "segments") or [])
                except Damaged:
                    pass
                except InputError:  # it cannot be read now, and may need any of them
                    return
            for path in (self.path / "replay").glob("*.safetensors"):
                if path.stem not in needed:
                    path.unlink()

    def save_segment(self, page: Page) -> Segment:
        segment = Segment(secrets.token_hex(8), page.first, page.first + len(page.blocks))
        arrays = {
            "frames": np.frombuffer(page.blocks.data, np.uint8),
            "ends": page.blocks.ends,
            "rows": page.rows.view(np.uint8),
        }
        with writing(self.path):
            (self.path / "replay").mkdir(exist_ok=True)
        tensor_files.save(self.segment_path(segment), arrays, {})
        return segment

    def segment(self, segment: Segment, row: np.dtype = ROW) -> Page:
        """Raises Damaged."""
        path = self.segment_path(segment)
        try:
            arrays, _ = tensor_files.load(path)
        except Damaged as error:
            raise Damaged(f"{path} is damaged ({error})") from None
        return Page(
            segment.first, Blocks(arrays["frames"].tobytes(), arrays["ends"]), arrays["rows"].view(row)
        )

    def save_best(self, policy: Weights, score: Score, settings: Settings) -> None:
        metadata = policy.version._asdict() | {"score": score._asdict(), "settings": settings}
        tensor_files.save(self.best_path, policy.arrays, metadata)

    def best(self) -> tuple[Weights, Score | None] | None:
        with reading(self.best_path):
            if not self.best_path.exists():
                return None
        try:
            arrays, metadata = self._load(self.best_path)
        except Damaged as error:
            self._notice(f"{self.best_path} is damaged ({error}), and is not used")
            return None
        return _weights(arrays, metadata), metadata["score"] and Score(**metadata["score"])

    def policy(self, choice: Choice) -> tuple[Choice, Weights]:
        """The weights to play with. A run that was never evaluated has only its latest."""
        if choice == "best" and (best := self.best()):
            return "best", best[0]
        if (checkpoint := self.latest()) is None:
            raise InputError(f"{self.path.parent} has no checkpoint yet")
        arrays = checkpoint.network("average") or checkpoint.network("online")
        return "latest", Weights(checkpoint.learner.version, arrays)

    def segment_path(self, segment: Segment) -> Path:
        return self.path / "replay" / f"{segment.name}.safetensors"

    def _load(self, path: Path) -> tuple[Arrays, Metadata]:
        arrays, metadata = tensor_files.load(path)
        return arrays, self._upgrade(metadata)


def _weights(arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Weights:
    return Weights(Version(metadata["incarnation"], metadata["update"]), arrays)


def _checkpoint(arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Checkpoint:
    replay = None
    if "replay" in metadata:
        cut = Cut(td_error=arrays.pop(_PRIORITIES), **metadata["replay"])
        replay = SavedReplay(cut, [Segment(*each) for each in metadata["segments"]])
    return Checkpoint(_weights(arrays, metadata), Totals(**metadata["totals"]), metadata["settings"], replay)
