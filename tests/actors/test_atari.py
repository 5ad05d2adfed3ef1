import ale_py
import numpy as np
import pytest

import apexq
from actors.actor import Actor
from actors.atari import AtariTask
from actors.evaluator import Evaluator
from apexq.environments.tasks import make_task
from apexq_core.networks.build import make_network
from apexq_core.task import Task
from benchmarks.replay import TEN_GAMES, bytes_per_transition
from tests.support.roles import random_weights
from tests.support.toys import tiny

SEEDS = np.array([1, 2], np.int32)


@pytest.mark.parametrize(
    ("name", "sticky"),
    [
        ("space_invaders", 0),
        ("SpaceInvaders", 0),
        ("space-invaders", 0),
        ("Space Invaders", 0),
        ("SpaceInvadersNoFrameskip-v4", 0),
        ("ALE/SpaceInvaders-v5", 0.25),
    ],
)
def test_every_spelling_is_one_game_at_four_frames_a_step(name, sticky):
    env = apexq.config(name).env
    assert (env.id, env.sticky_actions) == ("space_invaders", sticky)
    emulator = AtariTask(env).make(1, 1, 108_000)._env
    start = emulator.reset(seed=1)[1]["frame_number"]
    for _ in range(100):
        info = emulator.step(np.zeros(1, int))[-1]
    assert info["frame_number"] - start == 400


def test_sticky_actions_reach_the_emulator():
    def frames(name):
        games = AtariTask(apexq.config(name, {"env.max_noops": 0}).env).make(2, 1, 108_000)
        games.reset(SEEDS)
        for step in range(60):
            games.send(np.full(2, 2 + step % 2))
            yield games.recv().frame

    assert all(np.array_equal(*pair) for pair in frames("pong"))
    assert not all(np.array_equal(*pair) for pair in frames("ALE/Pong-v5"))


def test_the_actor_feeds_its_network_the_stacks_that_ale_would_give():
    config = tiny({"env.id": "breakout", "env.max_episode_frames": 80})
    task, fed, moves = make_task(config), [], []

    class Spy(Task):
        spec = task.spec

        def make(self, *arguments):
            games = task.make(*arguments)
            reset, send = games.reset, games.send
            games.reset = lambda seeds: reset(SEEDS)
            games.send = lambda actions: (moves.append(actions), send(actions))
            return games

    actor = Actor(config, Spy(), index=0)
    actor.load(random_weights(config, task, update=0))
    inputs = actor.online.inputs
    actor.online.inputs = lambda frames: (
        fed.append(frames.unflatten(0, (2, 4)).numpy().copy()) or inputs(frames)
    )
    for _ in range(70):
        actor.step()
    twin = ale_py.AtariVectorEnv(
        "breakout", 2, num_threads=1, max_num_frames_per_episode=80, use_fire_reset=False
    )
    expected = [twin.reset(seed=SEEDS)[0], *(twin.step(actions)[0] for actions in moves[:-1])]
    assert actor.stats().episodes == 6
    assert np.array_equal(fed, expected)


def test_rewards_are_true_and_a_lost_life_does_not_end_the_game():
    games, rng = AtariTask(apexq.config("space_invaders").env).make(1, 1, 108_000), np.random.default_rng(0)
    steps = [games.reset(SEEDS[:1])]
    while not steps[-1].terminated[0]:
        games.send(rng.integers(6, size=1))
        steps.append(games.recv())
    assert max(step.reward[0] for step in steps) >= 5
    assert {step.lives[0] for step in steps} >= {3, 2, 1}


@pytest.mark.parametrize("action", [-1, 6])
def test_an_action_out_of_range_is_an_error_not_a_hang(action):
    games = AtariTask(tiny().env).make(1, 1, 108_000)
    games.reset(SEEDS[:1])
    with pytest.raises(ValueError, match="from 0 to 5"):
        games.send(np.array([action]))


def test_a_policy_that_never_serves_is_cut_off_at_the_frame_cap():
    config = tiny({"env.id": "breakout", "eval.epsilon": 0, "eval.max_episode_frames": 2000})
    task = make_task(config)
    arrays = make_network(config, task.spec).arrays()
    arrays["advantage.bias"][0] = 100  # NOOP
    evaluator = Evaluator(config, task)
    evaluator.start(arrays, episodes=2)
    assert [evaluator.step() for _ in range(500)] == [None] * 499 + [[0, 0]]


@pytest.mark.slow
def test_replay_takes_under_500_bytes_a_transition():
    assert np.mean([bytes_per_transition(game, env_steps=1500, games=2) for game in TEN_GAMES]) < 500
