"""`apexq eval`: fresh games, and whether the network's values come true in them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np

from actors.evaluator import Evaluator, Step
from actors.global_generators import GlobalGenerators
from actors.rewards import Rewards
from apexq.console import warn
from apexq.environments.names import human_normalized
from apexq.playing.agent import Agent
from apexq_core.config import Config
from apexq_core.device import torch_threads
from apexq_core.maths.statistics import mean_interval
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec

UNSEEN_WEIGHT = 0.01  # a state counts only if the rewards past a cut-off weigh at most this in its return


def evaluate(agent: Agent, keep: bool) -> dict[str, Any]:
    values, game = Values(agent.config, agent.task.spec), agent.config.env.id
    scores = play(agent, values.add)
    assert scores is not None
    result = {
        "game": game,
        "checkpoint": agent.policy.name,
        "updates": agent.weights.version.update,
        "frames": agent.policy.frames,
        "seconds": agent.policy.seconds,
        "scores": scores,
        "mean": fmean(scores),
        "interval": (interval := mean_interval(scores)) and list(interval),
        "human_normalized": human_normalized(game, fmean(scores)),
        "value": values.means(),
        "protocol": agent.protocol(),
    }
    if keep:
        try:
            agent.folder.evaluations.keep(result)
        except OSError as error:
            warn(f"the result is not kept in the run: cannot write {error.filename}: {error.strerror}")
    return result


def play(
    agent: Agent, watch: Callable[[Step], None], go_on: Callable[[], bool] = lambda: True
) -> list[float] | None:
    """The scores, or None if it was told to stop early."""
    generators = GlobalGenerators(generator(agent.config.seed, Stream.EVAL_COMMAND, 1))
    with torch_threads(1), generators, closing(agent.task):
        evaluator = Evaluator(agent.config, agent.task, Stream.EVAL_COMMAND)
        evaluator.watch = watch
        evaluator.start(agent.weights.arrays, agent.config.eval.episodes)
        while (scores := evaluator.step()) is None and go_on():
            pass
    return scores


class Values:
    """Sets the value of each action taken, or of its state, beside the discounted return that followed it.

    Returns are those that the learner estimates: shaped, clipped and ending at a lost life, if it was so.
    """

    def __init__(self, config: Config, spec: Spec) -> None:
        self._rewards, self._gamma = Rewards(config.env, spec), config.learner.gamma
        self._episodes: dict[int, list[tuple[float, float, bool]]] = defaultdict(list)

    def add(self, step: Step) -> None:
        if step.after.errors:  # its returns are not known
            self._episodes.pop(step.episode, None)
            return
        reward, terminated = self._rewards(step.before, np.array([step.action]), step.after)
        self._episodes[step.episode].append((step.value, reward.item(), terminated.item()))

    def means(self) -> dict[str, float] | None:
        """None if every game was cut off too soon to tell."""
        pairs = []
        for steps in self._episodes.values():
            total, unseen = 0.0, 1.0
            for predicted, reward, terminated in reversed(steps):
                discount = 0.0 if terminated else self._gamma
                total, unseen = reward + discount * total, discount * unseen
                if unseen <= UNSEEN_WEIGHT:
                    pairs.append((predicted, total))
        if not pairs:
            return None
        predicted, earned = map(fmean, zip(*pairs, strict=True))
        return {"predicted": predicted, "monte_carlo": earned, "states": len(pairs)}
