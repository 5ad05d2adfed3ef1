"""The replay role: takes chunks from actors, and trades batches for priorities with the learner."""

import secrets
from typing import Any

from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.maths.returns import anneal
from apexq_core.messages import Batches, Cut, Page, ReplayStats, Reply, Request, Version, Windows
from apexq_core.seeds import Stream, generator
from apexq_core.sequences import Sequences
from replay_server.pacer import Pacer
from replay_server.role import Server
from replay_server.store import Store

DECODED_PAGE_BYTES = 32_768 * 84 * 84  # about the most that one reply makes the learner decode


class ReplayServer(Server):
    def __init__(self, config: Config, incarnation: int = 0, past: ReplayStats | None = None) -> None:
        self._config = config
        replay, length = config.replay, config.actors.chunk_length
        alpha = replay.alpha if replay.prioritized else 0.0
        self._store = Store(config.chunk_slots, length, alpha, replay.max_bytes, config.method.row)
        past = past or ReplayStats()
        self.inserted, self._past_warmup = past.inserted, past.past_warmup
        self._dropped, self._evicted_early = past.dropped_priorities, past.evicted_early
        self._rng = generator(config.seed, Stream.REPLAY, incarnation=incarnation)
        self._epoch = secrets.randbits(63)
        # Room for the learner to go on while actors fill their next chunks, and the other way round.
        call = config.actors.envs * length / config.flush_phases
        slack = max(config.learner.prefetch_samples, (replay.ratio or 0) * call)
        self.pacer = Pacer(replay.ratio, replay.warmup, slack)

    def may_insert(self) -> bool:
        return self.pacer.may_insert()

    def insert(self, chunks: Chunks | None, actor: int = 0, version: Version | None = None) -> None:
        if chunks is not None:
            self._evicted_early += self._store.insert(chunks)
            self.inserted += (count := chunks.transitions)
            self.pacer.inserted += count

    def has_work(self, request: Request) -> bool:
        """Whether an exchange would return batches, or a full page of chunks."""
        return self.pacer.may_sample() or self._store.head - self._first(request) >= self._page(request)

    def exchange(self, request: Request) -> Reply:
        """Apply priorities; return the chunks since the cursor and, once those are all there, batches."""
        for update in request.priorities:
            if update.epoch != self._epoch:
                self._dropped += update.ids.size
            elif self._config.replay.prioritized:
                self._dropped += self._store.reprioritize(update.ids, update.td_error)
        first = self._first(request)
        blocks = self._store.blocks(first, min(self._store.head, first + self._page(request)))
        batches = self._sample(request.updates) if first + len(blocks) == self._store.head else None
        return Reply(self._epoch, first, blocks, batches, self._store.oldest, self.inserted)

    def stats(self) -> ReplayStats:
        store, pacer = self._store, self.pacer
        return ReplayStats(
            store.size,
            store.nbytes,
            warm=pacer.inserted >= pacer.warmup,
            learner_behind=not pacer.may_insert(),
            inserted=self.inserted,
            past_warmup=self._past_warmup + max(0, pacer.inserted - pacer.warmup),
            dropped_priorities=self._dropped,
            evicted_early=self._evicted_early,
            figures={"replay_fill": store.size / self._config.replay.capacity},
        )

    def cut(self) -> Cut:
        """The start of a checkpoint; `page` gives its chunks."""
        return Cut(self._store.oldest, self._store.td_errors(), dict(self._rng.bit_generator.state))

    def page(self, first: int, end: int) -> Page:
        return self._store.page(first, end)

    def restore(self, chunks: Chunks, random_state: dict[str, Any]) -> None:
        """Take back saved chunks, before any insert. They count as warm-up, so no training is owed."""
        self._evicted_early += self._store.insert(chunks)
        self.pacer.inserted = min(self.pacer.inserted + chunks.transitions, self.pacer.warmup)
        self._rng.bit_generator.state = random_state

    def _page(self, request: Request) -> int:
        frames = self._config.actors.chunk_length + self._config.lookahead
        return max(1, DECODED_PAGE_BYTES // (frames * request.frame_bytes))

    def _first(self, request: Request) -> int:
        return max(self._store.oldest, request.cursor if request.epoch == self._epoch else 0)

    def _sample(self, updates: int) -> Batches | None:
        replay, batch_size = self._config.replay, self._config.learner.batch_size
        # Drawing much of a small replay at once would train on stale priorities.
        most = min(self._config.prefetch_batches, max(1, self._store.size // (4 * batch_size)))
        if not self.pacer.may_sample():
            return None
        count = self._batches(most)
        self.pacer.sampled += count * batch_size
        progress = updates / replay.beta_anneal_updates if replay.beta_anneal_updates else 0.0
        return self._draw(count, anneal(replay.beta, replay.beta_final, progress))

    def _batches(self, most: int) -> int:
        """As many as the pacer allows one after the other."""
        return (
            min(most, 1 + int((self.pacer.owed + self.pacer.slack) // self._config.learner.batch_size))
            if self.pacer.ratio
            else most
        )

    def _draw(self, batches: int, beta: float) -> Batches:
        return self._store.sample(batches, self._config.learner.batch_size, beta, self._rng)


class WindowServer(ReplayServer):
    """Draws windows of steps, for λ-returns."""

    def _batches(self, most: int) -> int:
        """Batches from only a few windows would hold nearly the same state many times."""
        return most

    def _draw(self, batches: int, beta: float) -> Windows:
        steps = self._config.window
        count = -(-batches * self._config.learner.batch_size // steps)
        return Windows(**vars(self._store.sample_windows(count, steps, beta, self._rng)), updates=batches)


class SequenceServer(ReplayServer):
    """Draws sequences, each after its burn-in, for a recurrent network."""

    def _draw(self, batches: int, beta: float) -> Windows:
        each = Sequences.of(self._config)
        reach = range(-each.burn_in, each.length)
        drawn = self._store.sample_windows(batches * each.per_batch, each.stride, beta, self._rng, reach)
        return Windows(**vars(drawn), updates=batches)
