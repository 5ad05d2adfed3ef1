"""What a runtime asks of whatever stands between the actors and the learner."""

from pkgutil import resolve_name
from typing import Any

from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.messages import ReplayStats, Version


class Server:
    """It answers; it never waits. An actor's call is `insert` once it `may_insert`, and then `begin` once it
    `may_play`. The learner's is `announce`, and then `exchange`, best when it `has_work`."""

    inserted: int  # transitions, over the run

    def may_insert(self) -> bool:
        return True

    def insert(self, chunks: Chunks | None, actor: int = 0, version: Version | None = None) -> None:
        """An actor that has just started has no chunks. `version` is of the weights that it holds."""
        raise NotImplementedError

    def may_play(self) -> bool:
        return True

    def begin(self, actor: int) -> None:
        pass

    def announce(self, version: Version) -> None:
        """The learner has published these weights."""

    def has_work(self, request: Any) -> bool:
        raise NotImplementedError

    def exchange(self, request: Any) -> Any:
        """The request and the reply are of the method's own types."""
        raise NotImplementedError

    def stats(self) -> ReplayStats:
        raise NotImplementedError


def make_server(config: Config, incarnation: int, past: ReplayStats) -> Server:
    """`past` holds the run's totals so far."""
    return resolve_name(config.method.server)(config, incarnation, past)
