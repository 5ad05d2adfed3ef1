"""Other projects' learning curves, and aggregate curves beside them.

`published_curves.csv` has each game's mean score at 1M to 200M frames, read from the result files in SOURCES.
"""

import csv
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from apexq.environments.names import atari57, normalized
from apexq.experiments import estimates
from apexq.monitoring.charts import Chart, Curve, Series, aligned, colour
from apexq_core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STICKY_ACTIONS = 0.25  # of all of them
GAP = 2.5  # a published curve is drawn up to its first point past ours, unless that is this many times as far
AGGREGATE_POINTS = 20
NORMALIZED = "human-normalised score"
LEVELS = {"human": 1.0, "random": 0.0}


class Source(NamedTuple):
    credit: str
    scores: str  # what they are


_DOPAMINE = Source(
    "google/dopamine 5873f54, baselines/atari/data; Apache-2.0",
    "Training episodes of the preceding 1M frames, so they lag an evaluation; ε 0.01; up to 5 seeds; "
    "no life loss. Its Rainbow has no noise, dueling or double Q",
)
_BTR = Source(
    "VIPTankz/BeyondTheRainbowICML 71cf61a, results.csv; MIT",
    "Evaluations of 100 episodes; the count of seeds is inferred. It starts to learn at 0.8M frames",
)
_DREAMER = Source(
    "danijar/dreamerv3 e3f0224, scores; MIT", "Interpolated; probably training episodes; all 18 actions"
)
# Each agent's source, and its colour, from Paul Tol's muted scheme.
SOURCES = {
    "Dopamine DQN": (_DOPAMINE, "#8c8c8c"),
    "Dopamine C51": (_DOPAMINE, "#88ccee"),
    "Dopamine QR-DQN": (_DOPAMINE, "#117733"),
    "Dopamine Rainbow": (_DOPAMINE, "#aa4499"),
    "Dopamine IQN": (_DOPAMINE, "#44aa99"),
    "Dopamine IQN (IMPALA network)": (_DOPAMINE, "#882255"),
    "BTR": (_BTR, "#999933"),
    "DreamerV3": (_DREAMER, "#cc6677"),
    "PPO": (_DREAMER, "#ddcc77"),
}
USUAL = ("Dopamine DQN", "Dopamine Rainbow", "Dopamine IQN", "BTR", "DreamerV3")


class Entrant(NamedTuple):
    """An agent of ours, with each game's runs."""

    label: str
    colour: str
    games: Mapping[str, Sequence[Curve]]


def published_rows() -> list[dict[str, Any]]:
    """Each has an `agent`, a `game`, `frames`, the mean `score` there, and the count of `seeds`."""
    rows = csv.DictReader((files(__package__) / "published_curves.csv").read_text().splitlines())
    return [
        row | {"frames": int(row["frames"]), "score": float(row["score"]), "seeds": int(row["seeds"])}
        for row in rows
    ]


def iqm_figure(rows: Iterable[Mapping[str, Any]], published: Sequence[str] = USUAL) -> "Figure":
    """IQM curves beside published ones, from rows with an `agent`, `game`, `seed`, `frames` and `score`.

    It takes the games that all agents have, and draws each agent as far as all of its runs have come.
    Write it with `apexq.monitoring.drawing.save`.
    """
    from apexq.monitoring.drawing import figure

    ours = [
        Entrant(name, colour(number), games) for number, (name, games) in enumerate(_curves(rows).items())
    ]
    if not (charts := beside(ours, chosen(published))):
        raise InputError("the agents share no game of the usual 57, or no count of frames")
    return figure(charts["IQM"])


def chosen(names: Sequence[str] | None) -> list[str]:
    """From names in any case, `all` or `none`."""
    known = {name.lower(): [name] for name in SOURCES} | {"all": list(SOURCES), "none": []}
    for name in names or ():
        if name.lower() not in known:
            raise InputError(
                f"no published curves of {name!r}; choose from {', '.join(SOURCES)}, all or none"
            )
    return list(USUAL if names is None else dict.fromkeys(a for name in names for a in known[name.lower()]))


def of_game(game: str, agents: Sequence[str], frames: float, note: str = "") -> list[Series]:
    """To draw beside runs that have come as far as `frames`. `note` follows each name."""
    found = (_series(agent, _published()[agent][game][0], frames, note) for agent in _with(game, agents))
    return [each for each in found if len(each.curve.x)]


def beside(
    ours: Sequence[Entrant], agents: Sequence[str], limit: float = np.inf, note: str = ""
) -> dict[str, Chart]:
    """A chart for each aggregate of the games' means, up to `limit` frames."""
    everybody = [*(each.games for each in ours), *(_published()[agent] for agent in agents)]
    games = [game for game in atari57() if all(game in each for each in everybody)]
    drawn: dict[str, list[Series]] = {name: [] for name in estimates.OF_MEANS}
    for entrant in ours if games else ():
        x, curves = aggregated({game: entrant.games[game] for game in games}, limit, estimates.OF_MEANS)
        for name, (y, band) in curves.items():
            drawn[name].append(Series(entrant.label, entrant.colour, Curve(x, y), band))
    if not drawn["IQM"]:
        return {}
    reach = max(each.curve.x[-1] for each in drawn["IQM"])
    for agent in agents:
        x, curves = aggregated(
            {game: _published()[agent][game] for game in games}, np.inf, estimates.OF_MEANS
        )
        for name, (y, _) in curves.items():
            if len((series := _series(agent, Curve(x, y), reach, note)).curve.x):
                drawn[name].append(series)
    over = games[0] if len(games) == 1 else f"{len(games)} games' means"
    return {
        name: Chart(f"{name} of {over}", "frames", NORMALIZED, each, LEVELS) for name, each in drawn.items()
    }


def aggregated(
    games: Mapping[str, Sequence[Curve]],
    limit: float,
    statistics: dict[str, estimates.Statistic] = estimates.AGGREGATES,
) -> tuple[np.ndarray, dict[str, estimates.Estimated]]:
    """Of human-normalised scores, at points up to `limit` that all runs cover. There may be none."""
    x, scores = aligned([curve for runs in games.values() for curve in runs], AGGREGATE_POINTS, limit)
    parts = np.split(scores, np.cumsum([len(runs) for runs in games.values()])[:-1])
    tables = [normalized(game, part) for game, part in zip(games, parts, strict=True)]
    return x, estimates.aggregate_curves(tables, statistics) if len(x) else {}


def _with(game: str, agents: Sequence[str]) -> list[str]:
    return [agent for agent in agents if game in _published()[agent]]


def _series(agent: str, curve: Curve, frames: float, note: str) -> Series:
    end = curve.x.searchsorted(frames * 0.95) + 1
    kept = curve.x[:end] <= GAP * frames
    return Series(
        agent + note, SOURCES[agent][1], Curve(*(each[:end][kept] for each in curve)), None, "published"
    )


@cache
def _published() -> dict[str, dict[str, list[Curve]]]:
    return _curves(published_rows())


def _curves(rows: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, list[Curve]]]:
    """By agent and game, a curve for each seed."""
    points: dict[tuple[str, str, str], list[tuple[float, float]]] = {}
    for row in rows:
        run = row["agent"], row["game"], str(row.get("seed"))
        points.setdefault(run, []).append((float(row["frames"]), float(row["score"])))
    agents: dict[str, dict[str, list[Curve]]] = {}
    for (agent, game, _), each in points.items():
        agents.setdefault(agent, {}).setdefault(game, []).append(Curve(*np.array(sorted(each)).T))
    return agents
