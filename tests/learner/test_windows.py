"""λ-returns over windows of the replay."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from actors.actor import Actor
from apexq.runtime.serial import SerialSystem
from apexq_core.maths.returns import lambda_returns
from apexq_core.messages import Request
from learner.q_learning.windows import Choices
from replay_server.role import make_server
from replay_server.store import Store
from tests.support.roles import random_weights, transitions
from tests.support.toys import DEFAULT_PARTS, Corridor, CorridorTask, ScriptedTask, bare_chunks, tiny

WINDOWS = {"learner.td_lambda": 0.5, "learner.window": 4, "actors.chunk_length": 6}


@pytest.mark.parametrize(
    ("td_lambda", "acted", "discount", "expected"),
    [
        (0, [1, 1, 1], [0.5, 0.5, 0.5], [11, 17, 23]),
        (1, [1, 1, 1], [0.5, 0.5, 0.5], [7.75, 13.5, 23]),
        (0.5, [1, 1, 1], [0.5, 0.5, 0.5], [9.8125, 15.25, 23]),
        (0.5, [1, 1, 1], [0.5, 0, 0.5], [6.5, 2, 23]),  # a lost life
        (0.5, [1, 0, 1], [0.5, 0.5, 0.5], [11, 20, 23]),  # cut off: the second row is a last frame
    ],
)
def test_returns_by_hand(td_lambda, acted, discount, expected):
    reward, discount, value, acted = (
        np.array(each, float)[:, None] for each in ([1, 2, 3], discount, [99, 20, 30, 40], acted)
    )
    assert lambda_returns(reward, discount, value, acted, td_lambda)[:, 0].tolist() == expected


def test_lambda_moves_with_the_updates():
    learner = tiny(WINDOWS | {"learner.td_lambda_final": 0.1, "learner.td_lambda_updates": 100}).learner
    assert [learner.lambda_at(at) for at in (0, 50, 100, 999)] == pytest.approx([0.5, 0.3, 0.1, 0.1])


def test_a_window_is_drawn_by_the_sum_of_its_masses_and_weighted_back():
    store = Store(slots=2, chunk_length=3, alpha=0.5)
    store.insert(bare_chunks([[1, 4, 9], [16, 4, 1]]))
    drawn = store.sample_windows(13_000, steps=2, beta=1, rng=np.random.default_rng(0))
    counts = Counter(drawn.ids[:, 0].tolist())
    assert chisquare([counts[first] for first in (0, 2, 3, 5)], [3000, 3000, 6000, 1000]).pvalue > 0.01
    assert dict(zip(drawn.ids[:, 0].tolist(), drawn.weight[:, 0].tolist(), strict=True)) == pytest.approx(
        {0: 1 / 3, 2: 1 / 3, 3: 1 / 6, 5: 1}
    )
    assert (drawn.rows["span"][:, 1] == np.isin(drawn.ids[:, 0], (0, 3))).all()  # the others end their chunks


def test_a_learner_that_is_ahead_still_gets_whole_sets_of_windows():
    config = tiny(WINDOWS | {"learner.prefetch_samples": 32, "replay.warmup": 200})
    server = make_server(config, 0, None)
    server.insert(bare_chunks(np.ones((36, 6))))
    request = Request(None, 0, 0, [], frame_bytes=1)
    replies = [server.exchange(request).batches for _ in range(9)]
    assert [(each.updates, each.ids.shape) for each in replies if each] == [(4, (8, 4))] * 3


def test_the_choice_is_that_of_the_pass_before():
    choices, played = Choices(rows=4), np.array([7, 8])
    assert choices.swap(np.array([0, 1]), np.array([1, 2]), played).tolist() == [7, 8]
    assert choices.swap(np.array([1, 4]), np.array([3, 5]), played).tolist() == [2, 8]  # 4 is in 0's place


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])])
@pytest.mark.parametrize("decode", ["arrival", "sampling"])
def test_each_sample_is_a_state_that_was_played_with_the_return_of_what_followed(decode, device):
    """Against a walk through the games' own records, over wraps of the replay and ends of episodes."""
    changes = {"learner.decode": decode, "learner.device": device, "learner.cuda_graph": False}
    changes |= {"learner.double": False, "learner.gamma": 0.9, "learner.target_period": 10**6}
    config = tiny(WINDOWS | changes | {"replay.capacity": 60, "env.life_loss_terminal": True})
    task = ScriptedTask([1], [1, -1, 0, 1, 0, 0, 1, 1, 0], lose_life_at=4, truncate=True)
    system, trained = SerialSystem(config, task), []
    rule, write = system.learner._rule, system.learner._step

    def step():
        frames = system.learner._frames[rule.index[0]].cpu().numpy()
        trained.extend(zip(frames, rule.columns[1].tolist(), strict=True))
        write()

    system.learner._step = step
    while system.advance().replay.inserted < 140:
        pass

    def stack(episode, time):
        return np.stack([episode[at] if at >= 0 else 0 * episode[0] for at in range(time - 3, time + 1)])

    def possible(game, episode, time, steps):
        """The return if the window has that many steps left."""
        value = rule.target(torch.tensor(stack(episode, time + 1))[None].to(device)).max().item()
        if steps > 1 and time + 2 < len(episode):
            value = (value + possible(game, episode, time + 1, steps - 1)) / 2
        return game.rewards[time] + 0.9 * (time != 3) * value

    places = {
        stack(episode, time).tobytes(): (game, episode, time)
        for game in task.games
        for episode in game.episodes
        for time in range(len(episode) - 1)
    }
    lengths = Counter()
    for state, found in trained[::3]:
        errors = [abs(found - possible(*places[state.tobytes()], steps)) for steps in (1, 2, 3, 4)]
        assert min(errors) < 1e-4
        lengths[np.argmin(errors)] += 1
    assert len(lengths) == 4


def test_an_actor_s_first_priorities_are_the_errors_of_its_returns():
    config = tiny(WINDOWS | {"actors.envs": 1, "actors.chunk_length": 8, "actors.target_pass": False})
    actor = Actor(config, task := ScriptedTask([1, 0, -1, 1, 0, 1, 1] * 5), index=0)
    actor.load(random_weights(config, task))
    later = None
    for row, td_error, *states in reversed(transitions(actor, config, steps=17)[-8:]):
        q, next_q = actor.online(torch.tensor(np.stack(states))).tolist()
        later = row["reward"] + row["discount"] * (
            max(next_q) if later is None else (max(next_q) + later) / 2
        )
        assert td_error == pytest.approx(later - q[row["action"]], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_it_learns_the_exact_values_of_a_corridor(alpha):
    """Cold Munchausen targets keep the best action's value, and widen the others' gaps by 1 / (1 - α)."""
    changes = {"learner.td_lambda": 0.8, "learner.td_lambda_updates": 200, "learner.munchausen": alpha}
    changes |= {"learner.munchausen_temperature": 1e-4}
    changes |= DEFAULT_PARTS | {"learner.shift": 0, "learner.lr_settle_updates": 200, "network.bins": 51}
    changes |= {"learner.gamma": 0.9, "learner.target_period": 8, "network.hidden": 32, "actors.envs": 4}
    changes |= {"actors.epsilon": 1, "learner.batch_size": 32, "learner.prefetch_samples": 128}
    changes |= {"replay.capacity": 2000, "replay.warmup": 200, "replay.ratio": 16, "learner.lr": 3e-3}
    system = SerialSystem(tiny(WINDOWS | changes | {"network.layer_norm": True}), CorridorTask())
    while system.advance().learner.updates < 500:
        pass
    rooms = torch.tensor(np.stack([Corridor.frame(room) for room in range(Corridor.ROOMS)]))[:, None]
    best = (exact := Corridor.exact_q(0.9)).max(axis=1, keepdims=True)
    found = system.learner._followed(rooms).numpy()
    assert found == pytest.approx(best - (best - exact) / (1 - alpha), abs=0.07 / (1 - alpha))
