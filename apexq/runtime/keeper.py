"""Takes checkpoints while training goes on, and restores roles from them."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from typing import Any

from apexq.runtime.system import RoleDown, Sources
from apexq.settings import values as settings
from apexq.settings.scopes import KEYS
from apexq.storage.checkpoints import Checkpoint, SavedReplay, Segment
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from apexq.storage.tensor_files import Damaged
from apexq_core.chunk import Blocks, Chunks
from apexq_core.config import Config
from apexq_core.keys import Resume
from apexq_core.messages import Weights

Restore = Callable[[Chunks, dict[str, Any]], object]  # see ReplayServer.restore


class Keeper:
    """Saves, and restores of the replay, run in order on one background thread.

    Every replay that starts must be given to `restore_replay`, even in a new run.
    """

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self.settings = config.checkpoint, settings.of(config)
        self._on_policy, self._row = config.method.on_policy, config.method.row
        self._with_replay = config.checkpoint.replay and not self._on_policy
        self._folder, self._checkpoints = folder, folder.checkpoints
        self._thread = ThreadPoolExecutor(1, "keeper")
        self._saved: SavedReplay | None = None  # in the newest checkpoint
        self._segments: list[Segment] = []  # on disk, by the chunk numbers of the live replay

    def save(self, sources: Sources, totals: Callable[[int], Totals]) -> Future[int]:
        """`totals` takes the saved learner's updates, which are also the result."""
        return self._thread.submit(self._save, sources, totals)

    def restore_replay(self, restore: Restore) -> Future[None]:
        return self._thread.submit(self._restore_replay, restore)

    def learner_state(self) -> Weights | None:
        if (checkpoint := self._checkpoints.latest(set_aside=True)) is not None:
            return checkpoint.learner
        return self._checkpoints.initial() if self.settings["init_from"] else None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _save(self, sources: Sources, totals: Callable[[int], Totals]) -> int:
        try:
            state = sources.state()
            counted = totals(state.version.update)
            replay, segments = (self._saved if self._with_replay else None), self._segments
            if self._with_replay:
                with suppress(RoleDown):  # then the last replay that was saved stands
                    replay = self._save_replay(sources)
                    segments = list(replay.segments)
            self._checkpoints.save(Checkpoint(state, counted, self.settings, replay))
            self._saved, self._segments = replay, segments
            return state.version.update
        finally:
            self._checkpoints.prune(self._config.keep)

    def _save_replay(self, sources: Sources) -> SavedReplay:
        """Writes only the chunks that no segment holds yet."""
        cut = sources.cut()
        segments = [segment for segment in self._segments if segment.end > cut.oldest]
        segments = list(takewhile(lambda each: self._checkpoints.segment_path(each).exists(), segments))
        first = segments[-1].end if segments else cut.oldest
        while first < cut.head and len((page := sources.page(first, cut.head)).blocks):
            segments.append(self._checkpoints.save_segment(page))
            first = segments[-1].end
        return SavedReplay(cut, segments)

    def _restore_replay(self, restore: Restore) -> None:
        self._saved, self._segments = None, []
        if self._on_policy or (checkpoint := self._checkpoints.latest(set_aside=True)) is None:
            return
        before = settings.of(settings.validate(checkpoint.settings))
        changed = [
            key for key in KEYS if KEYS[key].resume is Resume.REFILL and before[key] != self.settings[key]
        ]
        if checkpoint.replay is None or changed:
            cause = f"was made with another {changed[0]}" if changed else "is not in the checkpoint"
            self._folder.notice(f"the replay {cause}; the restored policy refills it before the next update")
            return
        self._saved, cut, head = checkpoint.replay, checkpoint.replay.cut, 0
        damaged: list[Damaged] = []
        for segment in checkpoint.replay.segments:
            try:
                page = self._checkpoints.segment(segment, self._row)
            except Damaged as error:
                damaged.append(error)
                continue
            evicted = max(0, cut.oldest - segment.first)
            td_error = cut.td_error[segment.first + evicted - cut.oldest : segment.end - cut.oldest]
            blocks = Blocks.join(page.blocks.split()[evicted:])
            restore(Chunks(blocks, page.rows[evicted:], td_error), cut.random_state)
            # The new replay numbers its chunks from 0.
            self._segments.append(Segment(segment.name, head - evicted, head + len(blocks)))
            head += len(blocks)
        if damaged:
            counts = f"{len(damaged)} of its {len(checkpoint.replay.segments)} files"
            self._folder.notice(f"{damaged[0]}; the replay goes on without {counts}")
