"""The yardstick's arithmetic, and that it goes on where it stopped."""

from statistics import fmean

import gymnasium
import pytest

from benchmarks import yardstick
from benchmarks.__main__ import cli
from benchmarks.own_tasks import blackjack_value


def test_the_table_has_the_published_iqms_and_compares_agents_only_on_the_same_games():
    ours = [
        {"agent": "ours", "game": game, "frames": 4_000_000, "score": 0, "cpu_seconds": 9}
        for game in yardstick.GAMES
    ]
    table = yardstick.table(ours)
    assert "| DreamerV3 | 0.54 |" in table and "| Dopamine IQN | 0.24 |" in table and "in 9 CPU s" in table
    human = {"agent": "human", "game": "qbert", "frames": 4_000_000, "score": 13455}
    whole, part = yardstick.table([*ours, human]).split("\n\n")
    assert whole == table and "IQM on qbert" in part and "| human | 1.00 |" in part


@pytest.mark.slow
def test_a_longer_budget_goes_on_from_the_shorter(tmp_path):
    table, words = tmp_path / "table.csv", ["replay.warmup=100", "actors.envs=2", "eval.max_episode_frames=8"]
    for frames in ("2000", "2000", "3000"):
        options = ["--agent", "a", "--game", "qbert", "--frames", frames, "--every", "1000", "--table", table]
        cli(["--out", tmp_path, "yardstick", *options, *words], standalone_mode=False)
    rows = yardstick.read(table)
    assert [(row["frames"], row["episodes"]) for row in rows] == [(1000, "20"), (2000, "20"), (3000, "20")]
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 2


def test_blackjacks_exact_value_is_the_mean_of_real_games():
    def cautious(observation):
        return int(observation[0] < 15)

    env, scores = gymnasium.make("Blackjack-v1").unwrapped, []
    env.reset(seed=0)
    for _ in range(30_000):
        observation, over = env.reset()[0], False
        while not over:
            observation, reward, over, *_ = env.step(cautious(observation))
        scores.append(reward)
    assert blackjack_value(cautious) == pytest.approx(fmean(scores), abs=0.015)
    assert blackjack_value(cautious) < blackjack_value() == pytest.approx(-0.043, abs=0.001)
