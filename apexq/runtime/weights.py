"""The weights' way from the learner to the actors, which is the same in every runtime."""

import time
from typing import TYPE_CHECKING

from apexq_core.config import Config
from apexq_core.messages import Broadcast, Version

if TYPE_CHECKING:
    from learner.learner import Learner

Held = tuple[Version | None, ...]  # of each part of a broadcast
NOTHING: Held = (None, None)
BYTES_PER_SECOND = 50e6  # of weights, at most, leave the learner's node


def publish_seconds(config: Config) -> float:
    return 0 if config.method.on_policy or config.runtime == "serial" else config.learner.publish_seconds


def held_after(held: Held, news: Broadcast) -> Held:
    return tuple(part.version if part else version for part, version in zip(news, held, strict=True))


class Publisher:
    """Decides when the learner's weights go out."""

    def __init__(self, config: Config, learner: "Learner") -> None:
        self._learner, self._period = learner, publish_seconds(config)
        self._sent, self._due = NOTHING, 0.0

    def news(self, nodes: int = 0) -> Broadcast:
        """Each of the other `nodes` fetches a version once, so with many of them versions come less often.

        A rollout's weights cannot wait, but they go to no more nodes than it has environments.
        """
        if time.monotonic() < self._due or self._sent[0] == self._learner.version:
            return Broadcast()
        now, news = time.monotonic(), self._learner.broadcast(self._sent[1])
        size = sum(array.nbytes for part in news if part for array in part.arrays.values())
        self._due = now + (self._period and max(self._period, nodes * size / BYTES_PER_SECOND))
        self._sent = held_after(self._sent, news)
        return news


class WeightsSource:
    """Holds the newest weights, for actors to ask for. It never looks at their arrays."""

    def __init__(self) -> None:
        self.newest = Broadcast()

    def publish(self, news: Broadcast) -> None:
        self.newest = Broadcast(*(new or old for new, old in zip(news, self.newest, strict=True)))

    def newer(self, held: Held) -> Broadcast:
        pairs = zip(self.newest, held, strict=True)
        return Broadcast(*(part if part and part.version != version else None for part, version in pairs))
