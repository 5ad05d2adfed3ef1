"""Shows a run's progress: a live table on a terminal, plain lines anywhere else."""

from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table

from apexq.run_folder import Line
from apexq_core.config import Config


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
        fields = self._fields(line)
        if self._live is not None:
            table = Table.grid(padding=(0, 2))
            table.add_column(style="bold")
            for row in fields.items():
                table.add_row(*row)
            self._live.start()
            self._live.update(table, refresh=True)
        elif logged:
            self.say(" | ".join(f"{name} {value}" for name, value in fields.items()))

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _fields(self, line: Line) -> dict[str, str]:
        capacity, left = self._config.replay.capacity, self._seconds_left(line)
        bound = "" if self._config.stop.score is None else "at most "
        return {
            "time": _clock(line["seconds"]) + ("" if left is None else f", {bound}{_clock(left)} left"),
            "frames": f"{line['frames']:,} ({line['frames_per_second']:,.0f}/s)",
            "updates": f"{line['updates']:,} ({line['updates_per_second']:,.0f}/s)",
            "replay": f"{line['replay_size'] / capacity:.0%} full, {line['replay_bytes'] / 1e6:,.1f} MB",
            "ratio": _number(line["replay_ratio"], 2),
            "score": f"{_number(line['eval_score'], 1)} (actors {_number(line['train_score'], 1)})",
            "waiting": _waiting(line),
        } | ({"restarts": str(line["restarts"])} if line["restarts"] else {})

    def _seconds_left(self, line: Line) -> float | None:
        stop, limits = self._config.stop, []
        if stop.minutes is not None:
            limits.append(stop.minutes * 60 - line["seconds"])
        if stop.frames is not None and line["frames_per_second"]:
            limits.append((stop.frames - line["frames"]) / line["frames_per_second"])
        return max(0, min(limits)) if limits else None


def _waiting(line: Line) -> str:
    if not line["actors"]:
        return "for the processes to start"
    if line["loss"] is None:
        return "learner, for the warm-up"
    share, side = max((line["actor_wait"], "actors"), (line["learner_wait"], "learner"))
    return f"{side} {share:.0%}" if share >= 0.05 else "neither"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"
