"""`apexq report`: runs as one self-contained page, as a table, or as figures and their numbers."""

import csv
import html
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from apexq.console import warn
from apexq.experiments import published
from apexq.experiments.across_games import AcrossGames, improvements
from apexq.experiments.comparison import common_frames, find_runs, score_at
from apexq.experiments.each_game import SCHEDULES, Game, metric_charts
from apexq.experiments.groups import differing_keys, grouped, holders, shown
from apexq.experiments.ranking import ranking
from apexq.monitoring import pages
from apexq.monitoring.charts import POINTS, Chart, Intervals
from apexq.storage.outputs import output_file

FORMATS = ("svg", "pdf")


class Report:
    """The runs as they stood when it was made. A notebook displays it."""

    def __init__(
        self,
        places: Sequence[str | os.PathLike[str]],
        by: Sequence[str] = (),
        agents: Sequence[str] | None = None,
    ) -> None:
        self._agents = published.chosen(agents)
        self._runs, self._unread = find_runs(places)
        self._groups, self._keys = grouped(self._runs, by), differing_keys(self._runs)
        self._made = time.strftime("%Y-%m-%d %H:%M %Z")
        for name, reason in self._unread.items():
            warn(f"{name} is left out: {reason}")
        for game in {run.game for run in self._runs}:
            frames = common_frames([run for run in g.runs if run.game == game] for g in self._groups)
            for run in (run for run in self._runs if run.game == game):
                score = score_at(run, frames)
                run.figures["compared_at_frames"] = frames and int(frames)
                run.figures["compared_score"], run.figures["left_out"] = (
                    (None, score) if isinstance(score, str) else (score, None)
                )
        envs = [run.config.env for run in self._runs if run.config.env.atari]
        unlike = {
            "sticky actions": any(env.sticky_actions != published.STICKY_ACTIONS for env in envs),
            "the first mode and difficulty": any(env.mode or env.difficulty for env in envs),
            "from the screen": any(env.ram for env in envs),
        }
        self._note = f" ({', '.join(filter(unlike.get, unlike))})" * any(unlike.values())

    def __repr__(self) -> str:
        return f"<apexq report of {len(self._runs)} runs>"

    def _repr_html_(self) -> str:
        """In a frame, which keeps its styles from the notebook's."""
        style = "width: 100%; height: 80vh; min-height: 500px; border: 0"
        page = html.escape(self._page)
        return f'<iframe sandbox title="apexq report" style="{style}" srcdoc="{page}"></iframe>'

    def ranking(self) -> str:
        """The groups as a table of text, the best first."""
        return ranking(self._groups)

    def write(self, path: Path) -> None:
        """The table if `path` ends in .csv, and otherwise the page."""
        if path.suffix == ".csv":
            _write_rows(self._table(), path)
        else:
            path.write_text(self._page, encoding="utf-8")

    def write_figures(self, folder: Path, form: str) -> None:
        from apexq.monitoring import drawing

        for name, chart in self._charts().items():
            with output_file(folder / f"{name}.{form}", f".{form}") as path:
                drawing.save(drawing.figure(chart), path)
            with output_file(folder / f"{name}.csv", ".csv") as path:
                _write_rows(chart.rows(), path)
        with output_file(folder / "protocols.csv", ".csv") as path:
            _write_rows(self._protocols(), path)

    @cached_property
    def _games(self) -> list[Game]:
        names = sorted({run.game for run in self._runs})
        return [Game.of(name, self._groups, self._agents, self._note) for name in names]

    @cached_property
    def _across(self) -> AcrossGames:
        return AcrossGames.of(self._groups, self._agents, self._note)

    @cached_property
    def _improvements(self) -> Intervals | None:
        return improvements(self._groups)

    @cached_property
    def _page(self) -> str:
        left_out = {run.name: run.figures["left_out"] for run in self._runs if run.figures["left_out"]}
        return pages.render(
            "experiments/report.html",
            runs=[(group, run) for group in self._groups for run in group.runs],
            settings={key: holders(self._groups, key) for key in self._keys},
            left_out=left_out | self._unread,
            groups=self._groups,
            across=self._across,
            improvements=self._improvements,
            games=self._games,
            schedules=metric_charts(self._groups, SCHEDULES),
            sources=self._sources(),
            other_protocol=bool(self._note),
            points=POINTS,
            made=self._made,
        )

    def _charts(self) -> dict[str, Chart | Intervals]:
        """By the names of their files."""
        across = self._across
        charts: dict[str, Chart | Intervals] = {**across.final, **across.curves, **across.profiles}
        charts |= across.beside_published | metric_charts(self._groups, SCHEDULES)
        charts |= {"improvement": self._improvements} if self._improvements else {}
        for game in self._games:
            start = f"games/{quote(game.name, safe='')}-"
            charts |= {start + name: chart for name, chart in (game.scores | game.learning).items()}
        return charts

    def _sources(self) -> dict[published.Source, list[str]]:
        """Of the published curves that are drawn, with their agents."""
        charts = [chart for chart in self._charts().values() if isinstance(chart, Chart)]
        drawn = {each.label for chart in charts for each in chart.series if each.kind == "published"}
        sources: dict[published.Source, list[str]] = {}
        for agent in (agent for agent in self._agents if agent + self._note in drawn):
            sources.setdefault(published.SOURCES[agent][0], []).append(agent)
        return sources

    def _protocols(self) -> list[dict[str, object]]:
        ours = [(group.label, "; or ".join(group.protocols), "These runs") for group in self._groups]
        theirs = [
            (agent, f"Sticky actions. {source.scores}", source.credit)
            for source, agents in self._sources().items()
            for agent in agents
        ]
        levels = [("human, random", "No-op starts", "Wang et al., 2016")]
        return [
            dict(zip(("curve", "protocol", "source"), row, strict=True)) for row in ours + theirs + levels
        ]

    def _table(self) -> list[dict[str, object]]:
        labels = {run.name: group.label for group in self._groups for run in group.runs}
        rows = [
            {"run": run.name, "game": run.game, "seed": run.settings["seed"]}
            | {key: shown(run, key) for key in self._keys}
            | run.figures
            | {"group": labels[run.name], "protocol": run.protocol}
            | run.provenance
            for run in self._runs
        ]
        return rows + [
            {"run": name, "status": "unreadable", "left_out": why} for name, why in self._unread.items()
        ]


def _write_rows(rows: Iterable[Mapping[str, object]], path: Path) -> None:
    first, *others = rows
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(first))
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in (first, *others))


def _inert(value: object) -> object:
    """A spreadsheet would take some texts for formulas."""
    formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value[:1].isspace())
    return f"'{value}" if formula else value
