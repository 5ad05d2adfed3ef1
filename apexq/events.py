"""TensorBoard events of a run."""

import time
from collections.abc import Mapping
from pathlib import Path


class Events:
    def __init__(self, folder: Path) -> None:
        # Imported here, while the roles are starting, and not before Ray is.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._event = Event
        self._writer = EventFileWriter(str(folder.absolute()), flush_secs=10)

    def add(self, scalars: Mapping[str, float | None], frames: int) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items() if value is not None]
        self._writer.add_event(self._event(wall_time=time.time(), step=frames, summary={"value": values}))

    def close(self) -> None:
        self._writer.close()
