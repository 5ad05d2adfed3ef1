"""The whole system, in one process."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import apexq
from apexq.runtime.serial import SerialSystem
from apexq.storage.run_folder import RunFolder
from tests.support.roles import same
from tests.support.runs import CORRIDOR, q_error, run, train
from tests.support.toys import TINY, CorridorTask, ScriptedTask, tiny

PLAIN = {"learner.double": False, "network.dueling": False, "replay.prioritized": False}


@pytest.mark.parametrize(
    ("switches", "learns"), [({}, True), (PLAIN, True), ({"learner.target_period": 10**6}, False)]
)
def test_the_system_learns_the_exact_q_table(switches, learns, tmp_path):
    config = tiny(CORRIDOR | switches)
    run(config, CorridorTask(), tmp_path)
    error = q_error(config, tmp_path)
    assert error < 0.02 if learns else error > 0.2


@pytest.mark.parametrize("actors", [1, 4, 16])
@pytest.mark.parametrize(
    ("warmup", "batch_size", "chunk_length", "ratio"),
    [(1, 64, 1, 16), pytest.param(256, 256, 256, 4, marks=pytest.mark.slow), (100, 3, 7, 0.3)],
)
def test_awkward_sizes_progress_and_hold_the_ratio(actors, warmup, batch_size, chunk_length, ratio):
    changes = {"actors.count": actors, "actors.chunk_length": chunk_length, "learner.batch_size": batch_size}
    config = tiny(changes | {"replay.warmup": warmup, "replay.ratio": ratio, "actors.envs": 4})
    system = SerialSystem(config, CorridorTask())
    slack = system.replay.pacer.slack + max(batch_size, ratio * chunk_length)
    for _ in range(5000):
        now = system.advance()
        if now.learner.updates * batch_size > 25 * slack:
            break
    assert now.learner.updates * batch_size / (now.replay.inserted - warmup) == pytest.approx(ratio, rel=0.05)


def test_a_serial_run_repeats_from_its_seed(tmp_path):
    states = []
    for name, seed, share in (("a", 0, 0), ("b", 0, 1), ("c", 1, 0)):
        run(
            tiny({"seed": seed, "stop.frames": 800, "eval.time_share": share}),
            CorridorTask(),
            tmp_path / name,
        )
        states.append(RunFolder(tmp_path / name).checkpoints.latest().learner.arrays)
    assert same(states[0], states[1])
    assert not same(states[0], states[2])


def test_a_score_stops_the_run_only_once_fresh_games_confirm_it(tmp_path):
    changes = {"stop.frames": 2000, "stop.score": 5, "eval.episodes": 1, "eval.confirm_episodes": 4}
    config = tiny(changes | {"actors.envs": 4, "eval.time_share": 1})
    lucky = run(config, ScriptedTask([9], [1], [1], [1]), tmp_path / "lucky")
    assert (lucky["stopped_by"], lucky["eval_score"]) == ("frames", 3)
    good = run(config, ScriptedTask([9], [4], [4], [3]), tmp_path / "good")
    assert (good["stopped_by"], good["best_evaluation"]["scores"]) == ("score", [9, 4, 4, 3])
    best, _ = RunFolder(tmp_path / "good").checkpoints.best()
    assert best.version.update == good["evaluation"]["updates"]


def test_training_does_not_wait_for_an_endless_evaluation():
    system = SerialSystem(tiny(), ScriptedTask([0] * 10**6))
    system.evaluate(system.policy(), episodes=1)
    for _ in range(40):
        updates = system.advance().learner.updates
    assert updates > 10
    assert system.played() is None


def test_a_diverging_run_fails_with_the_cause_and_saves_no_bad_weights(tmp_path):
    good = train("CartPole-v1", tmp_path)
    with pytest.raises(apexq.RunError, match="not finite"):
        apexq.resume(
            tmp_path, {"learner.lr": 1e30, "checkpoint.every_seconds": 1e-6, "stop.frames": 9000}, quiet=True
        )
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "failed"
    assert RunFolder(tmp_path).checkpoints.latest().totals.updates >= good["updates"] > 0
    for path in RunFolder(tmp_path).checkpoints.files():
        assert all(np.isfinite(array).all() for array in load_file(path).values())


def test_only_the_latest_checkpoints_are_kept(tmp_path):
    changes = {"stop.frames": 800, "checkpoint.every_seconds": 1e-6, "checkpoint.keep": 2}
    summary = run(tiny(changes), CorridorTask(), tmp_path)
    names = sorted(path.name for path in (tmp_path / "checkpoints").glob("*.safetensors"))
    assert (len(names), names[0], names[2]) == (
        3,
        "best.safetensors",
        f"update-{summary['updates']:012d}.safetensors",
    )


@pytest.mark.parametrize("preset", ["fast", "apex", "dqn"])
def test_every_preset_trains_and_evaluates_from_python(preset, tmp_path):
    small = {key: value for key, value in TINY.items() if key.startswith(("runtime", "actors", "replay"))}
    small |= {"learner.batch_size": 8, "stop.frames": 300, "eval.episodes": 1, "eval.max_episode_frames": 200}
    summary = apexq.train("Boxing", small, preset=preset, out=tmp_path, quiet=True)
    assert summary["updates"] > 0
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert len(apexq.evaluate(summary["run"], episodes=2)["scores"]) == 2


def test_runs_started_in_the_same_second_get_their_own_folders(tmp_path):
    assert len({RunFolder.create_under(tmp_path, tiny()).path for _ in range(3)}) == 3
