"""`report`, `sweep` and Weights & Biases."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import apexq
from apexq.experiments import sweep
from apexq.experiments.comparison import find_runs
from apexq.experiments.grid import grid, parse_seeds, parse_varied
from apexq.experiments.groups import differing_keys
from apexq.monitoring import charts
from apexq.settings.machine import Machine
from apexq.storage.run_folder import RunFolder
from benchmarks.reports import made_up_run
from tests.support import commands
from tests.support.browser import assert_nothing_is_cut_off, opened
from tests.support.hosts import eventually
from tests.support.reports import HOSTILE, table, text_of
from tests.support.runs import QUICK


def test_a_band_covers_only_what_every_seed_has_reached():
    x, values = charts.aligned(
        [charts.Curve(*np.array(each)) for each in ([[0, 10], [0, 10]], [[2, 6], [4, 0]])]
    )
    assert (x[0], x[-1]) == (2, 6) and values[:, [0, -1]].tolist() == [[2, 6], [4, 0]]


@pytest.fixture
def runs(tmp_path):
    """Two learning rates; the first scores as a human does on Pong, and the second as random play."""
    for lr, score in ((1e-3, 14.6), (1e-4, -20.7)):
        for seed in range(2):
            name = HOSTILE if (lr, seed) == (1e-3, 0) else f"{lr}-{seed}"
            config = apexq.config("pong", {"learner.lr": lr, "seed": seed})
            made_up_run(tmp_path / "runs" / name, config, lines=20, final_score=score)
    return tmp_path / "runs"


def test_seeds_are_grouped_and_live_or_torn_runs_are_read(runs, tmp_path):
    with (runs / "0.001-1/metrics.jsonl").open("a") as file:
        file.write('{"evaluation": {"me')
    with closing(RunFolder.create(runs / "new", apexq.config("breakout", {"learner.lr": 1e-3}))):
        apexq.report(runs, tmp_path / "report.html")
        apexq.report([runs, runs / "new", tmp_path / "report.html"], tmp_path / "report.csv")
    page = (tmp_path / "report.html").read_text()
    assert "learner.lr=0.001 1.000 (1.000 to 1.000)" in text_of(page) and "No evaluation yet" in page
    assert (
        "learner.lr=0.0001 0.000 (0.000 to 0.000)" in text_of(page) and 'Key" class="text">seed' not in page
    )
    assert not re.search(r"<script|<img|https?:|\bnan\b|None", page)
    rows = {row["run"]: row for row in table(tmp_path / "report.csv")}
    assert (len(rows), rows["new"]["status"], rows["0.0001-0"]["score"]) == (5, "running", "-20.7")
    assert (rows[f"'{HOSTILE}"]["bottleneck"], rows[f"'{HOSTILE}"]["learner.lr"]) == ("learner", "0.001")


def rewritten(run, status, frames):
    """The run as it stood at that many frames."""
    folder = RunFolder(run)
    lines = [line for line in folder.metrics if line["frames"] <= frames]
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    folder.write_summary(lines[-1] | {"status": status})
    return lines[-1]["evaluation"]["mean"]


def test_groups_are_compared_at_equal_frames_and_name_what_they_leave_out(runs, tmp_path, capsys):
    for seed, name in enumerate(("failed", "interrupted", "linked", "broken"), 2):
        config = apexq.config("pong", {"learner.lr": 1e-3, "seed": seed, "stop.frames": 1000 + seed})
        made_up_run((tmp_path if name == "linked" else runs) / name, config, lines=20, final_score=14.6)
    (runs / "link").symlink_to(tmp_path / "linked")
    (runs / "loop").symlink_to(runs)
    (runs / "dangling").symlink_to(tmp_path / "nowhere")
    (runs / "broken/config.yaml").write_text("")
    (runs / "broken/checkpoints/best.safetensors").unlink()
    rewritten(runs / "failed", "failed", 200e6)
    rewritten(runs / "interrupted", "interrupted", 40e6)
    shorter = rewritten(runs / "0.0001-1", "finished", 120e6)
    for name in ("report.html", "report.csv"):
        apexq.report(runs, tmp_path / name)
    rows, page = (
        {row["run"]: row for row in table(tmp_path / "report.csv")},
        (tmp_path / "report.html").read_text(),
    )
    counted = {name: row for name, row in rows.items() if not row["left_out"]}
    assert (
        rows.keys() - counted.keys() == {"failed", "interrupted", "broken", "dangling"} and len(counted) == 5
    )
    assert {row["compared_at_frames"] for row in counted.values()} == {"120000000"}
    assert float(rows["0.0001-1"]["compared_score"]) == shorter
    assert (
        float(rows["link"]["compared_score"])
        == rewritten(runs / "link", "finished", 120e6)
        < float(rows["link"]["score"])
    )
    assert re.findall(r"at 120,000,000 frames \((\d) runs", page) == ["2", "3"]
    assert (
        "<li>failed: it failed" in page and "<li>broken: " in page and "last evaluated at 40,000,000" in page
    )
    assert "broken is left out" in capsys.readouterr().err


def test_resumed_seeds_stay_in_their_group_also_where_0_3_0_forgot_what_was_sized(tmp_path):
    for seed in range(3):
        apexq.train(
            "CartPole-v1", QUICK | {"seed": seed, "stop.frames": 500}, out=tmp_path / str(seed), quiet=True
        )
    for seed in ("1", "2"):
        apexq.resume(tmp_path / seed, {"stop.frames": 2000}, quiet=True)
    folder = RunFolder(tmp_path / "2")
    assert folder.auto().keys() == RunFolder(tmp_path / "0").auto().keys()
    (folder.path / "auto.json").write_text(
        json.dumps({key: value for key, value in folder.auto().items() if "chunk" not in key})
    )
    assert differing_keys(find_runs([tmp_path])[0]) == []


def test_a_browser_shows_a_runs_name_as_text_and_cuts_nothing_off(runs, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    (runs / "0.001-1").rename(runs / ("long" * 40))
    apexq.report(runs, tmp_path / "report.html", by="run")
    with opened((tmp_path / "report.html").as_uri()) as page:
        assert page.title() == "apexq report" and not page.locator("img").count()
        assert HOSTILE in page.inner_text("table")
        assert_nothing_is_cut_off(page)


def test_the_grid_is_games_by_seeds_by_settings():
    varied = parse_varied(["learner.lr=1e-4,5e-4", "network.channels=[8,8,8]", "preset=dqn"])
    cells = grid(
        ["atari57", "Pong", "ALE/Pong-v5"], parse_seeds("0-1,7"), varied, {"learner.lr": 1}, {}, "fast"
    )
    assert len(cells) == 58 * 2 * 3 and {cell.settings["seed"] for cell in cells[: 58 * 2]} == {0}
    assert cells[57].name == "pong,sticky,learner.lr=0.0001,network.channels=8x8x8,preset=dqn,seed=0"
    assert (cells[58].preset, cells[58].settings["learner.lr"]) == ("dqn", 5e-4)


@pytest.mark.parametrize(
    ("machine", "changes", "at_once"),
    [
        (Machine(2, 16 * 10**9), {}, 1),
        (Machine(16, 128 * 10**9), {}, 8),
        (Machine(16, 16 * 10**9), {}, 5),  # each keeps its full replay
        (Machine(16, 128 * 10**9), {"runtime": "serial"}, 16),
        (Machine(16, 128 * 10**9, 80 * 10**9), {}, 2),
        (Machine(16, 128 * 10**9, 0, cluster_cores=64), {"actors.count": 16}, 4),
    ],
)
def test_as_many_run_at_once_as_fit(machine, changes, at_once):
    assert sweep._room(grid(["pong"], range(30), {}, {}, changes, "fast"), machine, None) == at_once


FRAGILE = """
import gymnasium, pathlib
class Fragile(gymnasium.Wrapper):
    steps = 0  # of all copies
    def step(self, action):
        Fragile.steps += 1
        assert Fragile.steps < 500 or pathlib.Path("mended").exists()
        return super().step(action)
def make(): return Fragile(gymnasium.make("CartPole-v1"))
"""


@pytest.mark.slow
def test_a_sweep_outlives_a_failure_skips_what_finished_and_resumes_the_rest(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    words = ["sweep", "fragile:make", "CartPole-v1", "--out", "s", "runtime=serial", "log_seconds=0.1"]
    good, bad = (RunFolder(tmp_path / "s" / f"{name},seed=0") for name in ("CartPole-v1", "fragile%3Amake"))

    first = commands.apexq(*words, "stop.frames=3000", cwd=tmp_path)
    assert first.returncode == 1 and "1 of 2 runs failed" in first.stderr
    assert [row["status"] for row in table(tmp_path / "s/results.csv")] == ["failed", "finished"]
    (tmp_path / "mended").touch()
    before = good.summary()
    second = commands.apexq(*words, "stop.frames=3000", cwd=tmp_path)
    assert (second.returncode, good.summary(), bad.summary()["status"]) == (0, before, "finished")
    other = commands.apexq(*words, "learner.lr=0.5", cwd=tmp_path)
    assert other.returncode == 2 and "has learner.lr=0.001, not 0.5" in other.stderr

    longer = subprocess.Popen([*commands.APEXQ, *words, "stop.frames=1e9", "--at-once", "1"], cwd=tmp_path)
    try:
        eventually(lambda: bad.summary()["frames"] > 6000)
    finally:
        longer.send_signal(signal.SIGINT)
    assert longer.wait(60) == 130 and not bad.in_use()
    assert bad.checkpoints.latest().totals.env_steps > 6000 and good.summary() == before
    assert "fragile:make" in (tmp_path / "s/report.html").read_text()


@pytest.mark.slow
def test_weights_and_biases_gets_the_metrics_offline(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # would get any request for the outside
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
        for name, value in (
            variables | dict.fromkeys(["https_proxy", "HTTPS_PROXY", "http_proxy"], url)
        ).items():
            monkeypatch.setenv(name, value)
        words = ["CartPole-v1", "--out", "run", "runtime=serial", "stop.frames=3000", "wandb_project=trial"]
        assert commands.apexq("train", *words, cwd=tmp_path).returncode == 0
        program = (
            "import apexq, wandb; own = wandb.init(project='own');"
            "apexq.resume('run', {'stop.frames': 4000});"
            "assert wandb.run is own and not list(own.summary.keys()); own.finish()"
        )
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    first, second = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    frames = json.loads((tmp_path / "run/summary.json").read_text())["frames"]
    assert first.name == second.name
    assert all(
        text.encode() in second.read_bytes() for text in ("trial", "eval_score", "learner.lr", str(frames))
    )
