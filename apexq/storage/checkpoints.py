"""The files under `checkpoints/`. docs/architecture.md gives the format."""

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from apexq.settings.values import Settings
from apexq.storage import tensor_files
from apexq.storage.records import Score, Totals
from apexq.storage.tensor_files import Damaged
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
    """Format 1 has the learner only."""

    learner: Weights
    totals: Totals | None = None
    settings: Settings | None = None
    replay: SavedReplay | None = None

    def network(self, name: str) -> Arrays:
        """Empty if it has none of that name."""
        arrays, prefix = self.learner.arrays, f"{name}."
        return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


class Checkpoints:
    def __init__(self, path: Path, notice: Callable[[str], None]) -> None:
        self.path, self._notice = path, notice
        self._best, self._segments = path / "best.safetensors", path / "replay"
        self._pruning = threading.Lock()

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("update-*.safetensors"))

    def save(self, checkpoint: Checkpoint) -> None:
        """Its segments must be saved first."""
        learner, replay = checkpoint.learner, checkpoint.replay
        arrays, metadata = dict(learner.arrays), learner.version._asdict()
        metadata |= {
            "totals": checkpoint.totals and checkpoint.totals._asdict(),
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
                    checkpoint = _checkpoint(*tensor_files.load(path))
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
                with suppress(Damaged):
                    needed.update(name for name, *_ in tensor_files.peek(path, "segments") or [])
            for path in self._segments.glob("*.safetensors"):
                if path.stem not in needed:
                    path.unlink()

    def save_segment(self, page: Page) -> Segment:
        segment = Segment(secrets.token_hex(8), page.first, page.first + len(page.blocks))
        arrays = {
            "frames": np.frombuffer(page.blocks.data, np.uint8),
            "ends": page.blocks.ends,
            "rows": page.rows.view(np.uint8),
        }
        tensor_files.save(self._segment_path(segment), arrays, {})
        return segment

    def segment(self, segment: Segment, row: np.dtype = ROW) -> Page:
        """Raises Damaged."""
        path = self._segment_path(segment)
        try:
            arrays, _ = tensor_files.load(path)
        except Damaged as error:
            raise Damaged(f"{path} is damaged ({error})") from None
        return Page(
            segment.first, Blocks(arrays["frames"].tobytes(), arrays["ends"]), arrays["rows"].view(row)
        )

    def save_best(self, policy: Weights, score: Score) -> None:
        tensor_files.save(self._best, policy.arrays, policy.version._asdict() | {"score": score._asdict()})

    def best(self) -> tuple[Weights, Score | None] | None:
        """Format 1 has no score here."""
        if not self._best.exists():
            return None
        try:
            arrays, metadata = tensor_files.load(self._best)
        except Damaged as error:
            self._notice(f"{self._best} is damaged ({error}), and is not used")
            return None
        return _weights(arrays, metadata), Score(**metadata["score"]) if "score" in metadata else None

    def policy(self, choice: Choice) -> tuple[Choice, Weights]:
        """The weights to play with. A run that was never evaluated has only its latest."""
        if choice == "best" and (best := self.best()):
            return "best", best[0]
        if (checkpoint := self.latest()) is None:
            raise InputError(f"{self.path.parent} has no checkpoint yet")
        arrays = checkpoint.network("average") or checkpoint.network("online")
        return "latest", Weights(checkpoint.learner.version, arrays)

    def _segment_path(self, segment: Segment) -> Path:
        return self._segments / f"{segment.name}.safetensors"


def _weights(arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Weights:
    return Weights(Version(metadata["incarnation"], metadata["update"]), arrays)


def _checkpoint(arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Checkpoint:
    replay, totals = None, metadata.get("totals")
    if "replay" in metadata:
        cut = Cut(td_error=arrays.pop(_PRIORITIES), **metadata["replay"])
        replay = SavedReplay(cut, [Segment(*each) for each in metadata["segments"]])
    return Checkpoint(
        _weights(arrays, metadata), totals and Totals(**totals), metadata.get("settings"), replay
    )
