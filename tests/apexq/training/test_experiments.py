"""Warm starts, callbacks and curves."""

import runpy

import numpy as np
import pytest
import torch

import apexq
from apexq.storage.run_folder import RunFolder
from tests.support.hosts import ROOT
from tests.support.runs import BRIEF, QUICK, train, weights

SIGN = "tests.support.envs:Sign"
ATARI = QUICK | {"replay.warmup": 600, "stop.frames": 8000, "eval.episodes": 1, "eval.max_episode_frames": 40}


@pytest.fixture(scope="module")
def sign(tmp_path_factory):
    path = tmp_path_factory.mktemp("sign")
    assert train("Sign", path, {"stop.frames": 2000})["eval_score"] == 10
    return path


@pytest.mark.parametrize("runtime", ["serial", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_warm_start_plays_as_its_source_did_and_counts_from_nothing(runtime, sign, tmp_path):
    unchanged = {"init_from": str(sign), "learner.lr": 1e-12, "actors.epsilon": 1e-9}
    summary = train("Sign", tmp_path, unchanged | {"runtime": runtime})
    assert summary["eval_score"] == summary["train_score"] == 10 and summary["updates"]
    assert "kept every layer" in (tmp_path / "run.log").read_text()
    saved = weights(tmp_path)
    for name, array in RunFolder(sign).checkpoints.policy("best").weights.arrays.items():
        for role in ("online", "target", "average"):
            np.testing.assert_allclose(saved[f"{role}.{name}"], array, atol=1e-8)


def test_another_method_takes_the_layers_but_not_the_head(sign, tmp_path):
    train("Sign", tmp_path, {"init_from": str(sign)}, "ppo")
    kept, new = (tmp_path / "run.log").read_text().split("; new are ")
    assert "policy.encoder.0" in kept and "policy.advantage" in new


@pytest.mark.slow
def test_another_game_keeps_the_layers_that_fit_and_gets_its_own_centre(tmp_path):
    apexq.train("pong", ATARI, out=tmp_path / "pong", quiet=True)
    source = RunFolder(tmp_path / "pong").checkpoints.policy("best").weights.arrays
    changes = ATARI | {"init_from": str(tmp_path / "pong"), "learner.lr": 1e-12, "seed": 1}
    # Q*bert has six actions too, but other ones.
    for game, new in (("ALE/Pong-v5", set()), ("qbert", {"advantage", "centre"})):
        apexq.train(game, changes, out=(out := tmp_path / game[:3]), quiet=True)
        saved = weights(out)
        moved = [name for name in source if not np.allclose(saved[f"online.{name}"], source[name])]
        assert {name.partition(".")[0] for name in moved} == new
    assert "new are advantage, the input's centre" in (out / "run.log").read_text()


def test_a_source_that_is_missing_or_fits_nowhere_is_refused_before_a_folder_is_made(sign, tmp_path):
    for source, cause in ((tmp_path / "none", "init_from: .*none"), (sign, "none of its layers fits")):
        with pytest.raises(apexq.InputError, match=cause):
            train("Sign", tmp_path / "run", {"init_from": str(source), "network.hidden": 7})
    assert not (tmp_path / "run").exists()


def test_a_callback_sees_every_line_and_its_true_stops_a_run_that_can_go_on(tmp_path):
    lines = []

    def callback(line):
        lines.append(line)
        return "evaluation" in line

    changes = BRIEF | {"stop.frames": 10**7, "eval.every_frames": 500}
    del changes["eval.time_share"]
    summary = apexq.train(SIGN, changes, out=tmp_path, quiet=True, callback=callback)
    assert (summary["status"], summary["stopped_by"]) == ("finished", "callback")
    assert lines == list(RunFolder(tmp_path).metrics)[: len(lines)] and lines[-1]["evaluation"]["scores"]

    lines.clear()
    apexq.resume(tmp_path, {"stop.frames": summary["frames"] + 1000}, quiet=True, callback=lines.append)
    curves, scores = apexq.metrics(tmp_path), apexq.metrics(tmp_path, evaluations=True)
    assert curves["frames"][-1] == lines[-1]["frames"] >= summary["frames"] + 1000
    assert np.isnan(curves["eval_score"][0]) and curves["eval_score"][-1] == scores["mean"][-1]
    assert scores["frames"][0] // 500 == 1


def test_a_callback_that_raises_gets_its_error_back_once_the_run_is_saved(tmp_path):
    with pytest.raises(ZeroDivisionError):
        apexq.train(SIGN, BRIEF | {"stop.frames": 10**7}, out=tmp_path, quiet=True, callback=lambda _: 1 / 0)
    assert apexq.status(tmp_path)["stopped_by"] == "callback" and weights(tmp_path)


def test_a_policy_is_its_module_through_which_gradients_pass():
    policy = apexq.load_policy(ROOT / "tests/data/trained_pong")
    frames = torch.full((1, 4, 84, 84), 90.0, requires_grad=True)
    (q := policy.module(frames)).max().backward()
    assert frames.grad.any()
    np.testing.assert_allclose(policy.q_values(np.full((4, 84, 84), 90)), q.detach()[0], atol=1e-6)


@pytest.mark.slow
def test_the_optuna_example_prunes_a_poor_trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/tune.py"))
    study = example["new_study"]()
    for lr in (1e-3, 1e-3, 1e-7):
        study.enqueue_trial({"learner.lr": lr, "learner.n_step": 7})
    study.optimize(example["objective"], n_trials=3)
    good, _, poor = study.trials
    assert (good.state.name, poor.state.name) == ("COMPLETE", "PRUNED") and good.value > poor.value
    assert apexq.status(poor.user_attrs["run"])["stopped_by"] == "callback"
