"""The Ray actors where the other roles wait: the method's server and the weights' source. No torch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from apexq.environments.role_imports import claim_role_packages
from apexq.runtime.weights import Held, WeightsSource
from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.messages import Broadcast, ReplayStats, Version

claim_role_packages()

POLL_SECONDS = 0.5  # the longest that the learner waits for a reply


class Status(NamedTuple):
    stats: Any  # None while the role is starting
    beats: int = 0  # moves for as long as a working role is well
    working: bool = False
    waited_seconds: float = 0.0


class _Host:
    async def run(self) -> None:
        """Like every host's, this call ends only with the process, or with an error."""
        await asyncio.Event().wait()


class WeightsHost(_Host):
    """What it holds in place of arrays are references into Ray's object store."""

    def __init__(self) -> None:
        self._source = WeightsSource()

    async def publish(self, news: Broadcast) -> None:
        self._source.publish(news)

    async def newer(self, held: Held) -> Broadcast:
        return self._source.newer(held)

    async def status(self) -> Status:
        return Status(())


class ReplayHost(_Host):
    def __init__(self, config: Config, incarnation: int, past: ReplayStats) -> None:
        from replay_server.role import make_server

        self._server = make_server(config, incarnation, past)
        self._changed = asyncio.Condition()
        self._inserting, self._playing = asyncio.Lock(), asyncio.Lock()  # fair, so that actors go in order

    async def insert(self, chunks: Chunks | None, actor: int, version: Version | None) -> int:
        """Returns the run's transitions so far, once the actor may play on. The learner's polls wake it."""
        server = self._server
        async with self._inserting:
            await self._when(server.may_insert, lambda: server.insert(chunks, actor, version))
        async with self._playing:
            await self._when(server.may_play, lambda: server.begin(actor))
        return server.inserted

    async def exchange(self, request: Any, version: Version) -> Any:
        server = self._server
        await self._when(lambda: True, lambda: server.announce(version))
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS), self._changed:
                await self._changed.wait_for(lambda: server.has_work(request))
        return await self._when(lambda: True, lambda: server.exchange(request))

    async def status(self) -> Status:
        return Status(self._server.stats())

    async def ask(self, method: str, *arguments: Any) -> Any:
        """For a checkpoint."""
        return getattr(self._server, method)(*arguments)

    async def _when(self, condition: Callable[[], bool], change: Callable[[], Any]) -> Any:
        async with self._changed:
            await self._changed.wait_for(condition)
            self._changed.notify_all()
            return change()
