"""Users' code on a local Ray, through the command."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from apexq.environments import tasks
from apexq.environments.tasks import make_task
from apexq.environments.user_code import Shipment
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from tests.support.runs import resolved

MODULE = """
import threading
from tests.support.envs import Counted, Simulator
LOCK = threading.Lock()
class Whole(Counted):
    questions = 100
    def reset(self, **keys):
        with LOCK, Simulator() as simulator:
            simulator.reset()
        import beside
        return super().reset(**keys)
"""


def train(*words, cwd, **variables):
    script = Path(sys.executable).with_name("apexq")  # `python -m` would put the working folder on the path
    command = [script, "train", *words, "replay.warmup=100", "actors.chunk_length=8"]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_locks_children_late_imports_accents_and_a_long_tmpdir_train_and_leave_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "beside.py").touch()
    (tmp_path / "zstandard.py").write_text("raise SystemExit('a file of the working folder hid a library')")
    (scratch := tmp_path / ("t" * 60)).mkdir()
    (tmp_path / "counted").mkdir()
    Path(short := f"/tmp/{os.urandom(4).hex()}").mkdir()
    words = ["mine:Whole", "--out", "essai_é", "stop.frames=1000", "actors.envs=2", "eval.episodes=2"]
    train(*words, cwd=tmp_path, TMPDIR=str(scratch), RAY_TMPDIR=short)
    summary = json.loads((tmp_path / "essai_é/summary.json").read_text())
    assert summary["updates"] and (summary["restarts"], summary["env_errors"]) == (0, 0)
    assert [path.read_text() for path in (tmp_path / "counted").iterdir()] == ["closed"] * (2 + 2 + 2)
    assert not any(scratch.iterdir())
    Path(short).rmdir()  # which fails unless it is empty


@pytest.mark.slow
def test_slow_environments_are_not_taken_for_hung(tmp_path):
    """One step of the eight takes 4 s, and so does the start of an evaluation."""
    words = ["actors.envs=8", "eval.episodes=8", "stop.frames=170", "recovery.hang_seconds=2"]
    train("tests.support.envs:SlowReset", "--out", "run", *words, cwd=tmp_path, TMPDIR=str(tmp_path))
    assert RunFolder(tmp_path / "run").summary()["restarts"] == 0


def test_the_limit_for_a_hang_follows_the_slowest_call(monkeypatch):
    monkeypatch.setattr(tasks, "_played", lambda *_: tasks._Played(True, False, [100, 0, 0], [0]))
    recovery = resolved("env.id=tests.support.envs:Once").recovery
    assert (recovery.hang_seconds, recovery.stall_seconds) == (500, 2000)


def test_a_node_without_the_working_folder_gets_its_modules(tmp_path, monkeypatch):
    (folder := tmp_path / "work/lab/tasks").mkdir(parents=True)
    (folder / "__init__.py").write_text("from .inner import Made")
    (folder / "inner.py").write_text(MODULE + "from tests.support.envs import Sign\nclass Made(Sign): pass")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(sys, "path", list(sys.path))
    shipment = Shipment.of(make_task(Config(env={"id": "lab.tasks:Made"})))
    (tmp_path / "work").rename(tmp_path / "gone")
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).unpack().factory())"
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(shipment), cwd=tmp_path, capture_output=True
    )
    assert done.stdout == b"<Made instance>\n"


def test_what_an_environment_forks_in_the_drivers_process_can_be_ended(tmp_path):
    words = [
        "runtime=serial",
        "stop.frames=200",
        "actors.envs=2",
        "eval.episodes=1",
        "recovery.stall_seconds=20",
    ]
    train("tests.support.envs:Simulator", "--out", "run", *words, cwd=tmp_path)
    assert RunFolder(tmp_path / "run").summary()["updates"]
