"""`eval`, `video`, `export` and `load_policy`, with a trained Pong policy."""

import json
import os
from dataclasses import replace
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import apexq
from actors.evaluator import Step
from apexq.playing.agent import Agent
from apexq.playing.evaluation import Values, play
from apexq_core.maths.statistics import mean_interval
from apexq_core.task import Outcome, Spec, Task
from tests.support.hosts import ROOT
from tests.support.runs import onnx_model
from tests.support.toys import tiny

PONG = ROOT / "tests/data/trained_pong"
EXACT = {"env.max_noops": 0, "eval.epsilon": 0, "learner.precision": "float32"}


def test_both_exports_choose_the_actors_actions_and_score_the_same_in_gymnasiums_wrappers(tmp_path):
    steps = []
    (score,) = play(Agent.of(PONG, EXACT, "best"), steps.append)
    policy, model = apexq.load_policy(PONG), onnx_model(PONG, tmp_path)
    env = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=0)
    env = gymnasium.wrappers.FrameStackObservation(env, 4, padding_type="zero")
    observation, total, actions, over = env.reset(seed=0)[0], 0, [], False
    while not over:
        actions.append(policy(observation))
        assert model.run(None, {"observations": observation[None]})[0].argmax() == actions[-1]
        observation, reward, over, _, _ = env.step(actions[-1])
        total += reward
    assert total == score >= 18
    assert actions == [step.action for step in steps] and len(set(actions)) > 3

    batch = np.random.default_rng(0).integers(256, size=(5, 4, 84, 84), dtype=np.uint8)
    assert model.run(None, {"observations": batch})[0] == pytest.approx(policy.q_values(batch), abs=1e-3)
    meanings = json.loads(model.get_modelmeta().custom_metadata_map["action_meanings"])
    assert meanings == policy.action_meanings == env.unwrapped.get_action_meanings()
    assert os.fsencode(Path(apexq.__file__).parents[1]) not in (tmp_path / "policy.onnx").read_bytes()
    for wrong, cause in ((batch / 255, "expected uint8"), (batch.transpose(0, 2, 3, 1), "of shape")):
        with pytest.raises(apexq.InputError, match=cause):
            policy(wrong)


@pytest.mark.parametrize(
    ("changes", "ended", "expected"),
    [
        ({}, True, [1.25, 0.5, 1]),
        ({"env.clip_rewards": False}, True, [5.5, 1, 2]),
        ({"env.life_loss_terminal": True}, True, [1, 0, 1]),
        ({"env.life_loss_terminal": True}, False, [1, 0]),  # the last state's return is not known
        ({}, False, []),
    ],
)
def test_the_monte_carlo_return_is_the_one_that_the_learner_estimates(changes, ended, expected):
    values, no = Values(tiny(changes | {"learner.gamma": 0.5}), Spec((8, 8), 1, 2)), np.array([False])
    before = Outcome(None, None, no, no, np.array([3]))
    for time, (reward, lives) in enumerate([(5, 3), (0, 2), (2, 2)]):
        after = Outcome(None, np.array([reward]), np.array([ended and time == 2]), no, np.array([lives]))
        values.add(Step(0, np.array([100.0, time]), 1, time, before, after))
        before = after
    count = len(expected)
    right = count and {"predicted": (count - 1) / 2, "monte_carlo": np.mean(expected), "states": count}
    assert values.means() == (pytest.approx(right) if right else None)


def test_the_interval_is_that_of_the_mean():
    scores = np.random.default_rng(1).normal(10, 3, 400)
    half = 1.96 * scores.std() / 20
    assert mean_interval(scores) == pytest.approx((scores.mean() - half, scores.mean() + half), abs=0.03)
    assert mean_interval([3]) is None


def test_a_filmed_game_is_the_game_that_the_agent_plays_even_with_sticky_actions():
    agent = Agent.of(PONG, {"env.sticky_actions": 0.25, "eval.max_episode_frames": 1600}, "best")
    game, plain, filmed = agent.task.film(1600), [], []

    class Filming(Task):
        spec = agent.task.spec

        def make(self, *_):
            return game

    def watch(step):
        filmed.append(step.after.frame.tobytes())
        grey = Image.fromarray(game.picture()).convert("L").resize((84, 84), Image.Resampling.BOX)
        assert (
            np.abs(np.asarray(grey, int) - step.after.frame[0])[16:80].max() < 110
        )  # no paddle is elsewhere
        assert (game._shown.reward, game._shown.terminated) == (step.after.reward, step.after.terminated)

    play(agent, lambda step: plain.append(step.after.frame.tobytes()))
    play(replace(agent, task=Filming()), watch)
    assert filmed == plain


@pytest.mark.parametrize("name", ["-my game.MP4", "new/pong.gif"])
def test_a_video_has_the_games_colours_and_a_frame_for_each_step(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert apexq.video(PONG, name, seconds=2)["env_steps"] == 30
    reader = imageio_ffmpeg.read_frames(tmp_path / name, output_params=["-fps_mode", "passthrough"])
    width, height = next(reader)["size"]
    frames = [np.frombuffer(each, np.uint8).reshape(height, width, 3) for each in reader]
    assert len(frames) == 30
    assert np.median(frames[-1][100:300, :320], axis=(0, 1)) == pytest.approx([144, 72, 17], abs=6)
    assert frames[-1][:, 320:].max() > 200
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("command", [apexq.video, apexq.export, apexq.report])
def test_a_command_that_fails_leaves_the_earlier_file_and_never_writes_another_kind(command, tmp_path):
    out = tmp_path / {apexq.video: "a.gif", apexq.export: "a.onnx", apexq.report: "a.html"}[command]
    out.write_text("mine")
    with pytest.raises(apexq.InputError, match="not a run folder"):
        command(tmp_path / "missing", out)
    with pytest.raises(apexq.InputError, match="--out should name a"):
        command(PONG, tmp_path / "config.yaml")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
