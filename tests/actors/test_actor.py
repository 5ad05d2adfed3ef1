import numpy as np
import pytest
import torch

from actors.actor import Actor
from actors.evaluator import Evaluator
from actors.exploration import epsilons
from apexq_core.seeds import Stream
from tests.support.roles import play, random_weights
from tests.support.toys import SHAPE, ScriptedTask, tiny


def stack_at(frames, time):
    return np.stack(
        [frames[at] if at >= 0 else np.zeros(SHAPE, np.uint8) for at in range(time - 3, time + 1)]
    )


@pytest.mark.parametrize("chunk_length", [1, 3, 16])
@pytest.mark.parametrize("n", [1, 3, 5])
@pytest.mark.parametrize("length", [1, 2, 8])
def test_an_episode_of_t_steps_gives_t_transitions_within_it(length, n, chunk_length):
    task = ScriptedTask([0] * length)
    _, found = play({"learner.n_step": n, "actors.chunk_length": chunk_length}, task, steps=60)
    expected = [
        (stack_at(frames, time), stack_at(frames, min(time + n, length)))
        for frames in task.games[0].episodes[:4]
        for time in range(length)
    ]
    assert np.array_equal([each[2:] for each in found[: 4 * length]], expected)


@pytest.mark.parametrize(
    ("truncate", "discounts"), [(False, [0.125, 0, 0, 0]), (True, [0.125, 0.125, 0.25, 0.5])]
)
def test_returns_and_discounts_reach_the_chunk(truncate, discounts):
    task = ScriptedTask([0.125, 0.25, 0.375, 0.5], truncate=truncate)  # 1, 2, 3, 4, within the clipping
    _, found = play({"learner.gamma": 0.5}, task, steps=20)
    assert [row["reward"] * 8 for row, *_ in found[:4]] == [2.75, 4.5, 5, 4]
    assert [row["discount"] for row, *_ in found[:4]] == discounts
    assert np.array_equal(found[3][3][-1], task.games[0].episodes[0][-1])  # not the reset frame


@pytest.mark.parametrize(
    ("terminal", "rewards", "discounts"), [(False, [2, 1], [1, 0]), (True, [1, 1], [0, 0])]
)
def test_each_step_is_clipped_and_the_score_is_of_the_whole_game(terminal, rewards, discounts):
    task = ScriptedTask([5, 0, 30, 0], lose_life_at=2)
    actor, found = play({"learner.gamma": 1, "env.life_loss_terminal": terminal}, task, steps=14)
    assert (actor.stats().episodes, actor.stats().scores) == (2, [35])
    assert [found[at][0]["reward"] for at in (0, 2)] == rewards
    assert [found[at][0]["discount"] for at in (0, 2)] == discounts


@pytest.mark.parametrize(("double", "target_pass"), [(True, True), (False, True), (True, False)])
def test_first_priorities_are_n_step_td_errors(double, target_pass):
    task = ScriptedTask([1, 0, -1, 0, 1, 1], truncate=True)
    overrides = {"learner.double": double, "actors.target_pass": target_pass, "network.input_scale": 50}
    actor, found = play(overrides, task, steps=40)
    assert len(found) > 20
    for row, td_error, *states in found:
        stacks = torch.tensor(np.stack(states))
        q, next_q = actor.online(stacks)
        priced = (actor.target if target_pass else actor.online)(stacks)[1]
        value = priced[next_q.argmax()] if double else priced.max()
        expected = row["reward"] + row["discount"] * value.item() - q[int(row["action"])].item()
        assert td_error == pytest.approx(expected, abs=1e-5)


def test_the_ladder_spans_the_games_of_all_actors():
    config = tiny({"actors.count": 2, "actors.envs": 4})
    even, odd = (Actor(config, ScriptedTask([0]), index).epsilons for index in range(2))
    assert even == pytest.approx([0.4, 0.064, 0.01024, 0.0016384])
    assert odd == pytest.approx([0.16, 0.0256, 0.004096, 0.00065536])
    assert epsilons(tiny({"actors.envs": 1}).actors, 0, 0).tolist() == [0.4]


def test_live_games_explore_at_their_own_rates():
    config, task = tiny({"actors.envs": 8}), ScriptedTask([0] * 50)
    weights = random_weights(config, task)
    weights.arrays["advantage.bias"][0] = 100  # action 0 is always the greedy one
    actor = Actor(config, task, index=0)
    actor.load(weights)
    explored = np.zeros(8)
    for _ in range(1500):
        actor.step()
        explored += task.groups[0].actions != 0
    expected = 1500 * 0.4 ** np.arange(1, 9) * 2 / 3
    assert (abs(explored - expected) < 4 * np.sqrt(expected) + 1).all()


def test_annealed_epsilon_follows_the_whole_run():
    changes = {"actors.exploration": "anneal", "actors.epsilon": 1, "actors.anneal_env_steps": 1000}
    actor = Actor(tiny(changes), ScriptedTask([0]), index=0)
    for env_steps, epsilon in [(0, 1), (500, 0.55), (5000, 0.1)]:
        actor.anneal(env_steps)
        assert actor.epsilons == pytest.approx([epsilon] * 2)


def test_seeds_differ_over_runs_actors_games_restarts_and_evaluators():
    task = ScriptedTask([0])
    for seed in (0, 1):
        config = tiny({"seed": seed, "actors.count": 3, "actors.envs": 4})
        for index, incarnation in np.ndindex(3, 2):
            Actor(config, task, index, incarnation)
        for stream in (Stream.EVALUATOR, Stream.EVAL_COMMAND):
            Evaluator(config, task, stream).start(random_weights(config, task).arrays, episodes=4)
    seeds = [seed for group in task.groups for seed in group.seeds]
    assert len(set(seeds)) == len(seeds) == 2 * (24 + 8)


@pytest.mark.parametrize("threads", [1, 3])
def test_evaluation_does_not_favour_short_episodes(threads, monkeypatch):
    monkeypatch.setattr("actors.evaluator.MAX_LANES", 2)
    config, task = tiny({"eval.threads": threads}), ScriptedTask([0] * 10, [0] * 999 + [100])
    evaluator = Evaluator(config, task)
    evaluator.start(random_weights(config, task).arrays, episodes=4)
    while (scores := evaluator.step()) is None:
        pass
    assert scores == [0, 100, 0, 100]
