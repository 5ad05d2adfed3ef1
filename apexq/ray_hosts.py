"""The Ray actors around the roles. They wait and forward; the roles do the work.

Roles are imported where they are built, so that neither the driver nor the replay server loads torch.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import ray

from apexq.machine import keep_freed_memory
from apexq.role_imports import claim_role_packages
from apexq.system import Played
from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.messages import (
    ActorStats,
    LearnerStats,
    Priorities,
    ReplayStats,
    Reply,
    Request,
    Version,
    Weights,
)
from apexq_core.task import Task

claim_role_packages()  # before Ray unpickles a task, which lives in one of them

T = TypeVar("T")

POLL_SECONDS = 0.5  # the longest that the learner waits for a reply
INSERTS_IN_FLIGHT = 2
ACTOR_NICENESS = 5  # actors fill the cores, and must not hold up the roles that there is one of


@dataclass(frozen=True)
class Broadcast:
    """Where the latest weights lie in the object store."""

    version: Version
    online: ray.ObjectRef
    target_version: Version
    target: ray.ObjectRef


class ReplayHost:
    """Also passes the learner's broadcast on to actors, in the replies that they get anyway."""

    def __init__(self, config: Config) -> None:
        from replay_server.server import ReplayServer

        self._server = ReplayServer(config)
        self._broadcast: Broadcast | None = None
        self._changed = asyncio.Condition()
        self._queue = asyncio.Lock()  # fair, so that waiting actors go in order

    async def insert(self, chunks: Chunks | None, held: Version | None) -> tuple[int, Broadcast | None]:
        """Returns the run's transitions so far, and the weights if they are not the ones `held`."""
        pacer = self._server.pacer
        async with self._queue, self._changed:
            await self._changed.wait_for(lambda: self._broadcast is not None and pacer.may_insert())
            if chunks is not None:
                self._server.insert(chunks)
                self._changed.notify_all()
        assert self._broadcast is not None
        return pacer.inserted, self._broadcast if self._broadcast.version != held else None

    async def exchange(self, request: Request, broadcast: Broadcast | None) -> Reply:
        async with self._changed:
            self._broadcast = broadcast or self._broadcast
            self._changed.notify_all()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._changed.wait_for(lambda: self._server.has_work(request))
            reply = self._server.exchange(request)
            self._changed.notify_all()
        return reply

    async def status(self) -> ReplayStats:
        return self._server.stats()


class _Host:
    """Runs its role on one thread, and talks to the other roles on a second."""

    def __init__(self, environ: dict[str, str], threads: int, niceness: int = 0) -> None:
        os.environ.update(environ)
        keep_freed_memory()
        import torch

        def prepare(niceness: int) -> None:
            os.nice(niceness)  # on Linux, of this thread and those that it starts
            torch.set_num_threads(threads)

        self._role_thread = ThreadPoolExecutor(1, "role", prepare, (niceness,))
        self._link_thread = ThreadPoolExecutor(1, "link", torch.set_num_threads, (threads,))
        self._waits: tuple[float, float | None] = (0.0, None)  # seconds so far; start of the current wait

    def _do(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._role_thread.submit(function, *arguments).result()

    def _wait(self, future: Future[T]) -> T:
        self._waits = (self._waited(), time.monotonic())
        try:
            return future.result()
        finally:
            self._waits = (self._waited(), None)

    def _waited(self) -> float:
        seconds, since = self._waits
        return seconds if since is None else seconds + time.monotonic() - since


class ActorHost(_Host):
    def __init__(self, config: Config, task: Task, environ: dict[str, str], replay: Any, index: int) -> None:
        super().__init__(environ, 1, ACTOR_NICENESS)
        from actors.actor import Actor

        self._actor = self._do(Actor, config, task, index)
        self._replay = replay
        self._held: Broadcast | None = None

    def run(self) -> None:
        """Plays until the process is killed."""
        self._do(self._play)

    def status(self) -> tuple[ActorStats, float]:
        return self._actor.stats(), self._waited()

    def _play(self) -> None:
        actor = self._actor
        sent = deque([self._link_thread.submit(self._send, None)])
        while True:
            while sent and (sent[0].done() or len(sent) > INSERTS_IN_FLIGHT or actor.version is None):
                inserted, online, target = self._wait(sent.popleft())
                actor.anneal(inserted)
                if online is not None:
                    actor.load(online, target)
            if (chunks := actor.step()) is not None:
                sent.append(self._link_thread.submit(self._send, chunks))

    def _send(self, chunks: Chunks | None) -> tuple[int, Weights | None, Weights | None]:
        held = self._held
        inserted, news = ray.get(self._replay.insert.remote(chunks, held and held.version))
        if news is None:
            return inserted, None, None
        self._held = news
        new_target = self._actor.target is not None and (
            held is None or held.target_version != news.target_version
        )
        return inserted, ray.get(news.online), ray.get(news.target) if new_target else None


class LearnerHost(_Host):
    def __init__(self, config: Config, task: Task, environ: dict[str, str], replay: Any) -> None:
        super().__init__(environ, config.learner.threads)
        from learner.feed import Feed
        from learner.learner import Learner

        self._learner = self._do(Learner, config, task.spec)
        self._feed = Feed(config, task.spec)
        self._replay, self._period = replay, config.learner.publish_seconds
        self._broadcast: Broadcast | None = None
        self._next_broadcast = 0.0
        self._halted = False

    def run(self) -> None:
        """Trains on each reply while the next is being fetched and decoded."""
        fetch = self._do(self._fetch)
        while True:
            work = self._wait(fetch)
            if self._halted:
                return
            fetch = self._do(self._fetch)
            self._do(self._learner.train, work)

    def halt(self) -> None:
        self._halted = True

    def status(self) -> tuple[LearnerStats, float]:
        return self._learner.stats(), self._waited()

    def policy(self) -> Weights:
        return self._do(self._learner.policy_weights)

    def state(self) -> Weights:
        return self._do(self._learner.state)

    def _fetch(self) -> Future[Any]:
        learner, last = self._learner, self._broadcast
        online = target = None
        if last is None or (last.version != learner.version and time.monotonic() >= self._next_broadcast):
            self._next_broadcast = time.monotonic() + self._period
            online = learner.online_weights()
            if last is None or last.target_version != learner.target_version:
                target = learner.target_weights()
        return self._link_thread.submit(
            self._exchange, learner.updates, learner.take_priorities(), online, target
        )

    def _exchange(
        self, updates: int, priorities: list[Priorities], online: Weights | None, target: Weights | None
    ) -> Any:
        news, last = None, self._broadcast
        if online is not None and target is not None:
            news = Broadcast(online.version, ray.put(online), target.version, ray.put(target))
        elif online is not None and last is not None:
            news = Broadcast(online.version, ray.put(online), last.target_version, last.target)
        self._broadcast = news or last
        reply = ray.get(self._replay.exchange.remote(self._feed.request(updates, priorities), news))
        return self._feed.prepare(reply)


class EvaluatorHost(_Host):
    def __init__(self, config: Config, task: Task, environ: dict[str, str]) -> None:
        super().__init__(environ, 1)
        from actors.evaluator import Evaluator

        self._evaluator = self._do(Evaluator, config, task)
        if config.stop.score is not None:
            self._do(self._evaluator.load_games, config.eval.confirm_episodes)
        self._newest = 0

    def evaluate(self, number: int, policy: Weights, episodes: int) -> Played | None:
        """Gives up, with None, as soon as an evaluation with a higher number is asked for."""
        self._newest = max(self._newest, number)
        return self._do(self._play, number, policy, episodes)

    def _play(self, number: int, policy: Weights, episodes: int) -> Played | None:
        start = time.process_time()
        self._evaluator.start(policy.arrays, episodes)
        while number == self._newest:
            if (scores := self._evaluator.step()) is not None:
                return Played(scores, time.process_time() - start)
        return None
