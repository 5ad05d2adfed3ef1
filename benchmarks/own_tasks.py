"""Tasks that users bring, under the default settings."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from math import prod
from pathlib import Path

import apexq
from benchmarks import runs, yardstick

GOALS = {"Blackjack-v1": None, "Taxi-v4": 7.5, "MiniGrid-DoorKey-5x5-v0": 0.95}
MINATAR = "MinAtar/Breakout-v1"
CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}

Player = Callable[[tuple[int, int, int]], int]


def solve(game: str, run: Path, words: Sequence[str]) -> runs.Result:
    """Trains to the game's goal, or for the default budget, and then judges the policy that users get."""
    goal = [] if GOALS[game] is None else [f"stop.score={GOALS[game]}", "eval.confirm_episodes=300"]
    seconds, lines = runs.train(game, run, [*goal, *words])
    result = {"seconds": seconds, "frames": lines[-1]["frames"]}
    if game == "Blackjack-v1":
        return result | {"score": blackjack_value(apexq.load_policy(run)), "optimal": blackjack_value()}
    scores = apexq.evaluate(run, {"eval.max_episode_frames": 250}, episodes=500)["scores"]
    return result | {"score": sum(scores) / len(scores), "worst": min(scores)}


def minatar(run: Path, seed: int, frames: int, every: int) -> list[tuple[int, float, float]]:
    """Frames, processor seconds without evaluations, and the mean of 30 episodes."""
    changes = {"env.sticky_actions": 0, "eval.episodes": 30, "eval.max_episode_frames": 5000, "seed": seed}
    rows = yardstick.measure(
        run, MINATAR, "fast", changes | {"stop.frames": frames, "eval.every_frames": every}
    )
    return [(row["frames"], row["cpu_seconds"], row["score"]) for row in rows]


def blackjack_value(player: Player | None = None) -> float:
    """The exact mean score of a player of Blackjack-v1, or of the best one."""

    def count(total: int, ace: bool) -> int:
        return total + 10 * (ace and total <= 11)

    @cache
    def dealer(total: int, ace: bool) -> dict[int, float]:
        if (shown := count(total, ace)) >= 17:
            return {shown if shown <= 21 else 0: 1}
        ends: Counter[int] = Counter()
        for card, chance in CARDS.items():
            ends.update({end: chance * p for end, p in dealer(total + card, ace or card == 1).items()})
        return dict(ends)

    @cache
    def value(total: int, ace: bool, up: int, natural: bool = False) -> float:
        if (own := count(total, ace)) > 21:
            return -1
        hit = sum(chance * value(total + card, ace or card == 1, up) for card, chance in CARDS.items())
        stick = sum(p * ((own > end) - (own < end)) for end, p in dealer(up, up == 1).items())
        if natural:  # it beats all but another
            stick = 1 - {1: CARDS[10], 10: CARDS[1]}.get(up, 0)
        return max(stick, hit) if player is None else (stick, hit)[player((own, up, int(own != total)))]

    return sum(
        prod(CARDS[card] for card in (*hand, up)) * value(sum(hand), 1 in hand, up, {*hand} == {1, 10})
        for *hand, up in product(CARDS, repeat=3)
    )
