"""What a run keeps beside its checkpoints: provenance, policies and the results of `eval`."""

import shlex
import shutil

import pytest

import apexq
from apexq.settings import values as settings
from apexq.storage.run_folder import RunFolder
from apexq.training.provenance import Call
from tests.support.reports import table
from tests.support.roles import same
from tests.support.runs import BRIEF, contents, train

KEEPING = {"checkpoint.policy_every_frames": 300, "stop.frames": 900}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    train("CartPole-v1", path := tmp_path_factory.mktemp("original") / "a run", KEEPING)
    return path


@pytest.fixture
def run(original, tmp_path):
    return RunFolder(shutil.copytree(original, tmp_path / "run"))


def test_a_kept_policy_is_the_one_that_a_run_of_that_length_ends_with(run, tmp_path):
    assert list(run.checkpoints.kept_policies()) == [300, 600, 900]
    train("CartPole-v1", tmp_path / "short", {"stop.frames": 600})
    ended, kept = RunFolder(tmp_path / "short").checkpoints.policy("latest"), run.checkpoints.policy("6e2")
    assert same(kept.weights.arrays, ended.weights.arrays) and kept.frames == ended.frames
    with pytest.raises(apexq.InputError, match="the run has 300, 600, 900"):
        apexq.evaluate(run.path, checkpoint="700")
    run.checkpoints.kept_policies()[300].write_bytes(b"torn")
    with pytest.raises(apexq.InputError, match="is damaged"):
        apexq.load_policy(run.path, checkpoint=300)


def test_an_evaluation_is_kept_once_and_reported_and_an_undo_takes_it_back(run, tmp_path):
    before = contents(run.path)
    apexq.evaluate(run.path, episodes=1, keep=False)
    assert contents(run.path) == before
    early = [apexq.evaluate(run.path, episodes=2, checkpoint=600) for _ in range(2)]
    assert list(run.evaluations.read().values()) == early[:1] and early[0]["checkpoint"] == "600"

    apexq.resume(run.path, {"stop.frames": 1200, "learner.lr": 0.01}, quiet=True)
    late = apexq.evaluate(run.path, episodes=40, checkpoint=1200)
    apexq.report(run.path, tmp_path / "table.csv")
    assert float(table(tmp_path / "table.csv")[0]["score"]) == late["mean"]
    apexq.resume(run.path, undo=True, quiet=True)
    assert list(run.evaluations.read().values()) == early[:1]
    assert list(run.checkpoints.kept_policies()) == [300, 600, 900]


def test_what_a_resume_goes_back_behind_no_longer_counts(run):
    apexq.resume(run.path, {"stop.frames": 1500}, quiet=True)
    apexq.evaluate(run.path, episodes=1, checkpoint=1500)
    run.checkpoints.files()[-1].unlink()  # as if it had been killed before that save
    apexq.resume(run.path, {"stop.frames": 1300}, quiet=True)
    assert not run.evaluations.read() and list(run.checkpoints.kept_policies()) == [300, 600, 900, 1200]
    assert len(list(run.path.rglob("*.discarded"))) == 3


def test_a_result_that_cannot_be_kept_is_still_given(run, capsys):
    (run.path / "evaluations").touch()
    assert apexq.evaluate(run.path, episodes=1)["scores"] and "is not kept" in capsys.readouterr().err


def test_each_start_is_recorded_with_a_command_that_asks_the_same(run, original, tmp_path):
    apexq.resume(run.path, {"stop.frames": 1000}, quiet=True)
    first, second = run.starts()
    words = shlex.split(first["command"])
    assert words[:7] == ["apexq", "train", "CartPole-v1", "--preset", "fast", "--out", str(original)]
    assert settings.from_arguments(words[7:]) == BRIEF | KEEPING
    assert second["command"] == f"apexq resume {run.path} stop.frames=1000"
    apexq.report(run.path, tmp_path / "table.csv")
    (row,) = table(tmp_path / "table.csv")
    assert (row["preset"], row["version"]) == ("fast", first["versions"]["apexq"])
    assert first["hardware"]["cpu"] in row["hardware"] and second["command"] in row["command"]


def test_a_recorded_command_keeps_texts_as_texts_and_has_no_password():
    changes = {
        "wandb_project": "1e3",
        "objective.a": "null",
        "objective.b": "a: 'b' $c",
        "network.atoms": None,
    }
    command = Call([], {}, changes | {"redis_url": "redis://:secret@127.0.0.1:1"}).command()
    assert settings.from_arguments(shlex.split(command)[1:]) == changes | {"redis_url": "redis://127.0.0.1:1"}
