"""Places the roles on Ray and watches them."""

import math
import secrets
import time
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from apexq.ray_hosts import ActorHost, EvaluatorHost, LearnerHost, ReplayHost
from apexq.system import Played, Snapshot
from apexq_core.config import Config
from apexq_core.errors import InputError, RunError
from apexq_core.messages import Weights
from apexq_core.task import Task

TICK_SECONDS = 0.4
ANSWER_SECONDS = 300  # a role that is silent for this long has hung, or has found no node with room


def check_cluster(config: Config) -> None:
    """Ray would wait for ever for an actor that fits nowhere."""
    actors = config.actors
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    fit = sum(
        node.get("CPU", 0) // actors.threads for node in nodes if actors.device == "cpu" or "GPU" in node
    )
    if fit < actors.count:
        raise InputError(f"actors.count={actors.count}, but the Ray cluster has CPU cores for {fit:.0f}")
    if config.learner.device == "cuda" and not any("GPU" in node for node in nodes):
        raise InputError("learner.device=cuda, but the Ray cluster has no GPU")


class RaySystem:
    """The learner, the replay and the evaluator stay on the driver's node; actors go wherever they fit."""

    def __init__(self, config: Config, task: Task, environ: dict[str, str]) -> None:
        self._namespace = f"apexq-{secrets.token_hex(4)}"
        self._hosts: dict[str, Any] = {}
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        count = config.actors.count
        # These shares of one GPU add up to at most 1.
        learner_gpus = 0.4 * (config.learner.device == "cuda")
        evaluator_gpus = 0.1 * (config.actors.device == "cuda")
        actor_gpus = math.floor(5000 / count) / 10_000 * (config.actors.device == "cuda")

        self.replay = self._place(
            "replay", ReplayHost, [config], scheduling_strategy=here, max_concurrency=10_000
        )
        common = [config, task, environ]
        self.learner = self._place(
            "learner", LearnerHost, [*common, self.replay], scheduling_strategy=here, num_gpus=learner_gpus
        )
        needs = {"num_cpus": config.actors.threads, "num_gpus": actor_gpus}
        self.actors = [
            self._place(f"actor-{index}", ActorHost, [*common, self.replay, index], **needs)
            for index in range(count)
        ]
        self._loops = {host.run.remote(): name for name, host in self._hosts.items() if name != "replay"}
        self._evaluator = cache(
            lambda: self._place(
                "evaluator", EvaluatorHost, common, scheduling_strategy=here, num_gpus=evaluator_gpus
            )
        )
        if ray.cluster_resources()["CPU"] > 2:  # with no core to spare, it starts when it is first needed
            self._evaluator()
        self._asked: dict[Any, str] = {}
        self._deadline = 0.0
        self._evaluations = 0
        self._evaluation: Any = None
        self._snapshot = Snapshot()
        self._halted = False

    def advance(self) -> Snapshot:
        watched = [*self._loops, *filter(None, [self._evaluation])]
        for ended in ray.wait(watched, timeout=TICK_SECONDS)[0]:
            if ended in self._loops:
                _get(ended, self._loops[ended])
        if not self._halted:
            self._poll()
        return self._snapshot

    def halt(self) -> None:
        if self._halted:
            return
        self._poll()
        self._halted, loops, self._loops = True, self._loops, {}
        for actor in self.actors:
            ray.kill(actor)
        self.learner.halt.remote()
        _get(next(loop for loop, name in loops.items() if name == "learner"), "learner")
        self._snapshot = replace(self._snapshot, learner=_get(self.learner.status.remote(), "learner")[0])

    def close(self) -> None:
        for host in self._hosts.values():
            ray.kill(host)

    def policy(self) -> Weights:
        return _copied(_get(self.learner.policy.remote(), "learner"))

    def state(self) -> Weights:
        return _get(self.learner.state.remote(), "learner")

    def evaluate(self, policy: Weights, episodes: int) -> None:
        self._evaluations += 1
        self._evaluation = self._evaluator().evaluate.remote(self._evaluations, policy, episodes)

    def played(self) -> Played | None:
        if self._evaluation is None or not ray.wait([self._evaluation], timeout=0)[0]:
            return None
        evaluation, self._evaluation = self._evaluation, None
        return _get(evaluation, "evaluator")

    def _place(self, name: str, host: type, arguments: list[Any], **options: Any) -> Any:
        options = {"num_cpus": 0, "max_concurrency": 4, "name": name, "namespace": self._namespace} | options
        self._hosts[name] = ray.remote(host).options(**options).remote(*arguments)
        return self._hosts[name]

    def _poll(self) -> None:
        """Refresh the snapshot. Roles that are still starting answer in a later call."""
        if not self._asked:
            polled = {name: host for name, host in self._hosts.items() if name != "evaluator"}
            self._asked = {host.status.remote(): name for name, host in polled.items()}
            self._deadline = time.monotonic() + ANSWER_SECONDS
        if silent := ray.wait(list(self._asked), num_returns=len(self._asked), timeout=TICK_SECONDS)[1]:
            if time.monotonic() > self._deadline:
                raise RunError(f"{self._asked[silent[0]]} has not answered for {ANSWER_SECONDS} s")
            return
        replay, (learner, learner_wait), *actors = (
            _get(answer, name) for answer, name in self._asked.items()
        )
        self._asked = {}
        actor_wait = fmean(wait for _, wait in actors)
        self._snapshot = Snapshot([stats for stats, _ in actors], replay, learner, actor_wait, learner_wait)


def _get(answer: Any, role: str) -> Any:
    try:
        return ray.get(answer, timeout=ANSWER_SECONDS)
    except ray.exceptions.RayTaskError as error:
        cause = error.cause
        raise RunError(str(cause) if isinstance(cause, RunError) else f"{role} failed: {error}") from None
    except ray.exceptions.RayError as error:
        raise RunError(f"{role} was lost: {error}") from None


def _copied(weights: Weights) -> Weights:
    """Arrays arrive as views that pin the object store."""
    return Weights(weights.version, {name: array.copy() for name, array in weights.arrays.items()})
