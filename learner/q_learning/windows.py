"""Q-learning on λ-returns that are worked out ahead of the updates (after Daley and Amato, 2019).

Each state of a window passes once through the target network, which gives the returns and the new priorities
of all of its steps. The updates then need no other pass than their own.
"""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.maths import td
from apexq_core.maths.returns import lambda_returns
from apexq_core.messages import Priorities, Reply, Request, Windows
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.q_learning.feed import WindowFeed, Work
from learner.q_learning.learner import QLearner

PASS_STATES = {"cpu": 128, "cuda": 4096}  # at once: a CPU's caches hold no more, and a GPU is idle with fewer


class Choices:
    """The action that the network preferred when it last saw each state of the replay.

    Double Q-learning needs a choice that does not share the errors of the network that prices it. One from
    an earlier pass is that, and costs nothing. It lags the policy, and so errs low where the largest value errs
    high: a target takes the mean of the two.
    """

    def __init__(self, rows: int) -> None:
        self._ids, self._actions = np.full(rows, -1), np.zeros(rows, np.uint16)

    def swap(self, ids: np.ndarray, preferred: np.ndarray, played: np.ndarray) -> np.ndarray:
        """Keeps what is `preferred` now, and gives what was before: at first, what was `played`."""
        place = ids % len(self._ids)
        before = np.where(self._ids[place] == ids, self._actions[place], played)
        self._ids[place], self._actions[place] = ids, preferred
        return before


class WindowLearner(QLearner):
    feed_type = WindowFeed

    def __init__(self, config: Config, spec: Spec, incarnation: int = 0) -> None:
        super().__init__(config, spec, incarnation)
        self._rng = generator(config.seed, Stream.LEARNER, 2, incarnation)
        self._epoch: int | None = None
        # Work that brings its own frames is priced as it is prepared, on another core than the updates.
        self._ahead = self._device == "cpu" and config.learner.decode == "sampling"
        self._pricer = copy.deepcopy(self._rule.target) if self._ahead else self._rule.target

    def request(self) -> Request:
        if self._ahead:
            self._pricer.load_state_dict(self._rule.target.state_dict())
        return super().request()

    def prepare(self, reply: Reply) -> Work:
        work = super().prepare(reply)
        return self._priced(work, work.writes[0][1]) if self._ahead and work.batches else work

    def train(self, work: Work) -> None:
        if work.batches and not self._ahead:
            self._write(work)
            work = self._priced(replace(work, writes=[]), self._frames)
        super().train(work)

    def _priced(self, work: Work, frames: Tensor) -> Work:
        """From windows to shuffled batches of their steps, each with its return."""
        windows, config = work.batches, self._config.learner
        assert isinstance(windows, Windows) and work.index is not None
        rows, acted = windows.rows, windows.rows["span"] > 0
        q = self._values(frames, work.index)
        value, bonus = self._softened(q, rows["action"]) if config.munchausen else (q.max(axis=2), 0.0)
        if config.double and not config.munchausen:
            if work.epoch != self._epoch:  # another replay's ids are of other states
                self._epoch = work.epoch
                self._choices = Choices(self._config.chunk_slots * self._config.actors.chunk_length)
            chosen = q.argmax(axis=2)
            own = chosen[:, :-1]
            own[acted] = self._choices.swap(windows.ids[acted], own[acted], rows["action"][acted])
            value = (value + _of(q, chosen)) / 2
        td_lambda = config.lambda_at(self.updates)
        returns = lambda_returns(rows["reward"].T, rows["discount"].T, value.T, acted.T, td_lambda).T
        taken = _of(q[:, :-1], rows["action"])
        returns += bonus

        order = np.resize(self._rng.permutation(np.flatnonzero(acted)), (windows.updates, config.batch_size))
        window, step = np.divmod(order, acted.shape[1])
        weight = windows.weight[window, 0]
        return self.feed.batched(
            replace(work, priorities=Priorities(work.epoch, windows.ids[acted], (returns - taken)[acted])),
            work.index.numpy()[window, step][:, None],
            rows["action"][window, step],
            returns[window, step],
            np.zeros(order.shape),
            weight / weight.mean(),
        )

    def _softened(self, q: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Munchausen's value of each state, and bonus for each step."""
        config, values = self._config.learner, torch.from_numpy(q)
        temperature, actions = config.munchausen_temperature, torch.from_numpy(action.astype(np.int64))
        bonus = td.log_policy(values[:, :-1].flatten(0, 1), actions.flatten(), temperature).view_as(actions)
        return temperature * (values / temperature).logsumexp(
            dim=2
        ).numpy(), config.munchausen * bonus.numpy()

    @torch.no_grad()
    def _values(self, frames: Tensor, index: Tensor) -> np.ndarray:
        """[W, L + 1, A]."""
        network, prepared = self._pricer, self._pricer.prepared()
        parts = index.flatten(0, 1).to(self._device, non_blocking=True).split(PASS_STATES[self._device])
        values = torch.cat([network.preferences(network.inputs(frames, part), prepared) for part in parts])
        return values.unflatten(0, index.shape[:2]).cpu().numpy()


def _of(q: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(q, action[..., None], axis=-1)[..., 0]
