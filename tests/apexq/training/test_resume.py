"""Checkpoints and `resume`, on real games in one process."""

import json
import os
import shutil
from contextlib import closing

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import apexq
from apexq.environments.tasks import make_task
from apexq.runtime.keeper import Keeper
from apexq.runtime.serial import SerialSystem
from apexq.runtime.system import Snapshot
from apexq.settings import values as settings
from apexq.settings.machine import Machine
from apexq.settings.resolve import resolve
from apexq.settings.values import in_force
from apexq.storage import tensor_files
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from apexq.training import resuming
from learner.q_learning.learner import QLearner
from tests.support.hosts import ROOT
from tests.support.roles import same
from tests.support.runs import contents
from tests.support.toys import ScriptedTask, tiny

SMALL = {
    "runtime": "serial",
    "log_seconds": 1e-3,
    "learner.device": "cpu",
    "network.channels": [2, 2, 2],
    "network.hidden": 4,
    "actors.envs": 4,
    "actors.chunk_length": 16,
    "replay.capacity": 2000,
    "replay.warmup": 200,
    "learner.batch_size": 16,
    "learner.prefetch_samples": 32,
    "eval.episodes": 1,
    "eval.max_episode_frames": 40,
    "eval.time_share": 0,
    "stop.frames": 2000,
}
TOTALS = ("seconds", "frames", "env_steps", "updates", "samples")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run with two checkpoints, at 2,000 and 3,000 frames."""
    path = tmp_path_factory.mktemp("original") / "run"
    apexq.train("pong", SMALL, out=path, quiet=True)
    apexq.resume(path, {"stop.frames": 3000}, quiet=True)
    return path


@pytest.fixture
def run(original, tmp_path):
    return RunFolder(shutil.copytree(original, tmp_path / "moved"))


def resume(run, changes=None):
    """The summary, and the lines of metrics that the resumed run wrote."""
    before = list(run.metrics)
    summary = apexq.resume(run.path, {"stop.frames": 4400} | (changes or {}), quiet=True)
    lines = list(run.metrics)
    for key in TOTALS:
        assert [line[key] for line in lines] == sorted(line[key] for line in lines), key
    return summary, [line for line in lines if line not in before]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-len(data) // 3] ^= 1
    path.write_bytes(data)


def test_a_moved_run_goes_on_with_its_replay_counters_and_pace(run, capsys):
    before = run.summary()
    summary, lines = resume(run)
    assert 0 <= lines[0]["env_steps"] - before["env_steps"] <= 16 * 4
    assert lines[0]["replay_size"] >= before["replay_size"] > 600
    assert summary["frames"] >= 4400 and summary["samples"] == 16 * summary["updates"]
    assert summary["replay_ratio"] == pytest.approx(3, rel=0.1)
    assert (summary["run"], summary["status"]) == (str(run.path), "finished")
    assert run.settings()["stop.frames"] == 4400
    assert capsys.readouterr().err == ""


def test_a_restored_system_has_every_tensor_chunk_priority_and_random_number(tmp_path):
    config, task = tiny({"learner.average_updates": 20}), ScriptedTask([1, 0, -1, 0, 1])
    with closing(RunFolder.create(tmp_path, config)) as folder:
        keeper = Keeper(config, folder)
        first = SerialSystem(config, task, keeper=keeper)
        for _ in range(4):
            for _ in range(40):
                first.advance()
            keeper.save(first.sources(), lambda updates: Totals(updates=updates)).result()
        second = SerialSystem(config, task, Snapshot.starting(Totals(incarnation=0)), Keeper(config, folder))
    assert same(first.learner.state().arrays, second.learner.state().arrays)
    one, other = first.replay.cut(), second.replay.cut()
    assert one.oldest > 0 and one.random_state == other.random_state
    assert one.td_error == pytest.approx(other.td_error, rel=1e-5) and one.td_error.std() > 0.1
    saved, restored = first.replay.page(0, one.head), second.replay.page(0, other.head)
    assert saved.blocks.split() == restored.blocks.split() and np.array_equal(saved.rows, restored.rows)
    seeds = [seed for group in task.groups for seed in group.seeds]
    assert len(set(seeds)) == len(seeds) == 4


def test_only_new_chunks_are_written_and_evicted_ones_are_deleted(run):
    segments = run.checkpoints.path / "replay"
    before = contents(segments)
    summary, _ = resume(run)
    after = contents(segments)
    assert before.items() < after.items()
    assert sum(map(len, after.values())) < 1.05 * summary["replay_bytes"]
    resume(run, {"stop.frames": 14_000, "checkpoint.keep": 1})
    assert not contents(segments).keys() & after.keys()


@pytest.mark.parametrize(
    "changes",
    [
        {"actors.count": 3},
        {"replay.capacity": 400},
        {"replay.alpha": 1, "learner.lr": 1e-4},
        {"learner.decode": "sampling", "learner.average_updates": None},
    ],
    ids=str,
)
def test_settings_may_change_and_the_replay_stays(run, changes):
    before = run.summary()
    summary, lines = resume(run, changes)
    assert summary["updates"] > before["updates"] and changes.items() <= run.settings().items()
    assert summary["actors"] == changes.get("actors.count", 1)
    assert lines[0]["replay_size"] >= min(before["replay_size"], 350)


def test_samples_stay_a_true_total_when_the_batch_size_changes(run):
    before = run.summary()
    summary, _ = resume(run, {"learner.batch_size": 4})
    assert summary["samples"] - before["samples"] == 4 * (summary["updates"] - before["updates"]) > 0


@pytest.mark.parametrize("cause", ["deleted", "not saved", "another n_step"])
def test_without_its_replay_a_run_refills_it_before_any_update(run, cause, capsys):
    if cause == "deleted":
        shutil.rmtree(run.checkpoints.path / "replay")
    elif cause == "not saved":
        resume(run, {"checkpoint.replay": False, "stop.frames": 3100})
    updates = run.summary()["updates"]
    changes = {"learner.n_step": 2} if cause == "another n_step" else {}
    summary, lines = resume(run, changes | {"checkpoint.replay": True})
    assert {line["updates"] for line in lines if line["replay_size"] < 200} == {updates}
    assert 16 * (summary["updates"] - updates) == pytest.approx(3 * (summary["replay_size"] - 200), abs=64)
    assert capsys.readouterr().err.count("the replay ") == 1
    rows = run.checkpoints.segment(run.checkpoints.latest().replay.segments[0]).rows
    assert rows["version"][rows["span"] > 0].min() == updates  # the restored policy played them


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda path: os.truncate(path, 1000), lambda path: os.truncate(path, 0)]
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_it_is_used(run, damage, capsys):
    older, newer = run.checkpoints.files()
    damage(newer)
    played = apexq.evaluate(run.path, episodes=1, checkpoint="latest")
    assert older.name == f"update-{played['updates']:012d}.safetensors" and newer.exists()
    _, lines = resume(run, {"stop.frames": 2600})
    assert 2000 <= lines[0]["frames"] < 2400
    assert capsys.readouterr().err.count(f"{newer} is damaged") == 2
    assert newer.with_suffix(".damaged").exists() and run.checkpoints.latest().totals.env_steps < 750
    discarded = (run.path / "metrics.discarded.jsonl").read_text().splitlines()
    assert json.loads(discarded[-1])["frames"] >= 3000
    events = EventAccumulator(str(run.path), {"tensors": 0}).Reload()
    assert max(event.step for event in events.Tensors("frames")) == run.summary()["frames"]


def test_a_damaged_segment_costs_only_its_own_transitions(run, capsys):
    before, first = run.summary(), run.checkpoints.latest().replay.segments[0]
    flip_a_bit(run.checkpoints.path / f"replay/{first.name}.safetensors")
    _, lines = resume(run)
    assert 150 < lines[0]["replay_size"] < 400 and lines[0]["updates"] >= before["updates"]
    assert f"{first.name}.safetensors is damaged" in capsys.readouterr().err


def test_a_torn_line_and_partial_files_are_cleared_and_a_better_best_stays(run):
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write('{"seconds": 1')
    partial = run.checkpoints.path / ".update-000000099999.safetensors.partial"
    partial.touch()
    policy, score = run.checkpoints.best()
    run.checkpoints.save_best(policy, score._replace(mean=21), run.settings())
    summary, _ = resume(run)
    assert all(map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines()))
    assert not partial.exists()
    assert summary["best_evaluation"]["mean"] == 21 and run.checkpoints.best()[0].version == policy.version


def test_a_run_that_died_before_its_first_checkpoint_starts_again(run):
    for path in run.checkpoints.files():
        path.unlink()
    run.write_summary(run.summary() | {"status": "running"})
    before = (run.path / "metrics.jsonl").read_text()
    summary, _ = resume(run, {"stop.frames": 1000})
    assert (run.path / "metrics.discarded.jsonl").read_text() == before
    assert next(iter(run.metrics))["frames"] < 400 < summary["frames"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"env.id": "breakout"}, "env.id cannot change"),
        ({"env.id": "ALE/Pong-v5"}, "env.sticky_actions cannot change"),
        ({"network.hidden": 8}, "network.hidden cannot change"),
        ({"learner.optimizer": "rmsprop"}, "learner.optimizer cannot change"),
        ({"stop.frames": 2500}, "has reached stop.frames"),
        ({"learner.lrr": 1}, "did you mean learner.lr"),
    ],
)
def test_a_change_that_cannot_work_is_refused_by_name_and_nothing_is_touched(run, changes, cause):
    before = contents(run.path)
    with pytest.raises(apexq.InputError, match=cause):
        resume(run, changes)
    assert contents(run.path) == before


def test_a_finished_run_is_left_as_it_is(run):
    before = contents(run.path)
    for unchanged in ({}, {"stop.frames": 3000}):
        assert apexq.resume(run.path, unchanged, quiet=True)["status"] == "finished"
    assert contents(run.path) == before


def test_when_no_checkpoint_is_sound_nothing_is_touched(run):
    for path in run.checkpoints.files():
        flip_a_bit(path)
    before = contents(run.path)
    with pytest.raises(apexq.InputError, match="no checkpoint before it is sound"):
        resume(run)
    assert contents(run.path) == before


def test_a_later_format_is_refused_and_not_taken_for_damage(run):
    path = run.checkpoints.files()[-1]
    arrays, metadata = tensor_files.load(path)
    tensor_files.save(path, arrays, metadata | {"format": 99})
    with pytest.raises(apexq.InputError, match="has format 99"):
        resume(run)


def test_a_folder_that_is_in_use_is_refused(run):
    with closing(RunFolder(run.path)) as holder:
        holder.lock()
        with pytest.raises(apexq.InputError, match="in use"):
            resume(run)


@pytest.mark.parametrize("chosen", [{}, {"learner.device": "cuda", "actors.threads": 4}])
def test_a_run_is_fitted_to_each_machine_that_it_moves_to(chosen, tmp_path):
    gpu, laptop = Machine(16, 128 * 10**9, 80 * 10**9), Machine(2, 8 * 10**9)
    born = resolve("fast", [chosen], gpu)
    with closing(RunFolder.create(tmp_path, *born)) as folder:
        moved = resuming.resumed_settings(folder.settings(), folder.auto(), born.config, {}, laptop)
        folder.write_settings(*moved)
        back = resuming.resumed_settings(folder.settings(), folder.auto(), moved.config, {}, gpu)
    learner, actors = moved.config.learner, moved.config.actors
    assert (learner.device, learner.decode, actors.device, actors.count) == ("cpu", "sampling", "cpu", 1)
    assert (moved.config.network, moved.config.replay.capacity) == (born.config.network, 1_000_000)
    assert in_force(back.config) == in_force(born.config) and back.auto.keys() >= born.auto.keys()


@pytest.mark.gpu
def test_a_run_moves_to_the_gpu_and_back(run):
    for frames, device in ((4400, "cuda"), (5800, "cpu")):
        before = run.summary()
        summary, lines = resume(run, {"learner.device": device, "stop.frames": frames})
        assert summary["updates"] > before["updates"] and lines[0]["replay_size"] >= before["replay_size"]


@pytest.mark.parametrize(
    ("version", "updates", "q", "replay_size"),
    [
        (1, 9, [0.01599, -0.08306, -0.03544, -0.03235, -0.0323, 0.01356], 0),
        (2, 19, [-0.02915, -0.0932, -0.06231, -0.05532, -0.04486, -0.02357], 580),
        (3, 19, [-0.02915, -0.0932, -0.06231, -0.05532, -0.04486, -0.02357], 580),
    ],
)
def test_a_run_folder_of_each_format_evaluates_and_resumes(version, updates, q, replay_size, tmp_path):
    run = RunFolder(shutil.copytree(ROOT / f"tests/data/run_format_{version}", tmp_path / "run"))
    for choice in ("best", "latest"):
        result = apexq.evaluate(run.path, {"eval.max_episode_frames": 400}, episodes=1, checkpoint=choice)
        assert (result["game"], result["checkpoint"], result["updates"]) == ("pong", choice, updates)
    config, state = settings.validate(run.settings()), run.checkpoints.latest().learner
    learner = QLearner(config, make_task(config).spec)
    learner.load(state)
    assert same(learner.state().arrays, state.arrays)
    stack = (torch.arange(4 * 84 * 84) % 251).to(torch.uint8).view(1, 4, 84, 84)
    assert learner._rule.online(stack)[0].tolist() == pytest.approx(q, abs=1e-4)

    before, old_lines = run.summary(), list(run.metrics)
    summary, lines = resume(run, {"log_seconds": 1e-3, "eval.time_share": 0})
    assert list(run.metrics)[: len(old_lines)] == old_lines
    assert 0 <= lines[0]["env_steps"] - before["env_steps"] < 100
    assert 0 <= lines[0]["replay_size"] - replay_size < 100
    assert summary["updates"] > updates and summary["best_evaluation"]["mean"] >= before["eval_score"]
