"""The chunk format, the replay and the learner's mirror, against naive models. The examples are seeded."""

import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from actors.recorder import Recorder
from apexq.runtime.keeper import Keeper
from apexq.runtime.system import Sources
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from apexq_core.chunk import ROW, Blocks, Chunks, Codec, Layout
from apexq_core.messages import Priorities, Version, Weights
from apexq_core.task import Spec
from learner.q_learning.feed import Feed
from replay_server import store
from replay_server.server import ReplayServer
from tests.support.toys import tiny

SEEDED = settings(max_examples=150, deadline=None, derandomize=True, database=None)
SPEC = Spec((4, 4), stack=2, actions=2)
PLAIN = SimpleNamespace(
    fill_appendix=lambda *_: None, notes=np.dtype([]), priorities=lambda _, __, returns: returns.reward
)

episode = st.tuples(st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=12), st.booleans())


@SEEDED
@given(st.lists(episode, min_size=1, max_size=5), st.integers(1, 9), st.integers(1, 4), st.integers(1, 5))
def test_chunks_decode_to_the_transitions_of_their_episodes(episodes, length, stack, n):
    """Each frame's pixels are its number, from 1; 0 is padding."""
    config = tiny({"actors.chunk_length": length, "learner.n_step": n, "learner.gamma": 0.5})
    layout = Layout(length, stack, n)
    recorder, expected, chunks, number = Recorder(config, Spec((4, 4), stack, 2), 1, PLAIN), [], [], 0
    for rewards, cut_off in [*episodes, ([0] * (length + 2 * n), True)]:  # the last pushes the others out
        frames, end = [0] * (stack - 1) + list(range(number + 1, number + len(rewards) + 2)), len(rewards)
        for t in range(end + 1):
            number += 1
            flags = np.array([[t == 0], [t == end]])
            recorder.see(np.full((1, 4, 4), number), *flags)
            recorder.act(np.array([t % 2]), {}, 0)
            chunks.append(recorder.flush())
            over = t == end - 1
            recorder.result(
                *np.array([[rewards[t] if t < end else 0], [over and not cut_off], [over and cut_off]])
            )
            if t < end:
                span = min(n, end - t)
                reward = sum(0.5**k * rewards[t + k] for k in range(span))
                discount = 0.5**span * (cut_off or t + span < end)
                expected.append(
                    (frames[t : t + stack], frames[t + span : t + span + stack], t % 2, reward, discount)
                )

    decoded, pixels = [], np.empty((layout.frames, 4, 4), np.uint8)
    for chunk in filter(None, chunks):
        Codec().decode(chunk.blocks.data, pixels)
        places = layout.stacks(np.arange(length), chunk.rows[0])
        for stacks, row in zip(np.where(places < 0, 0, pixels[places, 0, 0]), chunk.rows[0], strict=True):
            if row["span"]:
                decoded.append((*stacks.tolist(), row["action"], row["reward"], row["discount"]))
    assert len(decoded) >= sum(len(rewards) for rewards, _ in episodes)
    assert decoded == expected[: len(decoded)]


class Entry:
    """A chunk of two rows, whose rewards are its tag."""

    def __init__(self, tag, rng, layout):
        self.frames = rng.integers(rng.choice([2, 256]), size=(layout.frames, 4, 4), dtype=np.uint8)
        self.block, self.tag = Codec().compress(self.frames), tag
        self.rows = np.zeros(2, ROW)
        self.rows["reward"], self.rows["depth"], self.rows["span"] = tag, 2, [1, rng.integers(2)]


class ReplayAndMirror(RuleBasedStateMachine):
    """The model is a list of chunks, oldest first, and a dict of their priorities."""

    @initialize(
        slots=st.integers(1, 9),
        max_bytes=st.sampled_from([None, 10, 300]),
        decode=st.sampled_from(["arrival", "sampling"]),
        page_bytes=st.sampled_from([1, 150, 2**24]),
    )
    def start(self, slots, max_bytes, decode, page_bytes):
        changes = {"replay.capacity": 2 * slots, "replay.max_bytes": max_bytes, "learner.decode": decode}
        changes |= {"actors.chunk_length": 2, "learner.n_step": 1, "replay.warmup": 1, "replay.ratio": None}
        self.config = tiny(changes | {"replay.alpha": 0.5, "checkpoint.keep": 1})
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(store, "PAGE_BYTES", page_bytes)
        self.patch.setattr("os.fsync", lambda _: None)
        self.folder = RunFolder.create(Path(tempfile.mkdtemp()), self.config)
        self.rng, self.tags = np.random.default_rng(0), 0
        self.saved, self.late = ([], {}), []
        self.restart_replay()
        self.restart_learner()

    def teardown(self):
        if hasattr(self, "folder"):
            self.patch.undo()
            self.keeper.close()
            self.folder.close()
            shutil.rmtree(self.folder.path)

    @rule(count=st.integers(1, 12))
    def insert(self, count):
        new = [Entry(self.tags + each, self.rng, Layout.of(self.config, 2)) for each in range(count)]
        self.tags += count
        errors = self.rng.uniform(0.1, 9, (count, 2))
        self.server.insert(
            Chunks(Blocks.join([e.block for e in new]), np.stack([e.rows for e in new]), errors)
        )
        self.errors |= {(e.tag, row): errors[at, row] for at, e in enumerate(new) for row in (0, 1)}
        self.chunks = (self.chunks + new)[-self.config.chunk_slots :]
        budget = self.config.replay.max_bytes or np.inf
        while len(self.chunks) > 1 and sum(len(entry.block) for entry in self.chunks) > budget:
            self.chunks.pop(0)

    @rule(deliver=st.booleans())
    def exchange(self, deliver):
        delivered, self.late = (self.late, []) if deliver else ([], self.late)
        reply = self.server.exchange(self.feed.request(0, [priorities for priorities, _ in delivered]))
        for priorities, keys in delivered:
            if priorities.epoch == reply.epoch:
                self.errors.update(zip(keys, priorities.td_error.flat, strict=True))
        work = self.feed.prepare(reply)
        for start, frames in work.writes:
            self.buffer[start : start + len(frames)] = frames
        if self.feed._blocks is not None:
            assert set(self.feed._blocks.values()) <= {entry.block for entry in self.chunks}
        if (batches := work.batches) is None:
            return
        live = {entry.tag: entry for entry in self.chunks}
        keys = list(zip(batches.rows["reward"].flat, (batches.ids % 2).flat, strict=True))
        for (tag, row), stacks in zip(
            keys, self.buffer[work.index.numpy().swapaxes(1, 2)].reshape(-1, 2, 2, 4, 4), strict=True
        ):
            assert live[tag].rows["span"][row]
            assert np.array_equal(
                stacks, [live[tag].frames[row : row + 2], live[tag].frames[row + 1 : row + 3]]
            )
        self.late.append(
            (Priorities(reply.epoch, batches.ids, self.rng.uniform(0.1, 9, batches.ids.shape)), keys)
        )

    @precondition(lambda self: self.chunks)
    @rule()
    def checkpoint(self):
        sources = Sources(lambda: Weights(Version(0, self.tags), {}), self.server.cut, self.server.page)
        self.keeper.save(sources, lambda _: Totals()).result()
        self.saved = (list(self.chunks), dict(self.errors))

    @rule()
    def restart_replay(self):
        self.server = ReplayServer(self.config)
        if not hasattr(self, "keeper"):
            self.keeper = Keeper(self.config, self.folder)
        self.keeper.restore_replay(self.server.restore).result()
        self.chunks, self.errors = list(self.saved[0]), dict(self.saved[1])

    @rule()
    def restart_learner(self):
        self.feed = Feed(self.config, SPEC)
        self.buffer = np.zeros((Feed(self.config, SPEC).buffer_frames, 4, 4), np.uint8)

    @invariant()
    def the_replay_holds_the_models_chunks_and_priorities(self):
        errors = [self.errors[e.tag, row] * e.rows["span"][row] for e in self.chunks for row in (0, 1)]
        assert self.server.cut().td_error.ravel().tolist() == pytest.approx(errors, rel=1e-5)
        assert self.server._store._tree.total == pytest.approx(np.sqrt(errors).sum(), rel=1e-5)
        assert self.server.stats().size == np.count_nonzero(errors)


TestReplayAndMirror = ReplayAndMirror.TestCase
TestReplayAndMirror.settings = settings(SEEDED, stateful_step_count=40)
