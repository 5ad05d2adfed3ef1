"""`metrics.jsonl`, which may be larger than memory. Lines that a crash has torn are passed over."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from apexq.storage.files import parse_object, reading, writing
from apexq.storage.records import Line

BLOCK_BYTES = 2**20
_SCAN_BYTES = 2**16  # stay in the processor's cache
_LAST_BYTES = 2**13  # hold the last line, unless it has hundreds of scores
_EVALUATION = b'"evaluation"'


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Line]:
        return filter(None, map(parse_object, self._texts()))

    def append(self, line: Line) -> None:
        with writing(self._path), self._path.open("ab") as file:
            file.write(json.dumps(line).encode() + b"\n")

    def sampled(self, count: int) -> list[Line]:
        """The first line, the last, and others that lie evenly between: `count` in all, at most."""
        texts: dict[int, bytes] = {}
        with suppress(FileNotFoundError), reading(self._path), self._path.open("rb", 2**12) as file:
            size = file.seek(0, os.SEEK_END)
            for number in range(count - 1):
                if file.seek(size * number // (count - 1)):
                    file.readline()
                start = file.tell()
                texts[start] = file.readline()
            file.seek(max(0, size - _LAST_BYTES))
            last = next(filter(None, map(_parsed, reversed(file.read().splitlines()))), None) or self.last()
            lines = list(filter(None, map(_parsed, texts.values())))
            return lines if not last or last in lines[-1:] else [*lines, last]
        return []

    def evaluations(self) -> Iterator[Line]:
        """The `evaluation` of each line that has one. Nothing else is parsed."""
        with suppress(FileNotFoundError), reading(self._path), self._path.open("rb") as file:
            while block := file.read(_SCAN_BYTES) + file.readline():
                for rest in block.split(_EVALUATION + b":")[1:]:
                    if evaluation := _parsed(rest[: rest.find(b"}") + 1]):
                        yield evaluation

    def last(self, wanted: Callable[[Line], bool] = bool, evaluation: bool = False) -> Line | None:
        return self._find(wanted, _EVALUATION if evaluation else b"")[0]

    def rewind(self, keep: Callable[[Line], bool]) -> None:
        """Move what follows the last line to `keep` into metrics.discarded.jsonl."""
        _, end = self._find(keep, b"")
        discarded = self._path.with_suffix(".discarded.jsonl")
        with writing(self._path), self._path.open("a+b") as file:
            if (size := file.tell()) > end:
                file.seek(end)
                with discarded.open("ab") as other:
                    shutil.copyfileobj(file, other)
                    other.write(b"" if os.pread(file.fileno(), 1, size - 1) == b"\n" else b"\n")
                file.truncate(end)
            elif size < end:
                file.write(b"\n")

    def _texts(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), reading(self._path), self._path.open("rb", BLOCK_BYTES) as file:
            yield from file

    def _find(self, wanted: Callable[[Line], bool], mark: bytes) -> tuple[Line | None, int]:
        """From the end: the last such line that holds `mark`, and where the next one starts.

        Counts only rise, so after one line that is not `wanted`, no later one is.
        """
        with suppress(FileNotFoundError), reading(self._path), self._path.open("rb") as file:
            start, carried = file.seek(0, os.SEEK_END), b""
            while start:
                size = min(start, BLOCK_BYTES)
                start = file.seek(start - size)
                block = file.read(size) + carried
                carried, end = block.partition(b"\n")[0], start + len(block) + 1
                texts = block.split(b"\n")[bool(start) :] if mark in block else []
                if texts and (first := parse_object(texts[0])) and not wanted(first):
                    continue
                for text in reversed(texts):
                    if mark in text and (line := parse_object(text)) and wanted(line):
                        return line, end
                    end -= len(text) + 1
        return None, 0


def _parsed(text: bytes) -> Line:
    """As `parse_object`, but quicker: a large report reads half a million of these."""
    try:
        value = from_json(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
