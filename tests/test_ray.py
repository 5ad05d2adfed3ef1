"""Real Ray processes, on one Ray that the product starts as it would for a user."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
import ray
import torch
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

import apexq
from apexq import ray_system
from apexq.machine import Machine
from apexq.ray_hosts import LearnerHost
from apexq.ray_start import ray_session
from tests.test_training import CORRIDOR, q_error, run
from tests.toys import CorridorTask, ScriptedTask, tiny

ON_RAY = {"runtime": "ray", "actors.count": 2}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "apexq.ray_start._LOCAL", apexq.ray_start._LOCAL | {"OMP_NUM_THREADS": "64"}
        )  # as inherited
        with ray_session(tiny(), Machine(cores=2, memory_bytes=4 * 10**9), address=None):
            yield


@contextmanager
def started(config, task):
    system = ray_system.RaySystem(config, task, environ={})
    try:
        yield system
    finally:
        system.close()


def until(system, condition):
    deadline = time.monotonic() + 120
    while not condition(now := system.advance()):
        assert time.monotonic() < deadline
    return now


def test_two_actors_learn_the_exact_q_table(tmp_path):
    config = tiny(CORRIDOR | ON_RAY | {"stop.frames": 48_000})
    summary = run(config, CorridorTask(), tmp_path)
    assert q_error(config, tmp_path) < 0.03
    assert summary["actors"] == 2
    assert summary["replay_ratio"] == pytest.approx(4, rel=0.05)
    assert summary["sample_age_updates"] < summary["updates"] / 2  # so the weights did reach the actors
    assert summary["eval_score"] > 0.3


class SlowLearner(LearnerHost):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        train = self._learner.train
        self._learner.train = lambda work: (time.sleep(0.5), train(work))  # about a hundred times slower


class ThreadsTask(ScriptedTask):
    """Scores each game with the number of threads that torch has where it is played."""

    def make(self, *arguments):
        games = super().make(*arguments)
        for game in games.games:
            game.rewards = [0] * 5 + [torch.get_num_threads()]
        return games


def test_actors_wait_for_a_slow_learner_and_keep_their_threads(monkeypatch):
    monkeypatch.setattr(ray_system, "LearnerHost", SlowLearner)
    config = tiny(ON_RAY | {"learner.threads": 2})

    with started(config, ThreadsTask([])) as system:
        hosts = [system.learner, system.replay, *system.actors]
        before = until(system, lambda now: now.learner.updates >= 4)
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
        assert all(process.is_running() for process in processes)
        assert sum(process.memory_info().rss for process in processes) < 1.02 * memory
        assert get_memory_info_reply(get_state_from_address()).store_stats.spilled_bytes_total == 0

        in_learner = system.learner.__ray_call__.remote(
            lambda host: (os.environ["OMP_NUM_THREADS"], host._do(torch.get_num_threads))
        )
        assert ray.get(in_learner) == ("64", 2)
        assert [set(actor.scores) for actor in after.actors] == [{1}, {1}]


class BrokenTask(ScriptedTask):
    def make(self, *arguments):
        games = super().make(*arguments)
        games.games[0].step = lambda action: 1 / 0
        return games


def test_an_error_in_an_actor_fails_the_run_with_its_cause_and_the_learner_is_saved(tmp_path):
    with pytest.raises(apexq.RunError, match=r"(?s)actor-0 failed.*ZeroDivisionError"):
        run(tiny({"runtime": "ray"}), BrokenTask([0]), tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "failed"
    assert list((tmp_path / "checkpoints").glob("update-*"))


def test_a_cluster_that_is_too_small_is_refused_and_the_folder_stays_free(tmp_path):
    address = ray.get_runtime_context().gcs_address
    words = ["train", "pong", "--address", address, "--out", tmp_path / "run", "actors.count=3"]
    environ = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run(
        [sys.executable, "-m", "apexq", *words], env=environ, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (
        2,
        "apexq: actors.count=3, but the Ray cluster has CPU cores for 2\n",
    )
    assert not any((tmp_path / "run").iterdir())
