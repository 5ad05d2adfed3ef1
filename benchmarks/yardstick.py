"""A preset's strength: Atari-10 (Aitchison et al., 2023) with sticky actions. Never tune on those games."""

import csv
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import apexq
from apexq.environments.names import human_normalized
from apexq.experiments.published import USUAL, published_rows
from apexq.storage.run_folder import RunFolder
from apexq_core.maths.statistics import interquartile_mean

GAMES = (
    "amidar",
    "battle_zone",
    "bowling",
    "double_dunk",
    "frostbite",
    "kung_fu_master",
    "name_this_game",
    "phoenix",
    "qbert",
    "riverraid",
)
DATA = Path(__file__).with_name("data")
COLUMNS = ("agent", "game", "seed", "frames", "cpu_seconds", "episodes", "score")
PROTOCOL = {
    "env.sticky_actions": 0.25,
    "eval.episodes": 20,
    "runtime": "serial",
    "learner.threads": 1,
    "eval.threads": 1,
}

Row = dict[str, Any]


def measure(run: Path, game: str, preset: str, changes: dict[str, Any]) -> list[Row]:
    """Trains the run, or the rest of it, and gives its evaluations. It needs no quiet machine."""
    folder, settings = RunFolder(run), PROTOCOL | changes
    with _counting_cpu_seconds((folder.summary().get("cpu_seconds") or 0) if folder.holds_a_run else 0):
        if folder.holds_a_run:
            apexq.resume(run, settings, quiet=True)
        else:
            apexq.train(game, settings, preset=preset, out=run, quiet=True)
    lines, every = list(folder.metrics), settings["eval.every_frames"]
    frames, seconds = zip(
        *((line["frames"], line["cpu_seconds"]) for line in lines if line.get("cpu_seconds")), strict=True
    )
    scores = {
        each["frames"] // every * every: each for line in reversed(lines) if (each := line.get("evaluation"))
    }
    return [
        {
            "game": game,
            "seed": settings["seed"],
            "frames": mark,
            "cpu_seconds": round(float(np.interp(mark, frames, seconds))),
        }
        | {"episodes": len(score["scores"]), "score": round(score["mean"], 2)}
        for mark, score in sorted(scores.items())
    ]


def _counting_cpu_seconds(before: float) -> Any:
    """Adds to the metrics the processor time of playing and training, without that of evaluations."""
    from apexq.runtime.serial import SerialSystem

    take_turns, spent = SerialSystem._take_turns, before

    def timed(system: SerialSystem) -> None:
        nonlocal spent
        start = time.process_time()
        take_turns(system)
        spent += time.process_time() - start
        system.learner._figures["cpu_seconds"] = spent

    return patch.object(SerialSystem, "_take_turns", timed)


def read(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return [row | {"frames": int(row["frames"])} for row in csv.DictReader(file)]


def record(path: Path, rows: Sequence[Row]) -> None:
    """They replace any earlier ones of the same run."""
    runs = {(row["agent"], row["game"], str(row["seed"])) for row in rows}
    others = [row for row in read(path) if (row["agent"], row["game"], row["seed"]) not in runs]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows([*others, *rows])


def table(ours: Sequence[Row]) -> str:
    """A table for each set of games that an agent has played as far as it has come, of all who have."""
    played: dict[str, tuple[str, ...]] = {}
    for agent in dict.fromkeys(row["agent"] for row in ours):
        own = [row for row in ours if row["agent"] == agent]
        end = max(row["frames"] for row in own)
        played[agent] = tuple(sorted({row["game"] for row in own if row["frames"] == end}))
    return "\n\n".join(
        _table([row for row in ours if set(games) <= set(played[row["agent"]])], games)
        for games in sorted(dict.fromkeys(played.values()), key=len, reverse=True)
    )


def _table(ours: Sequence[Row], games: Sequence[str]) -> str:
    """Each agent's IQM by frames."""
    marks = sorted({row["frames"] for row in ours})
    named = "all ten games" if len(games) == len(GAMES) else ", ".join(games)
    published = [row for row in published_rows() if row["agent"] in USUAL]
    rows = [row for row in (*ours, *published) if row["game"] in games]
    lines = [
        [f"IQM on {named}", *(f"{mark / 1e6:g}M frames" for mark in marks)],
        ["---"] * (1 + len(marks)),
    ]
    for agent in dict.fromkeys(row["agent"] for row in rows):
        lines.append(
            [
                agent,
                *(
                    _cell([row for row in rows if (row["agent"], row["frames"]) == (agent, mark)], len(games))
                    for mark in marks
                ),
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(rows: Sequence[Row], games: int) -> str:
    if len({row["game"] for row in rows}) < games:
        return ""
    scores = np.array([human_normalized(row["game"], float(row["score"])) for row in rows])
    iqm = interquartile_mean(scores.repeat(4))  # so that exactly a quarter goes at each end, of ten too
    seconds = [float(row["cpu_seconds"]) for row in rows if "cpu_seconds" in row]
    return f"{iqm:.2f}" + (f" in {np.mean(seconds):,.0f} CPU s" if seconds else "")
