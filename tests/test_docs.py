"""The manual's commands run, and its keys are the schema's. `python -m tests.test_docs` rewrites those."""

import itertools
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import apexq
from apexq import api
from apexq.cli import cli
from apexq.settings.resolve import preset_settings
from apexq.settings.scopes import excluded_by
from apexq.settings.values import FIELDS, validate

PAGE = Path(__file__).parents[1] / "docs/configuration.md"
COLUMNS = ("fast", "apex", "dqn", "rainbow", "ppo", "trpo")
HEADER = f"| Key | `{'` | `'.join(COLUMNS)}` | Meaning |\n{'|---' * (len(COLUMNS) + 2)}|\n"


def cell(preset, key):
    def shown(device):
        value = preset_settings(preset, device).get(key, FIELDS[key].default)
        whole = isinstance(value, int | float) and not isinstance(value, bool) and value == int(value)
        return f"{int(value):_}" if whole else json.dumps(value).strip('"')

    algorithm = preset_settings(preset, "cpu").get("algorithm", "dqn")
    if excluded_by(key, validate({"algorithm": algorithm})) == "algorithm":
        return "–"
    return shown("cpu") if shown("cpu") == shown("cuda") else f"{shown('cpu')} (GPU: {shown('cuda')})"


def key_table():
    rows = [
        [f"`{key}`", *(cell(preset, key) for preset in COLUMNS), field.description]
        for key, field in FIELDS.items()
    ]
    return HEADER + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_manual_lists_every_key_with_its_values():
    assert PAGE.read_text(encoding="utf-8").endswith(key_table())


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (PAGE.parents[1] / page).read_text(encoding="utf-8"), re.DOTALL
    )


def test_the_manuals_commands_and_programs_run(tmp_path, monkeypatch):
    """As they are written, but in one process and with a budget of moments."""
    budgets = itertools.count(600, 400)
    small = {"runtime": "serial", "actors.envs": 2, "eval.max_episode_frames": 40}

    def shrunk(function):
        def call(first, overrides=None, **options):
            budget = {"stop.frames": next(budgets), "eval.episodes": 1, "eval.confirm_episodes": 1}
            if options.get("preset") not in ("ppo", "trpo"):
                budget["replay.warmup"] = 100
            return function(first, (overrides or {}) | small | budget, **options)

        return call

    for name in ("train", "resume", "sweep"):
        function = shrunk(getattr(api, name))
        monkeypatch.setattr(api, name, function)
        monkeypatch.setattr(apexq, name, function)
    ran = set()
    for pages in (["README.md"], ["docs/algorithms.md"], ["docs/training.md", "docs/results.md"]):
        shutil.copytree(PAGE.parents[1] / "examples", (folder := tmp_path / Path(pages[0]).stem) / "examples")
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
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + key_table(), encoding="utf-8")
