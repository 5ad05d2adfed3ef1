"""`metrics.jsonl`, which may be larger than memory. Lines that a crash has torn are passed over."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from apexq.storage.files import parse_object, reading, writing
from apexq.storage.records import Line

BLOCK_BYTES = 2**20
_EVALUATION = b'"evaluation"'


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Line]:
        return filter(None, map(parse_object, self._texts()))

    def append(self, line: Line) -> None:
        with writing(self._path), self._path.open("ab") as file:
            file.write(json.dumps(line).encode() + b"\n")

    def thinned(self, count: int) -> list[Line]:
        """Every line with an evaluation, the last, and about `count` others. The rest are not parsed."""
        kept, skipped, text = [], 0, b""
        spacing = self._path.stat().st_size // count if self._path.exists() else 0
        for text in self._texts():
            skipped += len(text)
            if skipped > spacing or _EVALUATION in text:
                kept.append(text)
                skipped = 0
        return list(filter(None, map(parse_object, [*kept, text] if skipped else kept)))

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
