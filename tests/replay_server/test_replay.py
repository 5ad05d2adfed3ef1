import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from apexq_core.messages import Priorities, Request
from replay_server.server import ReplayServer
from replay_server.store import Store
from replay_server.sum_tree import SumTree
from tests.support.toys import bare_chunks, tiny

FIRST = Request(epoch=None, cursor=0, updates=0, priorities=[])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shares(store, rng, count):
    return np.bincount(store.sample(1, 30_000, 0.4, rng).ids.ravel(), minlength=count) / 30_000


@pytest.mark.parametrize("by_update", [False, True])
def test_probabilities_follow_the_td_error_to_the_power_alpha(by_update, rng):
    store = Store(slots=4, chunk_length=2, alpha=0.5)
    store.insert(bare_chunks([[7, 7] if by_update else [1, -4]]))
    if by_update:
        store.reprioritize(np.array([0, 1]), np.array([1.0, -4.0]))
    assert shares(store, rng, 2) == pytest.approx([1 / 3, 2 / 3], abs=1e-4)


def test_importance_weights_are_normalised_over_each_batch(rng):
    store = Store(slots=1, chunk_length=3, alpha=1.0)
    store.insert(bare_chunks([[2, 8, 1e-9]]))
    batches = store.sample(20, 2, 0.5, rng)
    found = {
        (*ids, *weight) for ids, weight in zip(batches.ids.tolist(), batches.weight.tolist(), strict=True)
    }
    assert found == {(0, 1, 1.0, 0.5), (1, 1, 1.0, 1.0)}


@pytest.mark.parametrize("by_update", [False, True])
def test_broken_priorities_leave_every_item_drawable(by_update, rng):
    broken = [math.nan, math.inf, -1, 0]
    store = Store(slots=1, chunk_length=4, alpha=0.6)
    store.insert(bare_chunks([[1] * 4 if by_update else broken]))
    if by_update:
        store.reprioritize(np.arange(4), np.array(broken))
    assert (shares(store, rng, 4) > 0).all()
    assert np.isfinite(store.sample(1, 64, 1.0, rng).weight).all()


def test_priorities_of_evicted_transitions_are_dropped_and_counted():
    config = tiny({"replay.capacity": 16, "replay.ratio": None, "learner.batch_size": 16})
    server = ReplayServer(config)
    server.insert(bare_chunks(np.ones((5, 4))))  # evicts ids 0 to 3
    epoch = server.exchange(FIRST).epoch
    late = Priorities(epoch, np.array([0, 3, 4]), np.array([1e6, 1e6, 1]))
    assert server.exchange(Request(epoch, 5, 0, [late])).batches.ids.tolist() == [
        [*range(16, 20), *range(4, 16)]
    ]
    assert server.stats().dropped_priorities == 2

    restarted = ReplayServer(config)  # the same ids now mean other transitions
    restarted.insert(bare_chunks(np.ones((4, 4))))
    reply = restarted.exchange(Request(epoch, 5, 0, [late]))
    assert (reply.first, len(reply.blocks), reply.batches.ids.tolist()) == (0, 4, [list(range(16))])
    assert restarted.stats().dropped_priorities == 3


@pytest.mark.parametrize("capacity", [3, 1000, 4096, 70_001])
@pytest.mark.parametrize("fill", [0.6, 1, 2.5], ids=["part full", "full", "wrapped"])
def test_a_million_updates_keep_the_total_and_the_frequencies(capacity, fill, rng):
    store, count = Store(capacity, chunk_length=1, alpha=1.0), round(capacity * fill)
    store.insert(bare_chunks(np.ones((count, 1))))
    oldest = max(0, count - capacity)
    model = np.ones(count)
    for _ in range(100):
        ids, priority = rng.integers(oldest, count, 10_000), rng.uniform(0.5, 5, 10_000)
        store.reprioritize(ids, priority)
        last = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
        model[ids[last]] = priority[last]
    model = model[oldest:]
    assert store._tree.total == pytest.approx(math.fsum(model), rel=1e-12)
    drawn = store.sample(max(20_000, 20 * capacity), 1, 0.4, rng).ids.ravel()
    assert oldest <= drawn.min() and drawn.max() < count
    seen = np.bincount(drawn - oldest, minlength=len(model))
    assert chisquare(seen, model / model.sum() * len(drawn)).pvalue > 1e-4


def test_the_ends_of_the_range_never_find_an_empty_slot():
    tree = SumTree(100_000)
    tree.set(np.array([17, 50_000, 50_001]), np.array([0.1, 0.2, 0.3]))
    assert tree.find(np.array([0, 0.25, np.nextafter(1, 0), 1])).tolist() == [17, 50_000, 50_001, 50_001]


def test_rows_that_are_no_transition_are_neither_counted_nor_drawn(rng):
    chunks = bare_chunks(np.ones((2, 3)))
    chunks.rows["span"][:, 1] = 0
    store = Store(slots=2, chunk_length=3, alpha=0.0)
    store.insert(chunks)
    assert store.size == 4
    assert shares(store, rng, 6) == pytest.approx([0.25, 0, 0.25, 0.25, 0, 0.25])


def test_without_prioritization_sampling_is_uniform_and_unweighted():
    server = ReplayServer(tiny({"replay.prioritized": False, "learner.batch_size": 16}))
    server.insert(bare_chunks(np.arange(16).reshape(4, 4) ** 3))
    batches = server.exchange(FIRST).batches
    assert batches.ids.tolist() == [list(range(16))]
    assert (batches.weight == 1).all()


@pytest.mark.parametrize(("updates", "beta"), [(0, 0.4), (50, 0.7), (1000, 1.0)])
def test_beta_is_annealed_by_the_learners_updates(updates, beta):
    server = ReplayServer(tiny({"replay.alpha": 1, "replay.beta_anneal_updates": 100}))
    server.insert(bare_chunks([[4] * 4, [1] * 4, [1] * 4, [1] * 4]))
    weight = server.exchange(Request(None, 0, updates, [])).batches.weight
    assert weight.min() == pytest.approx(0.25**beta)


def test_a_learner_that_is_far_behind_catches_up_in_pages_before_it_gets_batches():
    server = ReplayServer(tiny({"replay.capacity": 40_000, "replay.ratio": None}))
    server.insert(bare_chunks(np.ones((12_000, 4))))
    replies = [server.exchange(FIRST)]
    while replies[-1].batches is None:
        last = replies[-1]
        replies.append(server.exchange(Request(last.epoch, last.first + len(last.blocks), 0, [])))
    assert len(replies) > 1
    assert (replies[0].first, sum(len(reply.blocks) for reply in replies)) == (2000, 10_000)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    actors=st.sampled_from([1, 4, 16]),
    warmup=st.integers(1, 512),
    batch_size=st.integers(1, 512),
    chunk_length=st.integers(1, 512),
    ratio=st.floats(0.05, 64),
    eagerness=st.sampled_from([0.1, 0.5, 0.9]),
)
def test_pacing_never_blocks_both_sides_and_holds_the_ratio(
    actors, warmup, batch_size, chunk_length, ratio, eagerness
):
    changes = {"actors.count": actors, "actors.chunk_length": chunk_length, "learner.batch_size": batch_size}
    changes |= {"replay.capacity": 512, "replay.warmup": warmup, "replay.ratio": ratio}
    pacer, rng = ReplayServer(tiny(changes)).pacer, np.random.default_rng(0)
    while pacer.sampled < 25 * (pacer.slack + max(batch_size, ratio * chunk_length * actors)):
        assert pacer.may_insert() or pacer.may_sample()
        if pacer.may_insert() and (not pacer.may_sample() or rng.random() < eagerness):
            pacer.inserted += chunk_length * int(rng.integers(1, actors + 1))
        else:
            pacer.sampled += batch_size
    assert pacer.sampled / (pacer.inserted - warmup) == pytest.approx(ratio, rel=0.05)
