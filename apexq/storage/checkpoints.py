"""The files under `checkpoints/`. docs/architecture.md gives the format."""

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from apexq.settings.values import Settings, validate
from apexq.storage import tensor_files
from apexq.storage.files import reading, writing
from apexq.storage.records import Score, Totals
from apexq.storage.tensor_files import Damaged, Metadata
from apexq_core.chunk import ROW, Blocks
from apexq_core.errors import InputError
from apexq_core.messages import Arrays, Cut, Page, Version, Weights

Choice = str | int | float  # "best", "latest", or the frames at which a policy was kept

_PRIORITIES = "replay.td_error"


class Segment(NamedTuple):
    """A file that holds chunks `first` to `end - 1`. It never changes, and checkpoints share it."""

    name: str
    first: int
    end: int


class Policy(NamedTuple):
    """Weights to play with, and how far the run had come when they were taken, if that is known."""

    name: str  # as `--checkpoint` takes it
    weights: Weights
    frames: int | None
    seconds: float | None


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

    @property
    def initial_path(self) -> Path:
        return self.path / "initial.safetensors"

    def save_initial(self, arrays: Arrays) -> None:
        """Those of the network that `init_from` gives."""
        named = {f"online.{name}": array for name, array in arrays.items()}
        tensor_files.save(self.initial_path, named, Version(0, 0)._asdict())

    def initial(self) -> Weights:
        try:
            return _weights(*self._load(self.initial_path))
        except Damaged as error:
            raise InputError(f"{self.initial_path} is damaged ({error})") from None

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

    def kept_policies(self) -> dict[int, Path]:
        """By their multiple of `checkpoint.policy_every_frames`, in order."""
        paths = sorted((self.path / "policies").glob(f"frames-{'[0-9]' * 12}.safetensors"))
        return {int(path.stem.removeprefix("frames-")): path for path in paths}

    def keep_policy(self, mark: int, policy: Weights, frames: int, seconds: float) -> None:
        with writing(self.path):
            (self.path / "policies").mkdir(exist_ok=True)
        metadata = policy.version._asdict() | {"frames": frames, "seconds": seconds}
        tensor_files.save(self.path / f"policies/frames-{mark:012d}.safetensors", policy.arrays, metadata)

    def discard_policies_after(self, frames: int) -> None:
        """Those that a resume has gone back behind. They stay, under another suffix."""
        for mark, path in self.kept_policies().items():
            if mark > frames:
                path.replace(path.with_suffix(".discarded"))

    def policy(self, choice: Choice) -> Policy:
        """A run that was never evaluated has no best, and gives its latest."""
        if choice not in ("best", "latest"):
            return self._kept_policy(choice)
        if choice == "best" and (best := self.best()):
            weights, score = best
            return Policy("best", weights, *((score.frames, score.seconds) if score else (None, None)))
        if (checkpoint := self.latest()) is None:
            raise InputError(f"{self.path.parent} has no checkpoint yet")
        arrays = checkpoint.network("average") or checkpoint.network("online")
        weights, totals = Weights(checkpoint.learner.version, arrays), checkpoint.totals
        frames = totals.env_steps * validate(checkpoint.settings).env.frame_skip
        return Policy("latest", weights, frames, round(totals.seconds, 2))

    def segment_path(self, segment: Segment) -> Path:
        return self.path / "replay" / f"{segment.name}.safetensors"

    def _kept_policy(self, choice: Choice) -> Policy:
        kept, mark = self.kept_policies(), None
        with suppress(TypeError, ValueError):
            mark = next((each for each in kept if each == float(choice)), None)
        if mark is None:
            marks = [f"{each:_}" for each in kept]
            listed = ", ".join(marks if len(marks) < 7 else [*marks[:3], "...", *marks[-2:]])
            raise InputError(
                f"checkpoint={choice!r}: should be 'best', 'latest' or the frames of a kept policy; "
                f"the run has {listed or 'none, as checkpoint.policy_every_frames would keep'}"
            )
        try:
            arrays, metadata = self._load(kept[mark])
        except Damaged as error:
            raise InputError(f"{kept[mark]} is damaged ({error})") from None
        return Policy(str(mark), _weights(arrays, metadata), metadata["frames"], metadata["seconds"])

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
