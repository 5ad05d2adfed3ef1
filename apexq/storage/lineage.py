"""Tells whether a run folder knows all that its copy does, so that writing the copy loses nothing."""

import secrets
import time
from typing import NamedTuple, Self

from apexq.storage.records import Line

NAME = ".copy.json"  # in the run folder and in the copy
SILENT_SECONDS = 600  # a copy that has not been written for this long is taken for that of a lost run


class Lineage(NamedTuple):
    """A vector clock: for each process that has written the copy, how many times it has."""

    run: str
    turns: dict[str, int]

    @classmethod
    def of(cls, record: Line) -> Self:
        """A new one, if the record is empty."""
        return cls(record.get("run") or secrets.token_hex(8), record.get("turns", {}))

    def after_turn(self, writer: str) -> Self:
        return self._replace(turns=self.turns | {writer: self.turns.get(writer, 0) + 1})

    def covers(self, other: "Lineage") -> bool:
        return self.run == other.run and all(self.turns.get(who, 0) >= n for who, n in other.turns.items())

    def stamped(self) -> Line:
        """Only the copy's record has the time."""
        return self._asdict() | {"time": time.time()}


def is_being_written(record: Line) -> bool:
    return time.time() - record.get("time", 0) < SILENT_SECONDS
