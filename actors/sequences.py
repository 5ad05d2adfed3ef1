"""How a recurrent network plays: its memories go with each chunk, and sequences have the priorities."""

from typing import Any

import numpy as np

from actors.behaviours import Notes, QBehaviour
from apexq_core.config import Config
from apexq_core.maths.returns import NStep, n_steps_within
from apexq_core.sequences import Sequences, memory_size


class SequenceBehaviour(QBehaviour):
    def __init__(self, config: Config, *others: Any) -> None:
        super().__init__(config, *others)
        self._sequences = Sequences.of(config)
        self.notes = np.dtype([*self.notes.descr, ("memory", np.float32, memory_size(config.network))])

    def act(
        self, frame: np.ndarray, first: np.ndarray, epsilon: np.ndarray | float
    ) -> tuple[np.ndarray, Notes]:
        action, notes = super().act(frame, first, epsilon)
        return action, notes | {"memory": self._policy.memory}

    def result(self, action: np.ndarray, reward: np.ndarray) -> None:
        self._policy.result(action, reward)

    def fill_appendix(self, steps: np.ndarray, out: np.ndarray) -> None:
        sequences, starts = self._sequences, self._sequences.starts
        memories = steps["memory"][starts - sequences.burn_in * sequences.burned(starts)]
        out.reshape(len(starts), -1)[:, : sequences.memory_bytes] = memories.view(np.uint8)

    def priorities(self, steps: np.ndarray, next_steps: np.ndarray, returns: NStep) -> np.ndarray:
        sequences, acted, learner = self._sequences, steps["acted"], self._learner
        longer = n_steps_within(returns.reward, returns.discount, acted, learner.gamma, learner.n_step)
        later = np.take_along_axis(next_steps, np.arange(len(steps))[:, None] + longer.span - 1, 0)
        rows = sequences.starts[:, None] + np.arange(sequences.length)
        errors, counted = (
            np.pad(each.T, [(0, 0), (0, sequences.length)])[:, rows]
            for each in (super().priorities(steps, later, longer), acted)
        )
        return sequences.priorities(errors, counted).T.repeat(sequences.stride, axis=0)[: len(steps)]
