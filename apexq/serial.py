"""Every role in one process, taking turns. Training repeats exactly from its seed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from actors.actor import Actor
from actors.evaluator import Evaluator
from apexq.system import Played, Snapshot
from apexq_core.config import Config
from apexq_core.messages import Weights
from apexq_core.task import Task
from learner.feed import Feed
from learner.learner import Learner
from replay_server.server import ReplayServer

EVAL_TURN_SECONDS = 0.05


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class SerialSystem:
    def __init__(self, config: Config, task: Task) -> None:
        self.actors = [Actor(config, task, index) for index in range(config.actors.count)]
        self.replay = ReplayServer(config)
        self.feed = Feed(config, task.spec)
        self.learner = Learner(config, task.spec)
        self._evaluator = Evaluator(config, task)
        self._turn = 0
        self._halted = self._evaluating = False
        self._played: Played | None = None
        self._play_seconds = self._train_seconds = self._eval_seconds = 0.0

    def advance(self) -> Snapshot:
        if not self._halted:
            start = time.monotonic()
            self._play()
            middle = time.monotonic()
            self._train()
            self._play_seconds += middle - start
            self._train_seconds += time.monotonic() - middle
        if self._evaluating:
            self._evaluate()
        actors = [actor.stats() for actor in self.actors]
        return Snapshot(
            actors, self.replay.stats(), self.learner.stats(), self._train_seconds, self._play_seconds
        )

    def halt(self) -> None:
        self._halted = True

    def policy(self) -> Weights:
        return self.learner.policy_weights()

    def state(self) -> Weights:
        return self.learner.state()

    def evaluate(self, policy: Weights, episodes: int) -> None:
        self._evaluator.start(policy.arrays, episodes)
        self._evaluating, self._played, self._eval_seconds = True, None, 0.0

    def played(self) -> Played | None:
        played, self._played = self._played, None
        return played

    def _play(self) -> None:
        """The next actor plays until it has chunks to send."""
        if not self.replay.pacer.may_insert():
            return
        actor = self.actors[self._turn % len(self.actors)]
        self._turn += 1
        if actor.version != self.learner.version:
            target = None if actor.target is None else self.learner.target_weights()
            actor.load(self.learner.online_weights(), target)
        actor.anneal(self.replay.pacer.inserted)
        while (chunks := actor.step()) is None:
            pass
        self.replay.insert(chunks)

    def _train(self) -> None:
        request = self.feed.request(self.learner.updates, self.learner.take_priorities())
        self.learner.train(self.feed.prepare(self.replay.exchange(request)))

    def _evaluate(self) -> None:
        start, scores = time.monotonic(), None
        while scores is None and time.monotonic() - start < EVAL_TURN_SECONDS:
            scores = self._evaluator.step()
        self._eval_seconds += time.monotonic() - start
        if scores is not None:
            self._evaluating, self._played = False, Played(scores, self._eval_seconds)
