"""Structured observations, masks, arguments, installed packages, and Atari's variations."""

import gymnasium
import numpy as np
import pytest
import torch

import apexq
from actors.actor import Actor
from apexq.environments.tasks import make_task
from apexq.playing.protocol import described
from apexq.storage.run_folder import RunFolder
from apexq_core.messages import Version, Weights
from apexq_core.task import ILLEGAL
from tests.support import envs
from tests.support.runs import QUICK, onnx_model, resolved, train

LEARN = {"stop.frames": 3000}
slow = pytest.mark.slow


@pytest.mark.parametrize("part", ["picture", "class", "classes", "number"])
def test_each_part_of_a_nested_observation_reaches_the_network(part, tmp_path):
    assert train("Nested", tmp_path, LEARN | {"env.kwargs.part": part})["eval_score"] == 10
    assert "text is left out of the observations: ['mission']" in (tmp_path / "run.log").read_text()
    env, policy = envs.Nested(part), apexq.load_policy(tmp_path)
    seen, answers = zip(*((env.reset(seed=seed)[0], env.answer) for seed in range(12)), strict=True)
    assert [policy(each) for each in seen] == policy(list(seen)).tolist() == list(answers)


@slow
def test_a_nested_observation_plays_alike_in_the_roles_in_python_and_in_onnx(tmp_path):
    train("Nested", run := tmp_path / "run")
    policy, config = apexq.load_policy(run), apexq.config(config=run / "config.yaml")
    seen = gymnasium.vector.SyncVectorEnv([envs.Nested] * 3).reset(seed=0)[0]
    frames = make_task(config).make(3, 1, 9).reset(np.arange(3)).frame
    q = policy.module.network(torch.from_numpy(frames)[:, None]).numpy()
    np.testing.assert_allclose(policy.q_values(seen), q, atol=1e-6)
    inputs = {f"observations.rest.{place}": each for place, each in enumerate(seen["rest"])}
    (exported,) = onnx_model(run, tmp_path).run(None, inputs | {"observations.picture": seen["picture"]})
    np.testing.assert_allclose(exported, q, atol=1e-5)
    with pytest.raises(apexq.InputError, match=r"without the \['picture'\]"):
        policy({"rest": seen["rest"]})


def test_a_stack_of_colour_frames_is_learned(tmp_path):
    assert train("colour_stack", tmp_path, LEARN)["eval_score"] == 10


@pytest.mark.parametrize(
    ("game", "preset", "changes"),
    [
        ("masked_in_info", "fast", {}),
        ("Masked", "fast", {"learner.td_lambda": 0.5}),
        ("Masked", "ppo", {}),
        *(pytest.param("Masked", each, {}, marks=slow) for each in ("dqn", "apex", "rainbow", "trpo")),
    ],
)
def test_no_illegal_action_is_played_or_bootstrapped_from(game, preset, changes, tmp_path):
    summary = train(game, tmp_path, LEARN | changes, preset)
    assert summary["updates"] and not summary["env_errors"] and -6 < summary["mean_q"] < 1
    policy = apexq.load_policy(tmp_path)
    assert [policy([1.0], mask) for mask in ([1, 0, 0], {"action_mask": [0, 1, 0]})] == [0, 1]
    with pytest.raises(apexq.InputError, match="needs the legal actions"):
        policy([1.0])


@slow
def test_a_masked_run_is_exported_evaluated_and_filmed(tmp_path):
    train("Masked", run := tmp_path / "run", LEARN)
    inputs = {"observations": np.ones((1, 1), np.float32), "action_mask": np.array([[True, False, True]])}
    assert (onnx_model(run, tmp_path).run(None, inputs)[0] == ILLEGAL).tolist() == [[False, True, False]]
    assert apexq.evaluate(run)["mean"] == apexq.video(run, tmp_path / "game.gif")["score"] == 0


@slow
@pytest.mark.parametrize(
    ("game", "episodes", "score"),
    [
        ("Blackjack-v1", 2000, -0.12),  # random play scores -0.4
        ("Taxi-v4", 30, 5),
        ("MiniGrid-Empty-5x5-v0", 3, 0.9),
        ("MinAtar/Breakout-v1", 30, 2),  # random play scores 0.5
    ],
)
def test_public_tasks_are_learned_under_the_defaults(game, episodes, score, tmp_path):
    changes = {"stop.score": score, "eval.confirm_episodes": episodes, "eval.every_frames": 4000}
    changes |= {"stop.frames": 100_000, "eval.episodes": 3}
    assert apexq.train(game, QUICK | changes, out=tmp_path, quiet=True)["stopped_by"] == "score"


def test_arguments_reach_an_id_and_a_wrong_one_is_named():
    config = apexq.config("FrozenLake-v1", {"env.kwargs": {"map_name": "8x8"}})
    assert len(make_task(config).spec.observation.classes) == 64
    with pytest.raises(apexq.InputError, match="map_nmae"):
        apexq.config("FrozenLake-v1", {"env.kwargs.map_nmae": "8x8"})


@pytest.mark.parametrize("runtime", ["serial", pytest.param("ray", marks=slow)])
def test_a_function_that_no_import_finds_is_a_game(runtime, tmp_path):
    def make():
        return gymnasium.wrappers.TransformReward(envs.Once(), lambda reward: 7)

    changes = QUICK | {"runtime": runtime, "stop.frames": 300, "env.shaping": lambda reward: -reward}
    assert apexq.train(make, changes, out=tmp_path / "run", quiet=True)["eval_score"] == 7
    assert apexq.evaluate(tmp_path / "run", episodes=1)["value"]["monte_carlo"] == -7
    with pytest.raises(apexq.InputError, match="define that function in a module"):
        apexq.sweep(make, out=tmp_path / "sweep")


def test_sizes_follow_the_kind_of_task():
    vector, image, wrapped, waiting = (
        resolved(f"env.id=tests.support.envs:{name}", preset="rainbow")
        for name in ("Sign", "Picture", "wrapped_pong", "Waiting")
    )
    atari = resolved("env.id=pong", preset="rainbow")
    assert vector.network.hidden < image.network.hidden and vector.stop.frames < image.stop.frames
    assert (wrapped.network, wrapped.learner.lr) == (atari.network, atari.learner.lr)
    assert vector.actors.count == 1 < 2 < waiting.actors.count


def test_numbers_of_info_are_logged(tmp_path):
    summary = train("Telling", tmp_path, {"env.log_info": ["asked", "absent"]})
    assert (summary["info_asked"], summary["info_absent"]) == (10, None)


def played(changes, game="space_invaders", steps=150):
    games = make_task(apexq.config(game, {"env.max_noops": 0} | changes)).make(1, 1, 10_000)
    seen = [games.reset(np.zeros(1, np.int32))]
    for step in range(steps):
        games.send(np.array([step // 9 % 4]))
        seen.append(games.recv())
    return np.concatenate([each.frame for each in seen]).astype(int), sum(each.reward.item() for each in seen)


def test_single_consoles_show_what_the_vector_emulator_does_and_a_mode_or_difficulty_shows():
    (usual, score), (alone, its_score) = played({}), played({"env.mode": 0})
    assert score == its_score > 0 and np.abs(usual - alone)[1:].max() <= 1
    assert all(np.abs(played({key: 1})[0] - usual).max() > 20 for key in ("env.mode", "env.difficulty"))
    with pytest.raises(apexq.InputError, match=r"env\.mode=99: space_invaders has 0, 1"):
        played({"env.mode": 99})


@pytest.mark.parametrize("shaping", ["bonus", "by_memory"])
def test_shaped_rewards_are_learned_from(shaping):
    changes = {"env.shaping": f"tests.support.envs:{shaping}", "env.clip_rewards": False, "actors.envs": 1}
    config = apexq.config("pong", QUICK | changes)
    actor = Actor(config, make_task(config), 0)
    actor.load(Weights(Version(0, 0), actor.online.arrays()))
    rows = np.concatenate([chunks.rows[0] for _ in range(300) if (chunks := actor.step())])
    assert set(rows["reward"][rows["span"] > 0]) - {0, 2} == {-2 if shaping == "bonus" else 1}


@slow
@pytest.mark.parametrize("preset", ["fast", "ppo"])
def test_atari_trains_under_all_variations_with_true_scores_and_a_protocol_that_names_them(preset, tmp_path):
    changes = {"env.full_actions": True, "env.mode": 1, "env.difficulty": 1, "env.ram": True}
    changes |= {"env.shaping": "tests.support.envs:by_memory", "eval.episodes": 1, "stop.frames": 20_000}
    summary = apexq.train("pong", QUICK | changes, preset=preset, out=tmp_path, quiet=True)
    assert summary["updates"] and summary["eval_score"] < -10
    protocol = described(apexq.evaluate(tmp_path, episodes=1)["protocol"])
    assert all(each in protocol for each in ("18 actions", "mode 1", "difficulty 1", "RAM", "by_memory"))
    assert apexq.load_policy(tmp_path).q_values(np.zeros(128, np.uint8)).shape == (18,)
    assert RunFolder(tmp_path).settings()["env.max_noops"] == 30
