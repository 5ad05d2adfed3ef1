"""TensorBoard events of a run."""

import os
import time
from collections.abc import Mapping

from apexq.storage.files import writing
from apexq.storage.run_folder import RunFolder


class Events:
    def __init__(self, folder: RunFolder, frames: int) -> None:
        """TensorBoard drops what earlier files hold past `frames`, which a resume has undone."""
        # Imported here, while the roles are starting, and not before Ray is.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event, self._writer = Event, RecordWriter
        self._folder, self._name = folder, f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._write(file_version="brain.Event:2")
        self._write(step=frames + 1, session_log={"status": SessionLog.START})

    def add(self, scalars: Mapping[str, float | None], frames: int) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items() if value is not None]
        self._write(step=frames, summary={"value": values})

    def _write(self, **fields: object) -> None:
        with writing(path := self._folder.path / self._name), path.open("ab") as file:
            self._writer(file).write(self._event(wall_time=time.time(), **fields).SerializeToString())
