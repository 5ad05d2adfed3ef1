"""TensorBoard events of a run."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from apexq.storage.tensor_files import naming


class Events:
    def __init__(self, folder: Path, frames: int) -> None:
        """TensorBoard drops what earlier files hold past `frames`, which a resume has undone."""
        # Imported here, while the roles are starting, and not before Ray is.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event = Event
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        with naming(self._path):
            self._writer = RecordWriter(self._path.open("ab", buffering=0))
        self._write(file_version="brain.Event:2")
        self._write(step=frames + 1, session_log={"status": SessionLog.START})

    def add(self, scalars: Mapping[str, float | None], frames: int) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items() if value is not None]
        self._write(step=frames, summary={"value": values})

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: object) -> None:
        with naming(self._path):
            self._writer.write(self._event(wall_time=time.time(), **fields).SerializeToString())
