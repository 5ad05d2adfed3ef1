"""The page of a run's curves that Ray's dashboard embeds."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlencode

from apexq.monitoring import pages
from apexq.monitoring.boards import FolderBoard
from apexq.monitoring.charts import Chart, Curve, Series, colour, time_unit
from apexq.monitoring.history import LEARNING, History
from apexq.storage.metrics_file import MetricsFile
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq_core.errors import InputError

# Each chart's title, and the legend's name for each of its metrics.
BY_FRAMES = {title.capitalize(): {name: name} for name, title in LEARNING.items()} | {
    "KL divergence": {"kl": "kl"},
    "Entropy": {"entropy": "entropy"},
    "Transitions in the replay": {"replay_size": "replay_size"},
    "Samples for each transition": {"replay_ratio": "replay_ratio"},
}
BY_TIME = {
    "Frames a second": {"frames_per_second": "frames_per_second"},
    "Updates a second": {"updates_per_second": "updates_per_second"},
    "Bottleneck: share of the time spent waiting": {"actor_wait": "actors", "learner_wait": "learner"},
    "Actors and restarts": {"actors": "actors playing", "restarts": "restarts of any role"},
}
PANELS = {"41": "Score", "24": "Frames a second"}  # Ray's Overview tab asks for these by their ids


def page(runs: Mapping[str, Path], query: Mapping[str, str]) -> str:
    """Of the `run` that the query names, or else of the last in `runs` that is live, or the last."""
    live = [name for name, path in runs.items() if RunFolder(path).in_use()]
    chosen = query.get("run") or next(reversed(live or list(runs)), "")
    theme = query.get("theme") if query.get("theme") in ("light", "dark") else None
    others = {name: urlencode({"run": name, "theme": theme or ""}) for name in runs if name != chosen}
    values: Line = {"theme": theme, "others": others, "alone": "panelId" in query}
    try:
        if chosen not in runs:
            raise InputError(f"There is no run {chosen} here." if chosen else "No run has started yet.")
        folder = RunFolder(runs[chosen])
        status = FolderBoard(folder).read()
        drawn = charts(folder.metrics, status)
        values |= {"name": folder.path.resolve().name, "game": folder.settings()["env.id"], "status": status}
        values["charts"] = [
            each for each in drawn if not values["alone"] or each.title == PANELS.get(query["panelId"])
        ]
    except InputError as error:
        values["problem"] = str(error)
    return pages.render("monitoring/templates/live.html", **values)


def charts(metrics: MetricsFile, status: Line) -> list[Chart]:
    """Those for which the run has something to show. Their curves end at the `status`."""
    history = History.read(metrics)
    history.lines = [*(line for line in history.lines if line["seconds"] < status["seconds"]), status]
    time_label, unit = time_unit(status["seconds"])

    def chart(title: str, curves: Mapping[str, Curve | None], x_label: str = "frames", by: int = 1) -> Chart:
        series = [
            Series(label, colour(number), Curve(curve.x / by, curve.y))
            for number, (label, curve) in enumerate(curves.items())
            if curve is not None
        ]
        return Chart(title, x_label, "", series)

    found = [chart("Score", {"in evaluation": history.scores(), "exploring": history.curve("train_score")})]
    for title, names in BY_TIME.items():
        curves = {label: history.curve(name, "seconds") for name, label in names.items()}
        found.append(chart(title, curves, time_label, unit))
    for title, names in BY_FRAMES.items():
        found.append(chart(title, {label: history.curve(name) for name, label in names.items()}))
    return [each for each in found if each.series]
