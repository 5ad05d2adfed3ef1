"""Fresh rollouts: the queue on a clock of its own, and PPO on Ray with real failures."""

import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apexq_core.messages import Version
from replay_server.rollouts import RolloutQueue
from tests.support.live import LiveRun
from tests.support.toys import bare_chunks, on_policy


class Bench:
    """A queue whose rollouts are two calls of eight steps."""

    def __init__(self, max_lag):
        self.now, self.rollout, self.playing = 0.0, 0, {}
        config = on_policy("ppo", {"rollout.env_steps": 16, "rollout.max_lag": max_lag})
        self.queue = RolloutQueue(config, clock=lambda: self.now)
        self.queue.announce(Version(0, 0))

    def begin(self, actor):
        if allowed := self.queue.may_play():
            self.queue.begin(actor)
            self.playing[actor] = self.rollout
        return allowed

    def deliver(self, actor):
        chunks, version = bare_chunks(np.zeros((2, 4))), self.playing.pop(actor)
        chunks.rows["version"] = version
        self.queue.insert(chunks, actor, Version(0, version))

    def take(self):
        """The lags of a rollout's steps, if there is one."""
        taken = self.queue.exchange(None)
        return taken and self.rollout - taken.rows["version"].astype(int)

    def trained(self):
        self.rollout += 1
        self.queue.announce(Version(0, self.rollout))


@given(st.integers(0, 2), st.lists(st.sampled_from([0, 1, 2, "learner", "a long time"]), min_size=60))
def test_in_any_order_of_events_the_lag_is_bounded_and_no_step_is_used_twice_or_lost(max_lag, events):
    bench, training, used = Bench(max_lag), False, 0
    for event in events:
        if event == "a long time":
            bench.now += 1000
        elif event != "learner":
            (bench.deliver if event in bench.playing else bench.begin)(event)
        elif training:
            training = bench.trained()
        elif training := (lags := bench.take()) is not None:
            used += lags.size
            assert lags.size == 16 and bench.queue.stats().figures["rollout_lag"] == lags.max() <= max_lag
    stats = bench.queue.stats()
    assert stats.inserted == used + stats.size + stats.stale
    assert stats.size <= 16 * (max_lag + 1) + 3 * 8


@pytest.mark.parametrize("max_lag", [0, 1, 2])
def test_actors_play_as_far_ahead_as_the_lag_allows_and_nothing_is_wasted(max_lag):
    bench, lags = Bench(max_lag), []
    for _ in range(5):
        while bench.begin(0):
            bench.deliver(0)
        lags.append(bench.take().max())
        assert not bench.begin(0)
        bench.trained()
    assert lags == [min(rollout, max_lag) for rollout in range(5)]
    assert bench.queue.stats().stale == 0


def test_an_overdue_actor_is_played_for_and_its_late_steps_are_dropped():
    bench = Bench(max_lag=0)
    assert bench.begin(0) and bench.begin(1)
    bench.now = 1
    bench.deliver(0)
    bench.now = 2.9
    assert not bench.begin(0) and bench.take() is None
    bench.now = 3.1
    assert bench.begin(0)
    bench.deliver(0)
    assert bench.take().size == 16
    bench.trained()
    bench.deliver(1)
    assert (bench.queue.stats().stale, bench.queue.stats().size) == (8, 0)


def test_steps_of_a_lost_learners_weights_are_dropped():
    bench = Bench(max_lag=1)
    assert bench.begin(0)
    bench.deliver(0)
    bench.queue.announce(Version(1, 0))
    assert (bench.queue.stats().stale, bench.queue.stats().size) == (8, 0)


@pytest.mark.parametrize("max_lag", [0, 1])
def test_play_goes_on_when_a_rollout_never_reached_the_learner(max_lag):
    bench = Bench(max_lag)
    for _ in range(3):
        while bench.begin(0):
            bench.deliver(0)
        assert bench.take() is not None
        bench.queue.announce(Version(0, 0))  # the learner asks again, with the weights that it had
        assert bench.queue.may_play()


@pytest.mark.usefixtures("cluster")
class TestPPOOnRay:
    @pytest.fixture(scope="class")
    @staticmethod
    def live(tmp_path_factory):
        changes = {"runtime": "ray", "actors.count": 2, "log_seconds": 0.1, "checkpoint.every_seconds": 1}
        changes |= {"actors.envs": 8, "actors.chunk_length": 16, "rollout.env_steps": 256}
        changes |= {"network.channels": [8, 8, 8], "network.hidden": 32, "learner.batch_size": 64}
        config = on_policy("ppo", changes | {"recovery.hang_seconds": 10, "eval.episodes": 200})
        with pytest.MonkeyPatch.context() as patch:
            live = LiveRun(config, tmp_path_factory.mktemp("live") / "run", patch)
            live.until(lambda now: now["actors"] == 2 and now["updates"] > 300)
            yield live
            live.finish()

    def test_updates_go_on_while_a_frozen_actor_is_not_yet_known_to_be_lost(self, live):
        live.process("actor-1").send_signal(signal.SIGSTOP)
        before = live.until(bool)
        after = live.until(lambda now: now["updates"] > before["updates"] + 10 * 16)  # ten rollouts
        assert after["restarts"] == before["restarts"]
        live.until(lambda now: now["restarts"] > before["restarts"])
        live.until(lambda now: now["actors"] == 2)

    @pytest.mark.parametrize("role", ["replay", "learner"])
    def test_a_killed_role_comes_back(self, live, role):
        before = live.until(bool)
        live.process(role).kill()
        lost = live.until(lambda now: now["restarts"] > before["restarts"])
        after = live.until(lambda now: now["updates"] > lost["updates"] + 100)
        assert after["restarts"] == before["restarts"] + 1

    def test_it_has_learned_and_logged_its_bounded_lag(self, live):
        summary = live.finish()
        lines = [line for line in list(live.folder.metrics) if line["kl"] is not None]
        assert summary["eval_score"] > 0.6  # the best play scores 0.8, and random play about 0.3
        assert {line["rollout_lag"] for line in lines} - {None, 0} == {1}
        assert all(0 <= line["clip_fraction"] <= 1 and line["kl"] > -1e-6 for line in lines)
        assert 0 < summary["entropy"] < 0.5 and summary["explained_variance"] > 0.3
        assert summary["stale_env_steps"] < 0.1 * summary["env_steps"]
