"""A sweep's shards, GPUs, status and ranking. tests/deploy has it on a cluster and under Slurm."""

import json
import os
import sys

import psutil
import pytest
from click.testing import CliRunner

import apexq
from apexq.cli import cli
from apexq.experiments import launchers, sweep
from apexq.experiments.grid import grid
from apexq.experiments.progress import seconds_left
from apexq.experiments.ranking import ranked
from apexq.settings.machine import Machine, this_machine
from apexq.storage.run_folder import RunFolder
from tests.support.hosts import eventually

WORDS = [
    "CartPole-v1",
    "runtime=serial",
    "replay.warmup=100",
    "actors.envs=4",
    "eval.time_share=0",
    "checkpoint.every_seconds=0.2",
]


def printed(*words):
    result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
    return [line.split() for line in result.stdout.splitlines()]


def test_shards_list_every_run_once_and_a_dry_run_writes_nothing(tmp_path):
    words = ["sweep", *WORDS, "--seeds", "0-6", "--out", tmp_path / "s", "--dry-run"]
    shards = [printed(*words, "--shard", f"{index}/3")[2:] for index in range(3)]
    assert list(map(len, shards)) == [3, 2, 2] and not (tmp_path / "s").exists()
    assert sorted(row for shard in shards for row in shard) == printed(*words)[2:]
    assert shards[1][1] == ["CartPole-v1,seed=4", "waiting"]
    for shard in ("3/3", "1", "0/0"):
        with pytest.raises(apexq.InputError, match="--shard"):
            printed(*words, "--shard", shard)


@pytest.mark.slow
def test_shards_share_a_folder_a_preempted_run_goes_on_and_the_last_ranks_all(tmp_path, monkeypatch):
    out, copies = tmp_path / "s", tmp_path / "copies"
    words = ["sweep", *WORDS, "stop.frames=5000", f"checkpoint.copy_to={copies}", "--out", out]
    words += ["--vary", "learner.lr=1e-12,1e-3"]
    first, ended = RunFolder(out / "CartPole-v1,learner.lr=1e-12,seed=0"), launchers.Here.ended

    def preempt(self):
        if first.checkpoints.files():
            monkeypatch.setattr(launchers.Here, "ended", ended)
            (run,) = [each for each in psutil.Process().children() if str(first.path) in each.cmdline()]
            run.kill()
        return ended(self)

    monkeypatch.setattr(launchers.Here, "ended", preempt)
    assert "preempted;" in printed(*words, "--shard", "0/2")[1] and len(first.starts()) == 2
    now = apexq.status(out)
    assert [run["status"] for run in now["runs"]] == ["finished", "waiting"]
    assert now["seconds_left"] == first.summary()["seconds"]
    assert printed("status", out)[-1][:5] == ["1", "finished,", "1", "waiting;", "about"]

    ranking = printed(*words, "--shard", "1/2")[-2:]
    scores = sorted((run["score"] for run in apexq.status(out)["runs"]), reverse=True)
    assert [row[-3:] for row in ranking] == [
        ["1.00", "1", f"{scores[0]:.1f}"],
        ["2.00", "1", f"{scores[1]:.1f}"],
    ]
    assert apexq.status(copies)["runs"] == apexq.status(out)["runs"]


@pytest.mark.parametrize(
    ("cores", "gpus", "at_once"), [(32, 8, 8), (128, 8, 16), (16, 1, 2)], ids=["each", "packed", "one GPU"]
)
def test_every_gpu_of_a_machine_gets_runs(cores, gpus, at_once, tmp_path, monkeypatch):
    machine = Machine(cores, 1000 * 10**9, 80 * 10**9, gpus=gpus)
    assert sweep._room(grid(["pong"], range(30), {}, {}, {}, "fast"), machine, None) == at_once
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    monkeypatch.setattr(launchers, "command", lambda *_: [sys.executable, "-S", "-c", show])
    here, codes = launchers.Here(tmp_path, at_once, [f"GPU-{n}" for n in range(gpus)], None), {}
    for number in range(at_once):
        here.start(launchers.Order(str(number), [], {}, tmp_path / str(number)))
    eventually(lambda: codes.update(here.ended()) or len(codes) == at_once)
    seen = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert len({each.get("CUDA_VISIBLE_DEVICES") for each in seen}) == gpus
    monkeypatch.setattr(os, "environ", seen[0])
    monkeypatch.setattr("apexq.settings.machine.probe", lambda: (80 * 10**9, 80 * 10**9, ""))
    assert this_machine().gpu_bytes == machine.part(at_once).gpu_bytes == 80 * 10**9 * gpus // at_once


def test_the_time_left_counts_waiting_runs_at_the_pace_of_the_others():
    def run(status, seconds=None, left=None):
        return {"status": status, "seconds": seconds, "seconds_left": left}

    runs = [run("finished", 100, 0), run("running", 60, 40), run("running", 90, 10), run("failed", 5)]
    assert seconds_left(runs) == 40
    assert seconds_left([*runs, *[run("waiting")] * 3]) == (40 + 10 + 300) / 2
    assert (seconds_left([run("waiting")]), seconds_left(runs[:1])) == (None, 0)


def test_the_ranking_is_by_rank_so_that_one_game_of_large_scores_does_not_decide():
    scores = {
        "loud": {"a": [9000], "b": [1], "c": [1], "only its": [1]},
        "steady": {"a": [10, 30], "b": [2], "c": [2]},
        "tied": {"a": [20], "b": [0], "c": [0]},
    }
    rows = [line.split()[:4] for line in ranked(scores).splitlines()[1:]]
    assert rows == [
        ["steady", "1.50", "4", "20.0"],
        ["loud", "1.67", "3", "9,000.0"],
        ["tied", "2.83", "3", "20.0"],
    ]
