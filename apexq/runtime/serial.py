"""Every role in one process, taking turns. Training repeats exactly from its seed."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from actors.actor import Actor
from actors.evaluator import Evaluator
from actors.global_generators import GlobalGenerators
from apexq.runtime.keeper import Keeper
from apexq.runtime.system import Played, Snapshot, Sources
from apexq.runtime.weights import NOTHING, Publisher, WeightsSource, held_after
from apexq_core.config import Config
from apexq_core.errors import RunError
from apexq_core.messages import Weights
from apexq_core.seeds import Stream, generator
from apexq_core.task import Task
from learner.learner import make_learner
from replay_server.role import make_server

EVAL_TURN_SECONDS = 0.05
PLAY_TURN_SECONDS = 1  # an actor that takes longer to fill a chunk goes on after the driver has had a look


class SerialSystem:
    """No role is restarted: an error in one ends the run."""

    def __init__(
        self, config: Config, task: Task, start: Snapshot | None = None, keeper: Keeper | None = None
    ) -> None:
        self._start = start = start or Snapshot()
        self.actors = [Actor(config, task, index, start.incarnation) for index in range(config.actors.count)]
        self.replay = make_server(config, start.incarnation, start.replay)
        self.learner = make_learner(config, task.spec, start.incarnation)
        self._publisher, self._source = Publisher(config, self.learner), WeightsSource()
        self._held = [NOTHING] * len(self.actors)
        self._evaluator = Evaluator(config, task, incarnation=start.incarnation)
        # Evaluations come by the clock, so they must leave the training's global generators alone.
        self._generators = GlobalGenerators(generator(config.seed, Stream.USER_CODE, 1, start.incarnation))
        if keeper is not None:
            keeper.restore_replay(partial(self._ask_replay, "restore")).result()
            if (state := keeper.learner_state()) is not None:
                self.learner.load(state)
        # Checkpoints are read from another thread, which gets its turn by holding the gate.
        self._roles, self._gate = threading.Lock(), threading.Lock()
        self._turn, self._playing = 0, [actor.stats() for actor in self.actors]  # as of the last whole turn
        self._halted = self._evaluating = False
        self._played: Played | None = None
        self._play_seconds = self._train_seconds = self._eval_seconds = 0.0

    def advance(self) -> Snapshot:
        if not self._halted:
            self._exclusively(self._take_turns)
        if self._evaluating:
            self._evaluate()
        return replace(
            self._start,
            actors=self._playing,
            evaluator=self._evaluator.stats,
            actors_wanted=len(self.actors),
            replay=self.replay.stats(),
            learner=self.learner.stats(),
            actor_wait_seconds=self._train_seconds,
            learner_wait_seconds=self._play_seconds,
            down=(),
        )

    def scale(self, config: Config) -> None:
        raise RunError("runtime=serial has no actor processes to scale")

    def halt(self) -> Snapshot:
        self._halted = True
        return self.advance()

    def policy(self) -> Weights:
        return self._exclusively(self.learner.policy_weights)

    def sources(self) -> Sources:
        readers = (self.learner.state, partial(self._ask_replay, "cut"), partial(self._ask_replay, "page"))
        return Sources(*(partial(self._exclusively, reader) for reader in readers))

    def evaluate(self, policy: Weights, episodes: int) -> None:
        start = time.monotonic()
        with self._generators:
            self._evaluator.start(policy.arrays, episodes)
        self._evaluating, self._played, self._eval_seconds = True, None, time.monotonic() - start

    def played(self) -> Played | None:
        played, self._played = self._played, None
        return played

    def _ask_replay(self, method: str, *arguments: Any) -> Any:
        """For a checkpoint's methods, which a rollout queue lacks and is never asked for."""
        return getattr(self.replay, method)(*arguments)

    def _exclusively(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._gate:
            self._roles.acquire()
        try:
            return function(*arguments)
        finally:
            self._roles.release()

    def _take_turns(self) -> None:
        start = time.monotonic()
        whole = self._play(start + PLAY_TURN_SECONDS)
        middle = time.monotonic()
        if whole:
            self._playing = [actor.stats() for actor in self.actors]
            self._train()
        self._play_seconds += middle - start
        self._train_seconds += time.monotonic() - middle

    def _play(self, deadline: float) -> bool:
        """The next actor plays until it has chunks to send. False if it has not got that far."""
        if not self.replay.may_insert():
            return True
        index = self._turn % len(self.actors)
        actor = self.actors[index]
        self._source.publish(self._publisher.news())
        self.replay.announce(self.learner.version)
        actor.load(*(news := self._source.newer(self._held[index])))
        self._held[index] = held_after(self._held[index], news)
        actor.anneal(self.replay.inserted)
        while (chunks := actor.step()) is None:
            if time.monotonic() > deadline:
                return False
        self.replay.insert(chunks, index, actor.version)
        self._turn += 1
        return True

    def _train(self) -> None:
        self.learner.train(self.learner.prepare(self.replay.exchange(self.learner.request())))

    def _evaluate(self) -> None:
        start, scores = time.monotonic(), None
        with self._generators:
            while scores is None and time.monotonic() - start < EVAL_TURN_SECONDS:
                scores = self._evaluator.step()
        self._eval_seconds += time.monotonic() - start
        if scores is not None:
            self._evaluating, self._played = False, Played(scores, self._eval_seconds)
