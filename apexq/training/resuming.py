"""What a resumed run takes from its folder: settings fitted to this machine, counters and scores."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from apexq.settings import sizing
from apexq.settings import values as settings
from apexq.settings.machine import Machine
from apexq.settings.resolve import Resolved, sized
from apexq.settings.scopes import declared
from apexq.settings.values import Settings
from apexq.storage.checkpoints import Checkpoint
from apexq.storage.files import reading
from apexq.storage.metrics_file import MetricsFile
from apexq.storage.records import Line, Score, Totals
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.keys import Resume
from apexq_core.task import Task

# These follow the machine. The capacity and the chunk length were sized once: they shape the replay.
PORTABLE = [key for key in sizing.RULES if key not in ("replay.capacity", "actors.chunk_length")]


@dataclass(frozen=True)
class Past:
    """The run up to its newest checkpoint."""

    totals: Totals = field(default_factory=Totals)
    latest: Score | None = None
    best: Score | None = None

    @classmethod
    def read(cls, folder: RunFolder, metrics: MetricsFile, checkpoint: Checkpoint | None) -> Self:
        best = (found := folder.checkpoints.best()) and found[1]
        if checkpoint is None:
            return cls(best=best)
        totals, included = checkpoint.totals, cls(checkpoint.totals).includes
        last, scored = metrics.last(included), metrics.last(included, evaluation=True)
        # A run's last evaluation comes after its last checkpoint.
        totals = totals._replace(seconds=max(totals.seconds, last["seconds"] if last else 0))
        return cls(totals, Score(**scored["evaluation"]) if scored else None, best)

    def includes(self, line: Line) -> bool:
        """Whether the work that a line of metrics counts is in the checkpoint."""
        totals = self.totals
        saved = totals != Totals()
        return saved and line["env_steps"] <= totals.env_steps and line["updates"] <= totals.updates


def starting_point(folder: RunFolder) -> Checkpoint | None:
    """None if the run ended before its first checkpoint. Refuses a folder that has lost those that it had."""
    if (checkpoint := folder.checkpoints.latest()) is not None:
        for segment in checkpoint.replay.segments if checkpoint.replay else ():
            with suppress(FileNotFoundError), reading(path := folder.checkpoints.segment_path(segment)):
                path.open("rb").close()
        return checkpoint
    last, interval = (
        folder.summary() or folder.metrics.last(),
        settings.validate(folder.settings()).checkpoint.every_seconds,
    )
    if last:
        ended = last.get("status") in ("finished", "interrupted") or not folder.checkpoints.path.exists()
        had_one = last.get("status") == "finished" or (
            last["updates"] and (ended or last["seconds"] > 2 * interval)
        )
    else:
        had_one = folder.checkpoints.best_path.exists()
    if had_one:
        raise InputError(
            f"{folder.checkpoints.path} has no update-*.safetensors, so a resume would start from nothing "
            "and overwrite the run's record; copy them too, or train anew with --config and another --out"
        )
    return None


def resumed_settings(
    saved: Settings, auto: Settings, trained_with: Config, changes: Settings, machine: Machine
) -> Resolved:
    """The saved settings with the user's changes. What was `auto` is sized anew, and if the run still
    does not fit this machine, so is all that could have been."""
    before = settings.of(trained_with)
    # A value that differs from the one that was sized has been set by hand.
    again = [key for key in PORTABLE if saved.get(key) == auto.get(key) and (key in auto or key not in saved)]
    try:
        config, sized_now = sized(saved | dict.fromkeys(again, "auto"), [changes], machine)
    except InputError:
        config, sized_now = sized(saved | dict.fromkeys(PORTABLE, "auto"), [changes], machine)
    now = settings.in_force(config)
    for key, value in now.items():
        if declared(key).resume is Resume.FIXED and value != before[key]:
            raise InputError(f"{key} cannot change on a resume: the run has {before[key]}, not {value}")
    if config.binned != trained_with.binned:
        raise InputError("env.clip_rewards cannot change on a resume: the run's network.bins needs it")
    sized_once = {key: value for key, value in auto.items() if key not in PORTABLE and now.get(key) == value}
    return Resolved(config, sized_once | sized_now)


def needs_setting_aside(changed: Iterable[str], resolved: Resolved) -> bool:
    """Whether a change could cost the run anything: a longer budget or another logger cannot."""
    return any(
        not (key in PORTABLE and key in resolved.auto)
        and ((key.startswith("checkpoint.") and key != "checkpoint.copy_to") or not declared(key).incidental)
        for key in changed
    )


def check_own_code(config: Config, task: Task, checkpoint: Checkpoint | None) -> None:
    """A user's environment or encoder can change while its name stays."""
    if checkpoint is None or (config.env.atari and not config.own_code):
        return
    from apexq_core.networks.build import make_network

    if not make_network(config, task.spec).fits(checkpoint.network("online")):
        names = " or ".join(config.own_code.values()) or config.env.id
        raise InputError(f"{names} has changed its shapes since the checkpoint, which no longer fits")


def already_stopped(config: Config, past: Past | None, summary: Line) -> str | None:
    """The key of `stop` that a finished run still meets, unless `past` lacks its last checkpoint."""
    if summary.get("status") != "finished" or (past is not None and not past.includes(summary)):
        return None
    goal = config.stop.score
    if summary["stopped_by"] == "score" and goal is not None and summary["eval_score"] >= goal:
        return "score"
    return config.stop.spent(summary["frames"], summary["seconds"])
