"""Slips with a run folder lose nothing."""

import itertools
import json
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import apexq
from apexq.storage import metrics_file, tensor_files
from apexq.storage.metrics_file import MetricsFile
from apexq.storage.run_folder import RunFolder
from tests.support.commands import APEXQ, without_privileges
from tests.support.roles import same
from tests.support.runs import contents, train, weights


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    train("CartPole-v1", path := tmp_path_factory.mktemp("original") / "run", {"stop.frames": 1500})
    return path


@pytest.fixture
def run(original, tmp_path):
    return RunFolder(shutil.copytree(original, tmp_path / "run"))


def state(run):
    files = {path.name: data for path, data in contents(run.checkpoints.path).items()}
    return files, run.settings(), run.auto(), list(run.metrics)


@pytest.mark.parametrize(
    "slip",
    [
        {"learner.gamma": 0.9},
        {"learner.n_step": 1},
        {"replay.capacity": 200},
        {"learner.lr": 10},
        {"checkpoint.replay": False},
    ],
    ids=str,
)
def test_undo_returns_to_before_a_resume_that_changed_settings(slip, run):
    before, size = state(run), run.summary()["replay_size"]
    for frames in (1700, 1900):  # a longer budget alone is not a change to undo
        apexq.resume(run.path, slip | {"stop.frames": frames, "checkpoint.keep": 1}, quiet=True)
    undone = weights(run.path)
    apexq.resume(run.path, undo=True, quiet=True)
    assert state(run) == before
    (kept,) = (run.path / "set-aside").iterdir()
    assert same(weights(kept), undone) and apexq.evaluate(kept, episodes=1)["scores"]
    assert apexq.resume(run.path, {"stop.frames": 1700}, quiet=True)["replay_size"] > size
    with pytest.raises(apexq.InputError, match="nothing to undo"):
        apexq.resume(run.path, undo=True)


def test_undo_goes_back_one_change_at_a_time_and_trains_on_and_a_mistake_undoes_nothing(run):
    for frames, lr in ((1700, 0.1), (1900, 0.2)):
        apexq.resume(run.path, {"stop.frames": frames, "learner.lr": lr}, quiet=True)
    before = contents(run.path)
    with pytest.raises(apexq.InputError, match="cannot change"):
        apexq.resume(run.path, {"network.hidden": 3}, undo=True)
    assert contents(run.path) == before
    for lr in (0.1, 0.001):
        assert apexq.resume(run.path, {"stop.frames": 2000}, undo=True, quiet=True)["frames"] >= 2000
        assert run.settings()["learner.lr"] == lr


@pytest.mark.parametrize("left_out", ["checkpoints", "update-*", "*.json*"])
def test_a_run_that_was_copied_without_its_checkpoints_is_refused(left_out, original, tmp_path):
    copy = shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns(left_out, "update-*"))
    before = contents(copy)
    with pytest.raises(apexq.InputError, match="would start from nothing"):
        apexq.resume(copy, {"stop.frames": 3000})
    assert contents(copy) == before


@pytest.mark.parametrize(
    "name",
    ["checkpoints/update-*", "checkpoints/replay/*", "checkpoints/best*", "checkpoints", "config.yaml"],
)
def test_a_file_that_may_not_be_read_is_named_and_nothing_changes(name, run):
    before, path = contents(run.path), max(run.path.glob(name))
    path.chmod(0)
    done = subprocess.run(
        [*without_privileges(), *APEXQ, "resume", run.path, "stop.frames=3000"],
        capture_output=True,
        text=True,
    )
    path.chmod(0o700)
    assert (done.returncode, done.stderr) == (2, f"apexq: cannot read {path}: Permission denied\n")
    assert contents(run.path) == before


def test_a_config_that_is_cut_off_anywhere_reads_as_the_checkpoints(run, capsys):
    whole, path = run.settings(), run.path / "config.yaml"
    text = path.read_bytes()
    for end in range(0, text.index(b"stall_seconds"), 11):
        path.write_bytes(text[:end])
        assert RunFolder(run.path).settings() == whole
    path.write_bytes(text[: text.index(b"target_period: 25") + 16])
    apexq.resume(run.path, {"stop.frames": 1700}, quiet=True)
    assert run.settings()["learner.target_period"] == 25 and "is cut short" in capsys.readouterr().err


def test_an_edit_of_the_config_is_shown_and_can_be_undone_and_a_typo_is_refused(run, capsys):
    text = (path := run.path / "config.yaml").read_text()
    path.write_text(text.replace("target_period:", "target_perod:"))
    with pytest.raises(apexq.InputError, match=r"did you mean learner\.target_period"):
        apexq.resume(run.path)
    path.write_text(text.replace("target_period: 25", "target_period: 7"))
    apexq.resume(run.path, {"stop.frames": 1700})
    assert "learner.target_period 25 -> 7" in capsys.readouterr().out
    apexq.resume(run.path, undo=True)
    assert path.read_text() == text


@pytest.mark.parametrize("slip", ["moved", "deleted", "emptied"])
def test_a_live_run_never_writes_into_the_run_that_takes_its_place(slip, original, tmp_path, monkeypatch):
    path, others = tmp_path / "runs/run", {}

    def meddle(saver):
        if saver._run.frames > 400 and not others:
            saver.start()
            assert not saver.busy_after(60) and saver.collect()
            if slip == "emptied":
                for each in path.iterdir():
                    each.rename(tmp_path / each.name)
                (tmp_path / ".lock").unlink()
            else:
                path.rename(tmp_path / "elsewhere")
            if slip == "deleted":
                (tmp_path / "elsewhere/.lock").unlink()
            others.update(contents(shutil.copytree(original, path, dirs_exist_ok=True)))

    monkeypatch.setattr("apexq.training.saver.Saver.start_if_due", meddle)
    summary = train("CartPole-v1", path, {"stop.frames": 1000})
    assert contents(path) == others
    (expected,) = [tmp_path / "elsewhere"] if slip == "moved" else tmp_path.glob("runs/run-rescued-*")
    assert summary["run"] == str(expected)
    monkeypatch.undo()
    assert (
        apexq.resume(expected, {"stop.frames": 1100}, quiet=True)["replay_size"]
        > summary["replay_size"]
        > 900
    )


def test_arrays_are_stored_right_whatever_their_strides(tmp_path):
    whole = np.arange(24.0).reshape(4, 6)
    arrays = {"turned": whole.T, "skipping": whole[::-1, ::2], "scalar": np.array(3.0)}
    tensor_files.save(tmp_path / "a", arrays, {})
    assert same(tensor_files.load(tmp_path / "a")[0], arrays)


@settings(deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(["plain", "evaluation", "torn"]), max_size=9),
    st.integers(0, 9),
    st.integers(1, 60),
    st.booleans(),
)
def test_metrics_are_searched_and_rewound_from_their_end(tmp_path_factory, kinds, limit, block, ends_well):
    lines = [None if kind == "torn" else {"at": at, kind: 1} for at, kind in enumerate(kinds)]
    path = tmp_path_factory.mktemp("metrics") / "metrics.jsonl"
    path.write_text("\n".join(json.dumps(line) if line else '{"at": ' for line in lines) + "\n" * ends_well)
    kept, file = [line for line in lines[:limit] if line], MetricsFile(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics_file, "BLOCK_BYTES", block + 1)
        assert (
            file.last(lambda line: line["at"] < limit, evaluation=True)
            == [None, *(each for each in kept if "evaluation" in each)][-1]
        )
        file.rewind(lambda line: line["at"] < limit)
    file.append({"at": 99})
    assert list(file) == [*kept, {"at": 99}]
    assert list(MetricsFile(path.with_suffix(".discarded.jsonl"))) == [line for line in lines[limit:] if line]


def test_a_resume_does_not_hold_the_metrics_in_memory(run):
    path = run.path / "metrics.jsonl"
    first, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(first * (40_000_000 // len(first)) + b"".join(rest))
    tracemalloc.start()
    try:
        apexq.resume(run.path, {"stop.frames": 1700}, quiet=True)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000 < 39_000_000 < path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [0, 1, 3, 2000])
def test_a_sample_of_the_metrics_has_both_ends_and_every_evaluation_is_found(count, tmp_path):
    metrics = MetricsFile(path := tmp_path / "metrics.jsonl")
    lines = [
        {"at": at, "evaluation": {"scores": [at] * (5000 if at == count - 1 else 9)}} for at in range(count)
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"at": 0, "evaluation": {"sco')
    sample = metrics.sampled(50)
    assert (sample[:1], sample[-1:]) == (lines[:1], lines[-1:]) and min(count, 2) <= len(sample) <= 50
    assert all(earlier["at"] < later["at"] for earlier, later in itertools.pairwise(sample))
    assert list(metrics.evaluations()) == [line["evaluation"] for line in lines]
