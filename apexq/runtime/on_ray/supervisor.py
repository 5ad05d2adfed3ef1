"""Places the roles on Ray, and restarts those that fail."""

import math
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from statistics import fmean
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from apexq.environments.user_code import Shipment
from apexq.runtime.keeper import Keeper
from apexq.runtime.on_ray.hosts import ActorHost, EvaluatorHost, Job, LearnerHost
from apexq.runtime.on_ray.role import Failure, Role
from apexq.runtime.on_ray.server_hosts import ReplayHost, WeightsHost
from apexq.runtime.on_ray.session import failed_launches, other_nodes
from apexq.runtime.system import ActorPlace, Played, RoleDown, Snapshot, Sources
from apexq.settings.machine import share
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.messages import ActorStats, Weights
from apexq_core.task import Task

TICK_SECONDS = 0.4
ANSWER_SECONDS = 0.1  # a status that takes longer is read in the next tick
ASKS_PER_SECOND = 300  # with many actors, ticks lengthen
UNSAVED_LEARNERS = 10  # when more are lost with no checkpoint between, their updates no longer count as work
CLOSE_SECONDS = 5  # for a role to close its environments
NODES_SECONDS = 5  # between looks at the cluster
LEARNER_PATIENCE = 4  # one large update on a CPU takes seconds


def check_cluster(config: Config) -> None:
    """Ray would wait for ever for a learner that fits nowhere."""
    here = ray.get_runtime_context().get_node_id()
    (resources,) = (node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
    if "cuda" in (config.learner.device, config.actors.device) and "GPU" not in resources:
        raise InputError("the run needs a GPU, but Ray has none on this node")


class RaySystem:
    """The learner, the replay and the evaluator stay on the driver's node; actors go wherever they fit."""

    def __init__(
        self,
        config: Config,
        task: Task,
        environ: dict[str, str],
        start: Snapshot,
        keeper: Keeper,
        notice: Callable[[str], None],
    ) -> None:
        self._config, self._task, self._environ = config, Shipment.of(task), environ
        self._now, self._keeper, self._notice = start, keeper, notice
        self._namespace = f"apexq-{secrets.token_hex(4)}"
        self._here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._remote = cache(ray.remote)  # each call sends the class to the cluster
        self._placed: dict[str, int] = {}  # processes so far, by role
        self._restoring: Future[None] | None = None
        self._request: tuple[int, Weights, int] | None = None  # the evaluation under way
        self._evaluation: Any = None
        self._evaluations = self._unsaved_learners = 0
        self._halted = False
        self._checked, self._next_look = time.monotonic(), time.monotonic() + NODES_SECONDS
        self._refusals: set[str] = set()

        self.replay = Role("replay", config.recovery, self._place_replay)
        self._restore_replay()
        self.weights = Role(
            "weights",
            config.recovery,
            partial(self._place, "weights", WeightsHost, [], max_concurrency=10_000),
        )
        self.learner = Role("learner", config.recovery, self._place_learner, LEARNER_PATIENCE)
        self.actors: list[Role] = []
        self.scale(config)
        self.evaluator: Role | None = None
        if ray.cluster_resources().get("CPU", 0) > 2:  # with no core to spare, it starts when first needed
            self.evaluator = Role("evaluator", config.recovery, self._place_evaluator)

    def advance(self) -> Snapshot:
        tick = max(TICK_SECONDS, len(self.actors) / ASKS_PER_SECOND)
        if self._evaluation is None:
            time.sleep(tick)
        else:
            ray.wait([self._evaluation], timeout=tick)
        if time.monotonic() >= self._next_look:
            self._look_at_nodes()
        return self._supervise()

    def scale(self, config: Config) -> None:
        reshaped, count = config.actors.envs != self._config.actors.envs, config.actors.count
        self._config, staying = config, 0 if reshaped else count
        _close(self.actors[staying:])
        while len(self.actors) > staying:
            self._retire(self.actors.pop())
        if reshaped and config.method.on_policy:  # a rollout is now another number of calls
            self.replay.kill()
            self.replay.start()
            self._restore_replay()
        for actor in self.actors:
            actor.host.rescale.remote(config)
        for index in range(len(self.actors), count):
            self.actors.append(
                Role(f"actor-{index}", self._config.recovery, partial(self._place_actor, index))
            )

    def halt(self) -> Snapshot:
        self._supervise()
        self._halted = True
        halted = self.learner.host.halt.remote()
        _close(self.actors)
        for actor in self.actors:
            actor.kill()
        with suppress(RoleDown):
            stats = self._await_learner(halted)
            self._now = replace(self._now, learner=stats)
        return self._now

    def close(self) -> None:
        _close([role for role in self._roles() if role is self.evaluator or role in self.actors])
        for role in self._roles():
            role.kill()

    def policy(self) -> Weights:
        if self.learner.stats is None:
            raise RoleDown
        weights = self._await_learner(self.learner.host.policy.remote())  # views that pin the object store
        return Weights(weights.version, {name: array.copy() for name, array in weights.arrays.items()})

    def sources(self) -> Sources:
        down, read, ask = self._now.down, self.learner.caller("state"), self.replay.caller("ask")

        def state() -> Weights:
            weights = read()
            self._unsaved_learners = 0
            return weights

        return Sources(
            _down if "learner" in down else state,
            _down if "replay" in down else partial(ask, "cut"),
            partial(ask, "page"),
        )

    def evaluate(self, policy: Weights, episodes: int) -> None:
        self._evaluations += 1
        self._request = (self._evaluations, policy, episodes)
        if self.evaluator is None:
            self.evaluator = Role("evaluator", self._config.recovery, self._place_evaluator)
        else:
            self._evaluation = self.evaluator.host.evaluate.remote(*self._request)

    def played(self) -> Played | None:
        if (
            self.evaluator is None
            or self._evaluation is None
            or not ray.wait([self._evaluation], timeout=0)[0]
        ):
            return None
        evaluation, self._evaluation = self._evaluation, None
        with suppress(RoleDown):
            played = self.evaluator.result(evaluation)
            self._request = None
            self.evaluator.worked = True
            return played
        return None

    def _roles(self) -> list[Role]:
        return [
            self.replay,
            self.weights,
            self.learner,
            *filter(None, [self.evaluator]),
            *([] if self._halted else self.actors),
        ]

    def _await_learner(self, answer: Any) -> Any:
        """Watches the roles meanwhile, as the learner may hang."""
        host = self.learner.host
        while not ray.wait([answer], timeout=TICK_SECONDS)[0]:
            self._supervise()
            if self.learner.host is not host or self.learner.stats is None:
                raise RoleDown
        return self.learner.result(answer)

    def _supervise(self) -> Snapshot:
        if self._restoring is not None and self._restoring.done():
            self._connect()
        asked = {role: role.ask() for role in self._roles()}
        if soon := [status for role, (_, status) in asked.items() if role.stats is not None]:
            ray.wait(soon, num_returns=len(soon), timeout=ANSWER_SECONDS)
        calls = [call for pair in asked.values() for call in pair]
        done = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0])
        before, self._checked = self._checked, time.monotonic()
        seconds = min(self._checked - before, 1 + len(self.actors) / ASKS_PER_SECOND)
        for role in asked:
            if failure := role.check(done, seconds):
                self._restart(role, failure)
        return self._refresh()

    def _restart(self, role: Role, failure: Failure) -> None:
        role.count(failure)
        if failure.error and role not in (self.replay, self.weights):
            _close([role])
        if role in self.actors:
            self._retire(role)
        else:
            role.kill()
        self._now = replace(self._now, restarts=self._now.restarts + 1)
        self._notice(f"{role.name} {failure.what}; restarting it")
        role.start()
        if role is self.replay:
            self._restore_replay()
        elif role is self.weights:
            self._introduce(role)

    def _restore_replay(self) -> None:
        self._restoring = self._keeper.restore_replay(partial(self.replay.caller("ask"), "restore"))

    def _look_at_nodes(self) -> None:
        self._next_look = time.monotonic() + NODES_SECONDS
        self.learner.host.serve.remote(min(other_nodes(), len(self.actors)))
        if any(actor.status is None for actor in self.actors):
            for refusal in failed_launches() - self._refusals:
                self._refusals.add(refusal)
                self._notice(f"actors wait for a node that the autoscaler cannot start, of type {refusal}")

    def _introduce(self, peer: Role) -> None:
        for role in [] if self._halted else [self.learner, *self.actors]:
            role.host.connect.remote(peer.name, peer.host)

    def _retire(self, actor: Role) -> None:
        actor.kill()
        total, own = self._now.retired, actor.stats or ActorStats()
        retired = ActorStats(
            total.env_steps + own.env_steps, total.episodes + own.episodes, total.env_errors + own.env_errors
        )
        playing = [each.stats for each in self.actors if each is not actor and each.stats]
        self._now = replace(self._now, retired=retired, actors=playing, places=[])

    def _connect(self) -> None:
        """Give the roles a replay that has been restored. If that failed, `check` will restart it."""
        assert self._restoring is not None
        with suppress(RoleDown):
            self._restoring.result()
            self._restoring = None
            self.replay.forget_status()
            self._introduce(self.replay)

    def _refresh(self) -> Snapshot:
        now, playing = self._now, [actor for actor in self.actors if actor.stats]
        replay = self.replay.stats if self._restoring is None else None
        self.replay.worked |= replay is not None
        self.weights.worked |= self.weights.stats is not None
        if (learned := self.learner.stats) is not None and (learned.figures or not now.replay.warm):
            self.learner.worked = self._unsaved_learners <= UNSAVED_LEARNERS
        if self.evaluator is not None and self.evaluator.stats is not None and self._request is None:
            self.evaluator.worked = True
        for actor in playing:
            actor.worked = actor.stats.env_steps > 0
        self._now = replace(
            now,
            actors=[actor.stats for actor in playing],
            places=[
                ActorPlace(actor.name, self._placed[actor.name] - 1, actor.status.waited_seconds)
                for actor in playing
                if actor.status
            ],
            actors_wanted=len(self.actors),
            actor_beats=sum(actor.status.beats for actor in self.actors if actor.status),
            evaluator=(self.evaluator and self.evaluator.stats) or now.evaluator,
            replay=replay or now.replay,
            learner=max(self.learner.stats or now.learner, now.learner, key=lambda stats: stats.updates),
            actor_wait_seconds=now.actor_wait_seconds
            + fmean([each.take_waited() for each in playing] or [0]),
            learner_wait_seconds=now.learner_wait_seconds + self.learner.take_waited(),
            down=tuple(name for name, up in (("replay", replay), ("learner", self.learner.stats)) if not up),
        )
        return self._now

    def _place_replay(self) -> Any:
        arguments = [self._config, self._incarnation("replay"), self._now.replay]
        return self._place("replay", ReplayHost, arguments, max_concurrency=10_000)

    def _place_learner(self) -> Any:
        state, updates = self._keeper.learner_state(), self._now.learner.updates
        if "learner" in self._placed:
            self._unsaved_learners += 1
            saved = state.version.update if state else 0
            self._notice(f"the learner goes back to its weights of update {saved:,}, from {updates:,}")
        # The learner's, the evaluator's and the actors' shares of one GPU add up to at most 1.
        gpus = _gpus(0.4, self._config.learner.device)
        arguments = [self._job("learner"), state, updates]
        return self._connected(self._place("learner", LearnerHost, arguments, num_gpus=gpus))

    def _place_evaluator(self) -> Any:
        gpus = _gpus(0.1, self._config.actors.device)
        host = self._place("evaluator", EvaluatorHost, [self._job("evaluator")], num_gpus=gpus)
        self._evaluation = self._request and host.evaluate.remote(*self._request)
        return host

    def _place_actor(self, index: int) -> Any:
        name, actors = f"actor-{index}", self._config.actors
        # A small share, so that there is room to scale up.
        gpus = _gpus(0.5 / max(actors.count, 32), actors.device)
        needs = {"num_cpus": actors.threads, "num_gpus": gpus, "scheduling_strategy": "DEFAULT"}
        return self._connected(self._place(name, ActorHost, [self._job(name), index], **needs))

    def _connected(self, host: Any) -> Any:
        for peer in [] if self._halted else [self.weights, *([] if self._restoring else [self.replay])]:
            host.connect.remote(peer.name, peer.host)
        return host

    def _job(self, name: str) -> Job:
        return Job(self._config, self._task, self._environ, self._incarnation(name))

    def _incarnation(self, name: str) -> int:
        """One that no earlier process of this role has had."""
        if name in self._placed:
            self._now = replace(self._now, incarnation=self._now.incarnation + 1)
        return self._now.incarnation

    def _place(self, name: str, host: type, arguments: list[Any], **options: Any) -> Any:
        """The name shows in Ray's dashboard. A second process is `actor-3.2`, as the first may linger."""
        number = self._placed[name] = self._placed.get(name, 0) + 1
        options = {"num_cpus": 0, "max_concurrency": 8, "scheduling_strategy": self._here} | options
        options |= {"name": name if number == 1 else f"{name}.{number}", "namespace": self._namespace}
        return self._remote(host).options(**options).remote(*arguments)


def _close(roles: list[Role]) -> None:
    if answers := [role.host.close.remote() for role in roles if role.status is not None]:
        ray.wait(answers, num_returns=len(answers), timeout=CLOSE_SECONDS)


def _gpus(part: float, device: str) -> float:
    """Ray counts in ten-thousandths."""
    return math.floor(10_000 * part / share()) / 10_000 if device == "cuda" else 0


def _down() -> Any:
    raise RoleDown
