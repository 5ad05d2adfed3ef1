"""One role's place in a run: the process that fills it now, and whether that is well."""

import re
import textwrap
import time
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from apexq.runtime.on_ray.server_hosts import Status
from apexq.runtime.system import RoleDown
from apexq_core.config import RecoveryConfig
from apexq_core.errors import BrokenContract, RunError

ERROR_MEMORY_SECONDS = 600


class Failure(NamedTuple):
    what: str  # one line, to follow the role's name
    details: str = ""
    error: bool = False  # the role's own code raised it
    final: bool = False  # a restart would not help

    @classmethod
    def of(cls, error: RayError) -> "Failure":
        if not isinstance(error, RayTaskError):
            memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            return cls("was killed for lack of memory" if memory else "was lost", str(error))
        cause = error.cause
        if isinstance(cause, RunError):
            return cls(f"failed: {cause}", error=True, final=isinstance(cause, BrokenContract))
        text = textwrap.shorten(f"{type(cause).__name__}: {cause}", 300)
        return cls(f"failed: {text}", re.sub(r"\x1b\[\d+m", "", str(error)), error=True)


class Role:
    """Silence is measured in the seconds given to `check`, so a suspended driver blames nobody."""

    def __init__(
        self, name: str, config: RecoveryConfig, place: Callable[[], Any], patience: int = 1
    ) -> None:
        """`place` makes a host. One call of the role's own may take `patience` times the usual limit."""
        self.name, self._config, self._place, self._patience = name, config, place, patience
        self._errors: list[float] = []  # when
        self._fruitless = 0  # processes in a row that were lost before they had done any work
        self.start()

    @property
    def stats(self) -> Any:
        """None until the role is built."""
        return self.status and self.status.stats

    def start(self) -> None:
        self.host = self._place()
        self.status: Status | None = None  # until Ray has found it a node
        self.worked = False  # for its owner to set
        self._loop = self.host.run.remote()
        self._asked: Any = self.host.status.remote()
        self._reported: list[Failure] = []
        self._silent = self._stuck = self._waited = 0.0

    def kill(self) -> None:
        ray.kill(self.host)

    def forget_status(self) -> None:
        """What the role has said so far, or is about to say, is out of date."""
        self.status = self.status and Status(None)
        self._asked, self._stuck = None, 0.0

    def caller(self, method: str) -> Callable[..., Any]:
        """Calls the present process from any thread. A failure raises RoleDown, and `check` learns of it."""
        host, reported = self.host, self._reported

        def call(*arguments: Any) -> Any:
            return _result(getattr(host, method).remote(*arguments), reported)

        return call

    def result(self, answer: Any) -> Any:
        """Of a call to the present process; as for `caller`."""
        return _result(answer, self._reported)

    def ask(self) -> list[Any]:
        """The calls whose end `check` must be told of: the role's loop, and a request for its status."""
        if self._asked is None:
            self._asked = self.host.status.remote()
        return [self._loop, self._asked]

    def check(self, done: Container[Any], seconds: float) -> Failure | None:
        self._silent += seconds
        self._stuck += seconds
        try:
            if self._loop in done:
                self.result(self._loop)
            if self._asked in done:
                self._hear(self.result(self._asked))
        except RoleDown:
            pass
        if self._reported:
            return self._reported[0]
        hang, stall = self._config.hang_seconds, self._config.stall_seconds
        if self.status is None:
            return None
        if self.stats is None:
            return Failure(f"has not started in {stall:g} s") if self._stuck > stall else None
        if self._silent > hang or self._stuck > hang * self._patience:
            return Failure(f"has hung for {self._stuck:.0f} s (recovery.hang_seconds={hang:g})")
        return None

    def take_waited(self) -> float:
        """Seconds that the role has waited for another since the last call."""
        before, self._waited = self._waited, self.status.waited_seconds if self.status else 0.0
        return self._waited - before

    def count(self, failure: Failure) -> None:
        """Raises RunError if the role has failed too often for a restart to be of use."""
        if failure.final:
            raise RunError(f"{self.name} {failure.what}")
        if failure.error:
            now = time.monotonic()
            self._errors = [when for when in self._errors if when > now - ERROR_MEMORY_SECONDS] + [now]
        self._fruitless = 0 if self.worked else self._fruitless + 1
        if (times := max(len(self._errors), self._fruitless)) > self._config.retries:
            often = f" ({times} failures; recovery.retries={self._config.retries})"
            raise RunError(f"{self.name} {failure.what}{often}\n{failure.details}".rstrip())

    def _hear(self, status: Status) -> None:
        before, self.status, self._asked, self._silent = self.status, status, None, 0.0
        just_placed_or_built = before is None or (before.stats is None) != (status.stats is None)
        idle = status.stats is not None and not status.working
        if just_placed_or_built or idle or (before and status.beats != before.beats):
            self._stuck = 0.0


def _result(answer: Any, reported: list[Failure]) -> Any:
    try:
        return ray.get(answer)
    except RayError as error:
        reported.append(Failure.of(error))
        raise RoleDown from None
