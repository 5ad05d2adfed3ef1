"""Real Ray processes, on one Ray that the product starts as it would for a user."""

import os
import time
from contextlib import closing, contextmanager

import psutil
import pytest
import ray
import torch
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

from apexq.runtime.keeper import Keeper
from apexq.runtime.on_ray import supervisor
from apexq.runtime.on_ray.hosts import LearnerHost
from apexq.runtime.system import Snapshot
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from tests.support.runs import CORRIDOR, q_error, run
from tests.support.toys import CorridorTask, ScriptedTask, tiny

ON_RAY = {"runtime": "ray", "actors.count": 2}


pytestmark = pytest.mark.usefixtures("cluster")


@contextmanager
def started(config, task, path):
    with closing(RunFolder.create(path, config)) as folder, closing(Keeper(config, folder)) as keeper:
        system = supervisor.RaySystem(config, task, {}, Snapshot.starting(Totals()), keeper, folder.notice)
        with closing(system):
            yield system


def until(system, condition):
    deadline = time.monotonic() + 120
    while not condition(now := system.advance()):
        assert time.monotonic() < deadline
    return now


def test_two_actors_learn_the_exact_q_table(tmp_path):
    config = tiny(CORRIDOR | ON_RAY | {"stop.frames": 48_000, "eval.episodes": 400})
    summary = run(config, CorridorTask(), tmp_path)
    assert q_error(config, tmp_path) < 0.03
    assert summary["actors"] == 2
    assert summary["replay_ratio"] == pytest.approx(4, rel=0.05)
    assert summary["sample_age_updates"] < summary["updates"] / 2  # so the weights did reach the actors
    assert (
        summary["eval_score"] > 0.55
    )  # the best play for this discount scores 0.74, and random play about 0.3


class SlowLearner(LearnerHost):
    def _train(self, work):
        time.sleep(0.5)  # about a hundred times slower
        super()._train(work)


class ThreadsTask(ScriptedTask):
    """Scores each game with the number of threads that torch has where it is played."""

    def make(self, *arguments):
        games = super().make(*arguments)
        for game in games.games:
            game.rewards = [0] * 5 + [torch.get_num_threads()]
        return games


def test_actors_wait_for_a_slow_learner_and_keep_their_threads(monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "LearnerHost", SlowLearner)
    config = tiny(ON_RAY | {"learner.threads": 2, "recovery.hang_seconds": 3})

    with started(config, ThreadsTask([]), tmp_path) as system:
        hosts = [role.host for role in (system.learner, system.replay, *system.actors)]
        before = until(system, lambda now: now.learner.updates >= 4 and len(now.actors) == 2)
        processes = [
            psutil.Process(pid)
            for pid in ray.get([h.__ray_call__.remote(lambda _: os.getpid()) for h in hosts])
        ]
        memory = sum(process.memory_info().rss for process in processes)
        after = until(system, lambda now: now.learner.updates >= 20)

        assert after.actor_wait_seconds > before.actor_wait_seconds
        assert (
            after.env_steps < 16 + after.learner.updates * 8 / 2 + 100
        )  # the warm-up, the ratio, and what is in flight
        assert after.restarts == 0
        assert sum(process.memory_info().rss for process in processes) < 1.02 * memory
        state = get_state_from_address(ray.get_runtime_context().gcs_address)
        assert get_memory_info_reply(state).store_stats.spilled_bytes_total == 0

        in_learner = system.learner.host.__ray_call__.remote(
            lambda host: (os.environ["OMP_NUM_THREADS"], host._do(torch.get_num_threads))
        )
        assert ray.get(in_learner) == ("64", 2)
        assert [set(actor.scores) for actor in after.actors] == [{1}, {1}]
