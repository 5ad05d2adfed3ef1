"""The Ray actors around the replay server and the rollout queue, where the other roles wait. No torch."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from apexq.environments.role_imports import claim_role_packages
from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.messages import (
    Cut,
    Page,
    ReplayStats,
    Reply,
    Request,
    Version,
)

if TYPE_CHECKING:
    from replay_server.rollouts import RolloutQueue
    from replay_server.server import ReplayServer

claim_role_packages()

POLL_SECONDS = 0.5  # the longest that the learner waits for a reply


@dataclass(frozen=True)
class Broadcast:
    """Where the latest weights lie in the object store."""

    version: Version
    online: ray.ObjectRef
    target_version: Version
    target: ray.ObjectRef


class Status(NamedTuple):
    stats: Any  # None while the role is starting
    beats: int = 0  # moves for as long as a working role is well
    working: bool = False
    waited_seconds: float = 0.0


class _Host:
    """Also passes the learner's broadcast on to actors, in the replies that they get anyway."""

    def __init__(self, server: "ReplayServer | RolloutQueue") -> None:
        self._server = server
        self._broadcast: Broadcast | None = None
        self._changed = asyncio.Condition()
        self._queue = asyncio.Lock()  # fair, so that waiting actors go in order

    async def run(self) -> None:
        """Like every host's, this call ends only with the process, or with an error."""
        await asyncio.Event().wait()

    async def exchange(self, request: Request, broadcast: Broadcast | None) -> Reply:
        async with self._changed:
            if broadcast is not None:
                self._hear(broadcast)
            self._changed.notify_all()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._changed.wait_for(lambda: self._server.has_work(request))
            reply = self._server.exchange(request)
            self._changed.notify_all()
        return reply

    async def status(self) -> Status:
        return Status(self._server.stats())

    def _hear(self, broadcast: Broadcast) -> None:
        self._broadcast = broadcast

    def _news(self, held: Version | None) -> tuple[int, Broadcast | None]:
        """The run's transitions so far, and the weights if they are not the ones `held`."""
        assert self._broadcast is not None
        return self._server.inserted, self._broadcast if self._broadcast.version != held else None


class ReplayHost(_Host):
    _server: "ReplayServer"

    def __init__(self, config: Config, incarnation: int, past: ReplayStats) -> None:
        from replay_server.server import ReplayServer

        super().__init__(ReplayServer(config, incarnation, past))

    async def insert(
        self, chunks: Chunks | None, held: Version | None, actor: int
    ) -> tuple[int, Broadcast | None]:
        pacer = self._server.pacer
        async with self._queue, self._changed:
            await self._changed.wait_for(lambda: self._broadcast is not None and pacer.may_insert())
            if chunks is not None:
                self._server.insert(chunks)
                self._changed.notify_all()
        return self._news(held)

    async def cut(self) -> Cut:
        return self._server.cut()

    async def page(self, first: int, end: int) -> Page:
        return self._server.page(first, end)

    async def restore(self, chunks: Chunks, random_state: dict[str, Any]) -> None:
        self._server.restore(chunks, random_state)


class RolloutHost(_Host):
    _server: "RolloutQueue"

    def __init__(self, config: Config, incarnation: int, past: ReplayStats) -> None:
        from replay_server.rollouts import RolloutQueue

        super().__init__(RolloutQueue(config, past))

    async def insert(
        self, chunks: Chunks | None, held: Version | None, actor: int
    ) -> tuple[int, Broadcast | None]:
        """Returns when the actor may play its next call. The learner's polls wake it to look."""
        async with self._changed:
            self._server.deliver(actor, chunks, held)
            self._changed.notify_all()
        async with self._queue, self._changed:
            await self._changed.wait_for(lambda: self._broadcast is not None and self._server.may_play())
            self._server.begin(actor)
            return self._news(held)

    def _hear(self, broadcast: Broadcast) -> None:
        super()._hear(broadcast)
        self._server.announce(broadcast.version)
