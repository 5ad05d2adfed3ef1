"""Shows a run's progress: a live table on a terminal, plain lines anywhere else."""

from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table

from apexq.storage.records import Line
from apexq_core.config import Config

NOTABLE_WAIT = 0.05  # share of the time


class Progress:
    def __init__(self, config: Config, quiet: bool) -> None:
        self._config = config
        self._console = Console(quiet=quiet, markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False) if self._console.is_interactive else None

    def begin(self, folder: Path, frames: int | None) -> None:
        """`frames` is where a resumed run goes on from."""
        config, actors = self._config, self._config.actors
        start = "" if frames is None else f" from frame {frames:,}"
        self.say(
            f"Training {config.env.id} in {folder}{start}: {actors.count} × {actors.envs} games, "
            f"learner on {config.learner.device}. Ctrl-C saves and stops."
        )

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def show(self, line: Line, logged: bool) -> None:
        """`logged` lines are the ones that a plain output gets."""
        shown = fields(line, self._config)
        if self._live is not None:
            table = Table.grid(padding=(0, 2))
            table.add_column(style="bold")
            for row in shown.items():
                table.add_row(*row)
            self._live.start()
            self._live.update(table, refresh=True)
        elif logged:
            self.say(" | ".join(f"{name} {value}" for name, value in shown.items()))

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()


def fields(line: Line, config: Config) -> dict[str, str]:
    """A line of metrics, for people."""
    left, bound = _seconds_left(line, config), "" if config.stop.score is None else "at most "
    actors, wanted = line["actors"], line.get("actors_wanted") or line["actors"]
    fill = line["replay_size"] / config.replay.capacity
    if config.method.on_policy:
        method = {
            "policy": f"KL {_number(line['kl'], 4)}, entropy {_number(line['entropy'], 2)}",
            "lag": _number(line["rollout_lag"], 0),
        }
    else:
        method = {
            "replay": f"{fill:.0%} full, {line['replay_bytes'] / 1e6:,.1f} MB",
            "ratio": _number(line["replay_ratio"], 2),
        }
    shown = {
        "time": _clock(line["seconds"]) + ("" if left is None else f", {bound}{_clock(left)} left"),
        "frames": f"{line['frames']:,} ({line['frames_per_second']:,.0f}/s)",
        "updates": f"{line['updates']:,} ({line['updates_per_second']:,.0f}/s)",
        **method,
        "score": f"{_number(line['eval_score'], 1)} (actors {_number(line['train_score'], 1)})",
        "actors": f"{actors} of {wanted}",
        "waiting": _waiting(line),
    }
    return shown | ({"restarts": str(line["restarts"])} if line.get("restarts") else {})


def bottleneck(line: Line) -> str | None:
    """The side that the other waits for."""
    if line["loss"] is None or max(line["actor_wait"], line["learner_wait"]) < NOTABLE_WAIT:
        return None
    return "learner" if line["actor_wait"] > line["learner_wait"] else "actors"


def _seconds_left(line: Line, config: Config) -> float | None:
    stop, limits = config.stop, []
    if stop.minutes is not None:
        limits.append(stop.minutes * 60 - line["seconds"])
    if stop.frames is not None and line["frames_per_second"]:
        limits.append((stop.frames - line["frames"]) / line["frames_per_second"])
    return max(0, min(limits)) if limits and line.get("status", "running") == "running" else None


def _waiting(line: Line) -> str:
    if not line["actors"]:
        return "for the processes to start"
    if line["loss"] is None:
        return "learner, for the first rollout" if "kl" in line else "learner, for the warm-up"
    if (slower := bottleneck(line)) is None:
        return "neither"
    return (
        f"actors {line['actor_wait']:.0%}" if slower == "learner" else f"learner {line['learner_wait']:.0%}"
    )


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"
