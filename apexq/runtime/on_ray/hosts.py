"""The Ray actors around the actors, the learner and the evaluator. They wait and forward.

Roles are imported where they are built, so that the driver does not load torch.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from apexq.environments.role_imports import claim_role_packages
from apexq.environments.user_code import Shipment
from apexq.runtime.on_ray.server_hosts import Status
from apexq.runtime.signals import pass_on_signals
from apexq.runtime.system import Played
from apexq.runtime.weights import NOTHING, Publisher, WeightsSource, held_after, publish_seconds
from apexq.settings.growth import inserts_in_flight
from apexq.settings.machine import keep_freed_memory
from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.messages import (
    Broadcast,
    LearnerStats,
    Version,
    Weights,
)
from apexq_core.seeds import Stream, generator
from apexq_core.task import Task

claim_role_packages()  # before a task is unpacked, which lives in one of them

RETRY_SECONDS = 0.2  # between calls to a role that is being restarted
FETCH_SECONDS = 30  # weights that take longer to arrive are skipped
ACTOR_NICENESS = 5  # actors fill the cores, and must not hold up the roles that there is one of


class Job(NamedTuple):
    config: Config
    task: Shipment
    environ: dict[str, str]  # to restore in each process
    incarnation: int


class _Host:
    """Runs its role on one thread, and talks to the other roles on a second.

    The role is built on its thread too, so that a host answers as soon as Ray has found it a node.
    """

    def __init__(self, job: Job, threads: int, stream: int, niceness: int = 0) -> None:
        """`stream` tells its global generators from those of the other roles."""
        os.environ.update(job.environ)
        pass_on_signals()
        keep_freed_memory()

        def prepare(niceness: int) -> None:
            import torch

            os.nice(niceness)  # on Linux, of this thread and those that it starts
            torch.set_num_threads(threads)

        self._job, self._closed = job, False
        self._task: Task | None = None
        self._role_thread = ThreadPoolExecutor(1, "role", prepare, (niceness,))
        self._link_thread = ThreadPoolExecutor(1, "link", prepare, (0,))
        self._waits: tuple[float, float | None] = (0.0, None)  # seconds so far; start of the current wait
        self._beats, self._in_call = 0, False
        self._peers: dict[str, Any] = {}
        self._built = self._role_thread.submit(self._start, stream)

    def run(self) -> None:
        self._built.result()
        self._loop()
        threading.Event().wait()

    def connect(self, name: str, host: Any) -> None:
        self._peers[name] = host

    def close(self) -> None:
        """Before the process is killed."""
        self._closed = True
        if self._task is not None:
            self._task.close()

    def status(self) -> Status:
        beats = self._beats + (self._task.calls if self._task else 0)
        if not self._built.done() or self._built.exception():
            return Status(None, beats)
        return Status(self._stats(), beats, self._in_call and self._waits[1] is None, self._waited())

    def _start(self, stream: int) -> None:
        from actors.global_generators import GlobalGenerators

        job, self._task = self._job, self._job.task.unpack()
        GlobalGenerators(generator(job.config.seed, Stream.USER_CODE, stream, job.incarnation)).__enter__()
        self._build(self._task)

    def _build(self, task: Task) -> None:
        raise NotImplementedError

    def _loop(self) -> None:
        pass

    def _stats(self) -> Any:
        return ()

    def _do[T](self, function: Callable[..., T], *arguments: Any) -> T:
        def call() -> T:
            self._beats, self._in_call = self._beats + 1, True
            try:
                return function(*arguments)
            except Exception:
                if self._closed:  # nobody waits for this call any more, so Ray would print its error
                    threading.Event().wait()
                raise
            finally:
                self._in_call = False

        return self._role_thread.submit(call).result()

    def _ask(self, name: str, call: Callable[[Any], ray.ObjectRef]) -> Any:
        """Calls again until the role answers: after a failure, the driver connects a new one."""
        while True:
            try:
                if name in self._peers:
                    return ray.get(call(self._peers[name]))
            except RayTaskError:
                raise
            except RayError:
                pass
            time.sleep(RETRY_SECONDS)

    def _wait[T](self, future: Future[T]) -> T:
        self._waits = (self._waited(), time.monotonic())
        try:
            return future.result()
        finally:
            self._waits = (self._waited(), None)

    def _waited(self) -> float:
        seconds, since = self._waits
        return seconds if since is None else seconds + time.monotonic() - since


class ActorHost(_Host):
    def __init__(self, job: Job, index: int) -> None:
        self._index = index
        self.rescale(job.config)
        self._held, self._next_fetch = NOTHING, 0.0
        super().__init__(job, 1, 2 + index, ACTOR_NICENESS)

    def rescale(self, config: Config) -> None:
        self._count, self._in_flight = config.actors.count, inserts_in_flight(config)

    def _build(self, task: Task) -> None:
        from actors.actor import Actor

        self._actor = Actor(self._job.config, task, self._index, self._job.incarnation)

    def _stats(self) -> Any:
        return self._actor.stats()

    def _loop(self) -> None:
        self._do(self._play)

    def _play(self) -> None:
        actor = self._actor
        sent = deque([self._link_thread.submit(self._send, None)])
        while not self._closed:
            while sent and (sent[0].done() or len(sent) > self._in_flight or actor.version is None):
                inserted, news = self._wait(sent.popleft())
                actor.anneal(inserted, self._count)
                actor.load(*news)
            if (chunks := actor.step()) is not None:
                sent.append(self._link_thread.submit(self._send, chunks))
            self._beats += 1

    def _send(self, chunks: Chunks | None) -> tuple[int, Broadcast]:
        once = iter([chunks])  # a call that failed may have arrived, so no chunk goes twice
        inserted = self._ask(
            "replay", lambda host: host.insert.remote(next(once, None), self._index, self._held[0])
        )
        news = self._fetch() if time.monotonic() >= self._next_fetch else Broadcast()
        while self._held == NOTHING:
            time.sleep(RETRY_SECONDS)
            news = self._fetch()
        return inserted, news

    def _fetch(self) -> Broadcast:
        self._next_fetch = time.monotonic() + publish_seconds(self._job.config) / 2
        places = self._ask("weights", lambda host: host.newer.remote(self._held))
        try:
            news = _converted(places, lambda place: ray.get(place, timeout=FETCH_SECONDS))
        except RayError:  # they went with their learner; the next one sends its own
            return Broadcast()
        self._held = held_after(self._held, news)
        return news


class LearnerHost(_Host):
    def __init__(self, job: Job, state: Weights | None, updates: int) -> None:
        """The count goes on from `updates`, where a learner that was lost had come past `state`."""
        self._state, self._updates = state, updates
        self._published = WeightsSource()  # all that a new source must be told
        self._informed: Any = None  # the source that has it
        self._halted, self._nodes = False, 0
        if job.config.learner.spare_threads:  # one that spins between layers would keep an actor off its core
            os.environ.setdefault("GOMP_SPINCOUNT", "2000")
        super().__init__(job, job.config.learner.threads, 0)

    def halt(self) -> LearnerStats:
        self._halted = True
        return self._do(self._stats)

    def serve(self, nodes: int) -> None:
        """That many other nodes fetch its weights."""
        self._nodes = nodes

    def policy(self) -> Weights:
        return self._do(self._learner.policy_weights)

    def state(self) -> Weights:
        return self._do(self._learner.state)

    def status(self) -> Status:
        status = super().status()
        return status._replace(beats=status.beats + self._learner.beats) if status.stats else status

    def _build(self, task: Task) -> None:
        from apexq.runtime.spare_threads import SpareThreads
        from learner.learner import make_learner

        config, spec = self._job.config, task.spec
        self._learner = make_learner(config, spec, self._job.incarnation)
        self._publisher = Publisher(config, self._learner)
        if config.learner.spare_threads and config.learner.device == "cpu":
            self._learner.before_update = SpareThreads(
                config.learner.threads, config.learner.spare_threads
            ).adjust
        if self._state is not None:
            self._learner.load(self._state)
        self._state, self._learner.updates = None, max(self._learner.updates, self._updates)

    def _stats(self) -> LearnerStats:
        return self._learner.stats()

    def _loop(self) -> None:
        """Trains on each reply while the next is being fetched and decoded.

        The next rollout is fetched afterwards, as that call brings the actors the weights to play it with.
        """
        ahead = None if self._job.config.method.on_policy else self._do(self._fetch)
        while not self._halted:
            work = self._wait(ahead or self._do(self._fetch))
            ahead = ahead and self._do(self._fetch)
            self._do(self._train, work)

    def _train(self, work: Any) -> None:
        if not self._halted:
            self._learner.train(work)

    def _fetch(self) -> Future[Any]:
        learner = self._learner
        return self._link_thread.submit(
            self._exchange, self._publisher.news(self._nodes), learner.request(), learner.version
        )

    def _exchange(self, news: Broadcast, request: Any, version: Version) -> Any:
        def publish(host: Any) -> ray.ObjectRef:
            self._informed = host
            return host.publish.remote(self._published.newest)

        self._published.publish(_converted(news, ray.put))
        if any(news) or self._informed is not self._peers.get("weights"):
            self._ask("weights", publish)
        return self._learner.prepare(self._ask("replay", lambda host: host.exchange.remote(request, version)))


class EvaluatorHost(_Host):
    def __init__(self, job: Job) -> None:
        self._newest = 0
        super().__init__(job, 1, 1)

    def evaluate(self, number: int, policy: Weights, episodes: int) -> Played | None:
        """Gives up, with None, as soon as an evaluation with a higher number is asked for."""
        self._newest = max(self._newest, number)
        self._built.result()
        return self._do(self._play, number, policy, episodes)

    def _build(self, task: Task) -> None:
        from actors.evaluator import Evaluator

        config = self._job.config
        self._evaluator = Evaluator(config, task, incarnation=self._job.incarnation)
        if config.stop.score is not None:
            self._evaluator.load_games(config.eval.confirm_episodes)

    def _stats(self) -> Any:
        return self._evaluator.stats

    def _play(self, number: int, policy: Weights, episodes: int) -> Played | None:
        start = time.process_time()
        if number == self._newest:
            self._evaluator.start(policy.arrays, episodes)
        while number == self._newest:
            if (scores := self._evaluator.step()) is not None:
                return Played(scores, time.process_time() - start)
            self._beats += 1
        return None


def _converted(news: Broadcast, convert: Callable[[Any], Any]) -> Broadcast:
    return Broadcast(*(part and Weights(part.version, convert(part.arrays)) for part in news))
