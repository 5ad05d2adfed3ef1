"""The results of `apexq eval` that a run folder keeps: a file each, so that commands may write at once."""

import hashlib
import json
from pathlib import Path

from apexq.storage.files import read_object, write_object, writing
from apexq.storage.records import Line

FOLDER = "evaluations"
_NEEDED = {"checkpoint", "updates", "frames", "seconds", "scores", "mean", "interval", "protocol"}


class Evaluations:
    def __init__(self, run: Path) -> None:
        self._path = run / FOLDER

    def keep(self, result: Line) -> None:
        """It replaces one of the same policy, protocol, seed and number of episodes."""
        kind = json.dumps([result["frames"], result["protocol"], len(result["scores"])], sort_keys=True)
        with writing(self._path):
            self._path.mkdir(exist_ok=True)
        mark = hashlib.sha256(kind.encode()).hexdigest()[:8]
        write_object(self._path / f"update-{result['updates']:012d}-{mark}.json", result)

    def read(self) -> dict[Path, Line]:
        """In the order of their updates."""
        found = {path: read_object(path) for path in sorted(self._path.glob("update-*.json"))}
        return {path: result for path, result in found.items() if result.keys() >= _NEEDED}

    def discard_after(self, updates: int) -> None:
        """Those of policies that a resume has gone back behind. They stay, under another suffix."""
        for path, result in self.read().items():
            if result["updates"] > updates:
                path.replace(path.with_suffix(".discarded"))
