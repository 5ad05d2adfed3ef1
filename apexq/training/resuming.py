"""What a resumed run takes from its folder: settings fitted to this machine, counters and scores."""

from dataclasses import dataclass, field
from typing import Self

from apexq.settings import sizing
from apexq.settings import values as settings
from apexq.settings.machine import Machine
from apexq.settings.resolve import Resolved, sized
from apexq.settings.scopes import declared
from apexq.settings.values import Settings
from apexq.storage.checkpoints import Checkpoint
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
    def read(cls, folder: RunFolder, checkpoint: Checkpoint | None) -> Self:
        if checkpoint is None:
            return cls(best=_best(folder))
        lines = folder.metrics()
        totals = checkpoint.totals or _format_1_totals(folder, checkpoint, lines)
        lines = [line for line in lines if cls(totals).includes(line)]
        scores = [Score(**line["evaluation"]) for line in lines if "evaluation" in line]
        # A run's last evaluation comes after its last checkpoint.
        totals = totals._replace(seconds=max([totals.seconds, *(line["seconds"] for line in lines)]))
        return cls(totals, scores[-1] if scores else None, _best(folder))

    def includes(self, line: Line) -> bool:
        """Whether the work that a line of metrics counts is in the checkpoint."""
        totals = self.totals
        saved = totals != Totals()
        return saved and line["env_steps"] <= totals.env_steps and line["updates"] <= totals.updates


def resumed_settings(
    folder: RunFolder, trained_with: Settings | None, changes: Settings, machine: Machine
) -> Resolved:
    """The saved settings with the user's changes. What was `auto` is sized anew, and if the run still
    does not fit this machine, so is all that could have been."""
    saved, auto = folder.settings(), folder.auto()
    before = settings.of(settings.validate(trained_with or saved))
    # A value that differs from the one that was sized has been set by hand.
    again = [key for key in PORTABLE if saved.get(key) == auto.get(key) and (key in auto or key not in saved)]
    try:
        resolved = sized(saved | dict.fromkeys(again, "auto"), [changes], machine)
    except InputError:
        resolved = sized(saved | dict.fromkeys(PORTABLE, "auto"), [changes], machine)
    for key, value in settings.of(resolved.config).items():
        if declared(key).resume is Resume.FIXED and value != before[key]:
            raise InputError(f"{key} cannot change on a resume: the run has {before[key]}, not {value}")
    return resolved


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


def differences(before: Settings, config: Config) -> str:
    now = settings.in_force(config)
    was = settings.in_force(settings.validate(before))
    changed = [key for key in now if was.get(key, "unset") != now[key]]
    return ", ".join(f"{key} {was.get(key, 'unset')} -> {now[key]}" for key in changed)


def _best(folder: RunFolder) -> Score | None:
    if (best := folder.checkpoints.best()) is None:
        return None
    in_summary = folder.summary().get("best_evaluation")
    return best[1] or (in_summary and Score(**in_summary))


def _format_1_totals(folder: RunFolder, checkpoint: Checkpoint, lines: list[Line]) -> Totals:
    """Its checkpoints count only updates; the last line of metrics before one has the rest."""
    config, updates = settings.validate(folder.settings()), checkpoint.learner.version.update
    totals = Totals(updates=updates, samples=updates * config.learner.batch_size, incarnation=0)
    if not (earlier := [line for line in lines if line["updates"] <= updates]):
        return totals
    last = earlier[-1]
    return totals._replace(
        **{key: last[key] for key in ("seconds", "env_steps", "episodes", "dropped_priorities")},
        inserted=last["env_steps"],
        past_warmup=max(0, last["env_steps"] - config.replay.warmup),
    )
