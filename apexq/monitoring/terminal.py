"""Shows a run's progress: a live table on a terminal or in a notebook, plain lines anywhere else."""

import html
import math
import shlex
import shutil
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table

from apexq.console import Outlet
from apexq.storage.records import Line
from apexq_core.config import Config, StopConfig

NOTABLE_WAIT = 0.05  # share of the time


class Progress:
    def __init__(self, config: Config, quiet: bool) -> None:
        self._config = config
        outlet: Any = Outlet(sys.stdout)
        self._console = Console(
            file=outlet, quiet=quiet, markup=False, emoji=False, highlight=False, force_jupyter=False
        )
        self._cell = _Cell() if not quiet and Console().is_jupyter else None
        self._live = Live(console=self._console, auto_refresh=False) if self._console.is_interactive else None

    def begin(self, folder: Path, frames: int | None) -> None:
        """`frames` is where a resumed run goes on from."""
        config, actors = self._config, self._config.actors
        start = "" if frames is None else f" from frame {frames:,}"
        self.say(
            f"Training {config.env.id} in {folder}{start}: {actors.count} × {actors.envs} environments, "
            f"learner on {config.learner.device}. Ctrl-C saves and stops."
        )

    def watch_at(self, addresses: dict[str, str]) -> None:
        if "dashboard" in addresses:
            self.say(f"Ray dashboard: {addresses['dashboard']} (`ray get-auth-token` prints its token)")
        if "curves" in addresses:
            self.say(f"The curves alone: {addresses['curves']}")

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def show(self, line: Line, logged: bool) -> None:
        """`logged` lines are the ones that a plain output gets."""
        shown = fields(line, self._config)
        if self._cell is not None:
            self._cell.show(shown)
        elif self._live is not None:
            table = Table.grid(padding=(0, 2))
            table.add_column(style="bold")
            for row in shown.items():
                table.add_row(*row)
            self._live.start()
            self._live.update(table, refresh=True)
        elif logged:
            self.say(_one_line(shown))

    def end(self, summary: Line) -> None:
        self.close()
        reason, latest = summary["stopped_by"], summary["evaluation"]
        text = {"signal": "Interrupted", "callback": "Stopped by the callback"}.get(
            reason, f"Reached stop.{reason}"
        )
        text += f" after {summary['seconds']:,.0f} s and {summary['frames']:,} frames."
        if not summary["updates"]:
            start = "its first rollout" if self._config.method.on_policy else "replay.warmup"
            text += f" The policy is untrained: the run ended within {start}."
        if latest:
            text += f" Score {latest['mean']:,.1f} over {len(latest['scores'])} episodes."
        folder = shlex.quote("./" * summary["run"].startswith("-") + summary["run"])
        advice = (
            f"To go on:\n{command()} resume"
            if reason == "signal"
            else f"To watch it play:\n{command()} video --out game.mp4"
        )
        self.say(f"{text} Saved in {summary['run']}. {advice} {folder}")

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()


class _Cell:
    """One output of a notebook's cell, which each table replaces."""

    def __init__(self) -> None:
        self._output: Any = None

    def show(self, shown: dict[str, str]) -> None:
        from IPython.display import display

        cell = '<td style="text-align: left">'
        rows = "".join(f"<tr>{cell}<b>{name}</b>{cell}{html.escape(value)}" for name, value in shown.items())
        forms = {"text/html": f"<table>{rows}</table>", "text/plain": _one_line(shown)}
        if self._output is None:
            self._output = display(forms, raw=True, display_id=True)
        else:
            self._output.update(forms, raw=True)


def command() -> str:
    """How this installation is called from the user's shell."""
    script, found = Path(sys.executable).with_name("apexq"), shutil.which("apexq")
    if not script.exists():
        return "apexq" if found else f"{shlex.quote(sys.executable)} -m apexq"
    if found and script.samefile(found):
        return "apexq"
    return shlex.quote(str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script))


def fields(line: Line, config: Config) -> dict[str, str]:
    """A summary, for people."""
    actors, wanted = line["actors"], line.get("actors_wanted") or line["actors"]
    if config.method.on_policy:
        policy = f"KL {_number(line['kl'], 4)}, entropy {_number(line['entropy'], 2)}"
        method = {"policy": f"{policy}, lag {_number(line['rollout_lag'], 0)}"}
    else:
        fill = (
            f"{line['replay_size'] / config.replay.capacity:.0%} full, {line['replay_bytes'] / 1e6:,.1f} MB"
        )
        method = {"replay": f"{fill}, ratio {_number(line['replay_ratio'], 2)}"}
    evaluated, exploring = (_number(line[name], 1) for name in ("eval_score", "train_score"))
    shown = {
        "time": clock(line["seconds"]),
        "goal": _goal(line, config),
        "score": f"{evaluated} in evaluation, {exploring} while exploring",
        "frames": f"{line['frames']:,} ({line['frames_per_second']:,.0f}/s)",
        "updates": f"{line['updates']:,} ({line['updates_per_second']:,.0f}/s)",
        **method,
        "actors": f"{actors} of {wanted}",
        "bottleneck": _bottleneck_text(line, config),
    }
    if now := line.get("evaluating"):
        done = (
            f"{now['finished']} of {now['episodes']} episodes done"
            + " to confirm a score" * now["confirming"]
        )
        shown["evaluating"] = f"{done}, {now['env_steps']:,} steps" if now["episodes"] else "starting"
    return shown | {name: str(line[name]) for name in ("restarts", "env_errors", "copy") if line.get(name)}


def bottleneck(line: Line) -> str | None:
    """The side that the other waits for."""
    if line["loss"] is None or max(line["actor_wait"], line["learner_wait"]) < NOTABLE_WAIT:
        return None
    return "learner" if line["actor_wait"] > line["learner_wait"] else "actors"


def nearest_budget(line: Line, stop: StopConfig) -> tuple[float, str, float] | None:
    """The seconds left, which may be infinite; the budget's name; and the share of it that is spent."""
    rate = line["frames_per_second"]
    budgets = []
    if stop.minutes is not None:
        budgets.append(
            (
                stop.minutes * 60 - line["seconds"],
                f"{stop.minutes:,g} minutes",
                line["seconds"] / stop.minutes / 60,
            )
        )
    if stop.frames is not None:
        left = (stop.frames - line["frames"]) / rate if rate and line["loss"] is not None else math.inf
        budgets.append((left, f"{stop.frames:,} frames", line["frames"] / stop.frames))
    return min(budgets, default=None)


def columns(*rows: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _goal(line: Line, config: Config) -> str:
    """A budget says nothing of how long a score will take, so a run with that goal shows no time left."""
    stop, latest = config.stop, line["eval_score"]
    if stop.score is not None:
        gap = (
            ""
            if latest is None
            else "; reached"
            if latest >= stop.score
            else f"; {stop.score - latest:,.3g} to go"
        )
        return f"a score of {stop.score:,g} over {config.eval.confirm_episodes} episodes{gap}"
    if (budget := nearest_budget(line, stop)) is None:
        return "none; Ctrl-C ends the run"
    left, name, share = budget
    known = line["status"] == "running" and 0 < left < math.inf
    return f"{name}; {min(share, 1):.0%} done" + (f", about {clock(left)} left" if known else "")


def _bottleneck_text(line: Line, config: Config) -> str:
    if not line["actors"]:
        return "starting the processes"
    if line["loss"] is None:
        warmup = f"filling the replay: {line['replay_size']:,} of {config.replay.warmup:,}"
        return "playing the first rollout" if config.method.on_policy else warmup
    if (slower := bottleneck(line)) == "learner":
        return f"the learner (actors idle {line['actor_wait']:.0%} of the time)"
    return f"the actors (learner idle {line['learner_wait']:.0%} of the time)" if slower else "none"


def _one_line(shown: dict[str, str]) -> str:
    return " | ".join(f"{name} {value}" for name, value in shown.items())


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"
