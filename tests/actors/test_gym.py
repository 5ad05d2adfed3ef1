"""What environments give, and what happens when they raise."""

import re

import numpy as np
import pytest
from gymnasium import spaces

import apexq
from actors.actor import Actor
from actors.evaluator import Evaluator
from actors.gym import GymTask
from actors.gym_contract import spec_of
from apexq_core.chunk import Codec, Layout
from apexq_core.messages import Version, Weights
from tests.support.envs import Sign, giving
from tests.support.roles import random_weights, same
from tests.support.runs import train, weights
from tests.support.toys import tiny

BYTES = spaces.Box(0, 255, (4, 6, 3), np.uint8)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ("one_instance", "the same environment twice"),
        ("FloatsAsBytes", "where its space says whole numbers from 0 to 255"),
        ("normalized", "Remove it: apexq scales features itself"),
        (giving(BYTES, shown=np.full(BYTES.shape, 300)), "observations from 300 to 300"),
        (
            giving(BYTES, shown=np.zeros((3, 4, 6), np.uint8)),
            "shape (3, 4, 6), where its space says (4, 6, 3)",
        ),
        (giving(spaces.Discrete(3), shown=3), "whole numbers from 0 to 2"),
        (giving(shown={"x": 1}), "as an observation, not numbers"),
        (giving(shown=[1e300]), "an infinite value in an observation"),
        (
            giving(step=lambda seen, reward, ended, _, info: (seen, reward, ended, info)),
            "not Gymnasium's (obs",
        ),
        (giving(step=lambda seen, _, *rest: (seen, None, *rest)), "None as a reward"),
        (giving(step=lambda seen, _, *rest: (seen, np.nan, *rest)), "a NaN as a reward"),
        (giving(step=lambda seen, _, *rest: (seen, [1, 2], *rest)), "[1, 2] as a reward, not one number"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_would_train_to_chance_is_refused_with_its_cause(odd, cause, register, tmp_path):
    with pytest.raises(apexq.InputError, match=re.escape(cause)):
        train(odd if isinstance(odd, str) else register(odd), tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_a_rare_nan_is_laid_to_the_environment_and_the_run_is_saved(tmp_path):
    with pytest.raises(apexq.RunError, match=r"^the environment gave a NaN in an observation$"):
        train("Gaps", tmp_path, {"stop.frames": 100_000})
    assert all(np.isfinite(each).all() for each in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("game", "preset", "score"),
    [
        ("TinyFeatures", "fast", 10),
        ("TinyFeatures", "ppo", 10),
        ("array_reward", "fast", 10),
        ("Faint", "fast", 10),
        ("small_rewards", "fast", 2**-14),
        ("big_rewards", "rainbow", 1000),
    ],
)
def test_units_and_wrappings_do_not_matter(game, preset, score, tmp_path):
    changes = {"stop.frames": 6000} if preset == "ppo" else {"stop.frames": 3000, "learner.n_step": 1}
    assert train(game, tmp_path, changes, preset)["eval_score"] == score


def test_an_environment_that_raises_now_and_then_is_replaced_and_counted(tmp_path, capsys):
    summary = train("Flaky", tmp_path, {"stop.frames": 4000, "learner.n_step": 1, "eval.episodes": 200})
    assert summary["evaluation"]["scores"] == [10] * 200  # no episode that an error ended is among them
    assert 2 <= summary["env_errors"] <= 20 and summary["restarts"] == 0
    assert "raised ConnectionError: the simulator went away" in capsys.readouterr().err


def test_errors_with_no_progress_between_them_end_the_run(tmp_path):
    with pytest.raises((apexq.InputError, apexq.RunError), match="the last step is broken"):
        train("NeverEnds", tmp_path)


class Numbered(Sign):
    """Shows the step's number, pays 1, and raises in its fourth step."""

    def show(self):
        return np.array([self.asked], np.float32)

    def step(self, action):
        assert self.asked < 3
        return super().step(action)[0], 1, False, False, {}


@pytest.mark.parametrize("n", [1, 3])
def test_the_step_that_raised_is_no_transition_and_the_one_before_it_bootstraps(n):
    config = tiny({"actors.envs": 1, "learner.n_step": n, "learner.gamma": 0.5})
    task = GymTask(Numbered, spec_of(Numbered()), retries=100)
    actor, layout, found = Actor(config, task, 0), Layout.of(config, 1), []
    actor.load(Weights(Version(0, 1), actor.online.arrays()))
    for chunks in filter(None, (actor.step() for _ in range(41))):
        Codec().decode(chunks.blocks.data, frames := np.empty((layout.frames, 4), np.uint8))
        shown = frames.view(np.float32)[:, 0].tolist()
        found += [
            (shown[at], shown[at + row["span"]], row["discount"])
            for at, row in enumerate(chunks.rows[0])
            if row["span"]
        ]
    episode = [(step, min(step + n, 3), 0.5 ** min(n, 3 - step)) for step in range(3)]
    assert found[:18] == episode * 6
    assert (actor.stats().env_steps, actor.stats().env_errors, actor.stats().episodes) == (30, 10, 0)


def test_an_episode_that_errors_keep_ending_counts_as_cut_off():
    config, task = tiny(), GymTask(Numbered, spec_of(Numbered()), retries=100)
    evaluator = Evaluator(config, task)
    evaluator.start(random_weights(config, task).arrays, episodes=1)
    assert [evaluator.step() for _ in range(20)] == [None] * 19 + [[3]]


def test_every_environment_is_closed_by_every_command(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTED", str(counted := tmp_path / "counted"))
    counted.mkdir()
    train("Counted", tmp_path / "run")
    apexq.evaluate(tmp_path / "run", episodes=3)
    assert apexq.video(tmp_path / "run", tmp_path / "film.gif")["env_steps"] == 10
    assert [path.read_text() for path in counted.iterdir()] == ["closed"] * (2 + 4 + 10 + 3 + 1)


def test_a_registered_environment_that_cannot_draw_is_filmed_by_its_observations(register, tmp_path):
    train(register(Sign), tmp_path / "run")
    assert apexq.video(tmp_path / "run", tmp_path / "film.mp4")["env_steps"] == 10


def test_global_generators_repeat_whatever_evaluations_draw_and_are_given_back(tmp_path):
    apexq.config("tests.support.envs:Global")  # the first look at an environment draws too
    for name, share in (("a", 0), ("b", 1)):
        np.random.seed(share)
        train("Global", tmp_path / name, {"eval.time_share": share})
        assert np.random.random() == np.random.RandomState(share).random()
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert apexq.evaluate(tmp_path / "a") == apexq.evaluate(tmp_path / "a")


def test_training_and_eval_agree_on_an_environment_that_remembers_its_episodes(tmp_path):
    summary = train("Practised", tmp_path, {"eval.every_frames": 200})
    assert summary["best_evaluation"]["mean"] == apexq.evaluate(tmp_path)["mean"] == 1
