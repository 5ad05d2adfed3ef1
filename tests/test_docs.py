"""The manual's commands run, and its tables are the code's. `python -m tests.test_docs` rewrites those."""

import itertools
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import apexq
from apexq import api
from apexq.cli import cli
from apexq.monitoring import metrics
from apexq.settings.resolve import preset_settings
from apexq.settings.scopes import KEYS, excluded_by
from apexq.settings.values import validate
from apexq.training.resuming import PORTABLE
from apexq_core.config import Config
from apexq_core.keys import Resume
from tests.support.hosts import ROOT

PRESETS = ("fast", "apex", "dqn", "rainbow", "btr", "r2d2", "ppo", "trpo")
USUAL = "stop.frames stop.minutes stop.score seed env.sticky_actions actors.count learner.lr"
USUAL += " learner.batch_size replay.capacity replay.ratio"
GENERATED = re.compile(r"(?s)(?<=<!-- generated -->\n).*?(?=<!-- end -->)")


def table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cell(preset, key):
    def shown(device):
        values = preset_settings(preset, device)
        if excluded_by(key, validate({name: value for name, value in values.items() if value != "auto"})):
            return "–"
        value = values.get(key, KEYS[key].default)
        whole = isinstance(value, int | float) and not isinstance(value, bool) and value == int(value)
        return f"{int(value):_}" if whole else json.dumps(value).strip('"')

    return shown("cpu") if shown("cpu") == shown("cuda") else f"{shown('cpu')} (GPU: {shown('cuda')})"


def key_table(keys):
    presets = [preset for preset in PRESETS if any(cell(preset, key) != "–" for key in keys)]
    rows = []
    for key in keys:
        cells, meaning = [cell(preset, key) for preset in presets], KEYS[key].meaning
        if switches := [f"`{when.switch}`" for when in KEYS[key].only if when.switch != "algorithm"]:
            meaning += f". Depends on {', '.join(switches)}"
        if set(cells) == {"–"}:
            meaning += f"; the default is {json.dumps(KEYS[key].default)}"
        rows.append([f"`{key}`", *cells, meaning])
    return table(["Key", *(f"`{preset}`" for preset in presets), "Meaning"], *rows)


def key_tables():
    sections = {"The usual ten": USUAL.split()}
    for key in (key for key in KEYS if key not in USUAL.split()):
        section = key.rpartition(".")[0]
        sections.setdefault(Config.model_fields[section].description if section else "The run", []).append(
            key
        )
    return "".join(f"\n## {title}\n\n{key_table(keys)}" for title, keys in sections.items())


def resume_table():
    rows = {
        kind.value: [key for key in KEYS if KEYS[key].resume is kind]
        for kind in (Resume.FIXED, Resume.REFILL)
    }
    rows = {
        text: dict.fromkeys("network.*" if key.startswith("network.") else key for key in keys)
        for text, keys in rows.items()
    }
    rows["Taken. Those that were `auto` are sized anew, and all are if the run does not otherwise fit"] = (
        PORTABLE
    )
    listed = [[", ".join(f"`{key}`" for key in keys), text] for text, keys in rows.items()]
    return table(
        ["Keys", "A change is"],
        *listed,
        ["All others", "Taken. A smaller `replay.capacity` keeps the newest transitions"],
    )


def metric_tables():
    kinds = {
        "Every run": metrics.COMMON,
        "The DQN family": metrics.OF_REPLAYS,
        "PPO and TRPO": metrics.OF_ROLLOUTS,
    }
    return "".join(
        f"\n## {title}\n\n" + table(["Key", "Meaning"], *([f"`{name}`", text] for name, text in each.items()))
        for title, each in kinds.items()
    )


TABLES = {"keys.md": key_tables, "reliability.md": resume_table, "metrics.md": metric_tables}


@pytest.mark.parametrize("page", TABLES)
def test_the_manuals_tables_are_up_to_date(page):
    assert GENERATED.findall((ROOT / "docs" / page).read_text(encoding="utf-8")) == [TABLES[page]()]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_manuals_commands_and_programs_run(tmp_path, monkeypatch):
    """As they are written, but in one process and with a budget of moments."""
    budgets = itertools.count(1200, 600)
    small = {"runtime": "serial", "actors.envs": 2, "eval.max_episode_frames": 40}

    def shrunk(function):
        def call(first, overrides=None, **options):
            budget = {
                "stop.frames": next(budgets) if function.__name__ == "resume" else 600,
                "eval.episodes": 1,
            }
            if "stop.score" in (overrides or {}):
                budget["eval.confirm_episodes"] = 1
            if options.get("preset") in ("btr", "r2d2"):
                budget["learner.batch_size"] = 4
            if options.get("preset") not in ("ppo", "trpo"):
                budget["replay.warmup"] = 100
            return function(first, (overrides or {}) | small | budget, **options)

        return call

    for name in ("train", "resume", "sweep"):
        function = shrunk(getattr(api, name))
        monkeypatch.setattr(api, name, function)
        monkeypatch.setattr(apexq, name, function)
    ran = set()
    for pages in (
        ["README.md"],
        ["docs/algorithms.md"],
        ["docs/extending.md"],
        ["docs/environments.md"],
        ["docs/training.md", "docs/studies.md", "docs/results.md", "docs/report.md"],
    ):
        shutil.copytree(ROOT / "examples", (folder := tmp_path / Path(pages[0]).stem) / "examples")
        for block in (block for page in pages for block in blocks(page, "sh")):
            monkeypatch.chdir(folder)
            for program, *words in (shlex.split(line, comments=True) for line in block.splitlines()):
                if program == "cd":
                    os.chdir(*words)
                elif program == "apexq":
                    cli(words, standalone_mode=False)
                    ran.add(words[0])
    assert ran == cli.commands.keys() - {
        "scale",
        "doctor",
    }  # tests/test_cluster.py runs those as the manual does
    assert len((folder / "runs/lr/results.csv").read_text().splitlines()) == 1 + 8
    for block in blocks("docs/python.md", "python"):
        exec(block, names := {})
    assert names["observation"].shape == (4, 84, 84)


if __name__ == "__main__":
    for name, make in TABLES.items():
        page = ROOT / "docs" / name
        page.write_text(GENERATED.sub(make(), page.read_text(encoding="utf-8")), encoding="utf-8")
