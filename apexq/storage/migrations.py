"""What earlier formats lack, made up at load from the rest of their folder. No file is changed."""

from typing import Any, Protocol

from apexq.settings.values import Settings
from apexq.storage.metrics_file import MetricsFile
from apexq.storage.records import Line, Totals


class Folder(Protocol):
    @property
    def metrics(self) -> MetricsFile: ...

    def summary(self) -> Line: ...

    def settings(self) -> Settings: ...


def upgraded(metadata: dict[str, Any], folder: Folder) -> dict[str, Any]:
    """Format 1 has no settings, totals or score in its checkpoints. Format 2 only lacks what has defaults."""
    if metadata["format"] > 1:
        return metadata
    settings, updates = folder.settings(), metadata["update"]
    totals = Totals(updates=updates, samples=updates * settings["learner.batch_size"], incarnation=0)
    if last := folder.metrics.last(lambda line: line["updates"] <= updates):
        totals = totals._replace(
            **{key: last[key] for key in ("seconds", "env_steps", "episodes", "dropped_priorities")},
            inserted=last["env_steps"],
            past_warmup=max(0, last["env_steps"] - settings["replay.warmup"]),
        )
    return metadata | {
        "settings": settings,
        "totals": totals._asdict(),
        "score": folder.summary().get("best_evaluation"),
    }
