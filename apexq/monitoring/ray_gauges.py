"""A run's metrics as Ray gauges, which Prometheus sees as `ray_apexq_NAME{run=...}`."""

from typing import Any
from urllib.parse import quote

from apexq.monitoring.metrics import METRICS
from apexq.storage.records import Line


class Gauges:
    def __init__(self, run: str) -> None:
        self._tags = {"run": quote(run, safe=" @,=")}  # Ray takes only ASCII
        self._gauges: dict[str, Any] = {}

    def set(self, line: Line) -> None:
        from ray.util.metrics import Gauge

        for name, value in line.items():
            if name not in self._gauges:
                meaning = METRICS.get(name, name).encode("ascii", "namereplace").decode()
                self._gauges[name] = Gauge(f"apexq_{name}", meaning, ("run",))
            if value is not None:
                self._gauges[name].set(value, self._tags)
