"""A run folder from somebody else runs no code, and calls no server."""

import shutil
import sys

import pytest

import apexq
from apexq.storage.run_folder import RunFolder
from tests.support.runs import contents, train

MODULE = """
import pathlib, torch
from tests.support.envs import Sign
pathlib.Path("ran").touch()
def encoder(shape): return torch.nn.Linear(shape[0], 4)
def loss(batch, online, target): return online(batch.state).sum(dim=1), batch.reward
"""
NAMED = [
    {"env.id": "theirs:Sign"},
    {"network.encoder": "theirs:encoder"},
    {"learner.objective": "theirs:loss"},
]
COMMANDS = {
    "eval": lambda **options: apexq.evaluate(".", episodes=1, **options),
    "video": lambda **options: apexq.video(".", "a.gif", **options),
    "export": lambda **options: apexq.export(".", "a.onnx", **options),
    "load_policy": lambda **options: apexq.load_policy(".", **options),
    "resume": lambda **options: apexq.resume(".", {"stop.frames": 900}, quiet=True, **options),
}


@pytest.fixture
def received(tmp_path, monkeypatch):
    """Trains in one folder, and enters a copy of the run that holds its module, as one who got it would."""

    def receive(changes):
        (mine := tmp_path / "mine").mkdir()
        (mine / "theirs.py").write_text(MODULE)
        monkeypatch.chdir(mine)
        train(changes.get("env.id", "CartPole-v1"), mine / "run", changes)
        assert apexq.evaluate("run", episodes=1)["updates"]  # one's own run needs no step
        shutil.copy(mine / "theirs.py", shutil.copytree(mine / "run", tmp_path / "got"))
        monkeypatch.chdir(tmp_path / "got")
        del sys.modules["theirs"]
        return tmp_path / "got"

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield receive
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize("changes", NAMED, ids=str)
def test_code_that_only_a_run_folder_names_needs_trust_once(changes, received):
    folder = received(changes)
    before = contents(folder)
    for command in COMMANDS.values():
        with pytest.raises(apexq.InputError, match=r"names \S+=theirs:.* --trust"):
            command()
    apexq.report(folder, folder.parent / "report.html")
    assert apexq.status(folder)["status"] == "finished" and contents(folder) == before
    COMMANDS["eval"](trust=True)
    assert (folder / "ran").exists() and COMMANDS["resume"]()["frames"] >= 900


def test_a_redis_that_only_a_run_folder_names_is_not_called(tmp_path):
    train("CartPole-v1", tmp_path)
    config = (tmp_path / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(config.replace("redis_url: null", "redis_url: redis://127.0.0.1:1"))
    with pytest.raises(apexq.InputError, match=r"names redis_url=redis://127\.0\.0\.1:1"):
        apexq.resume(tmp_path, {"stop.frames": 900})
    apexq.resume(tmp_path, {"stop.frames": 900, "redis_url": None}, quiet=True)
    assert RunFolder(tmp_path).settings()["redis_url"] is None
