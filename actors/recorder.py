"""Turns the steps of a group of games into chunks."""

import numpy as np

from apexq_core.chunk import ROW, Blocks, Chunks, Codec, Layout
from apexq_core.returns import n_step_returns
from apexq_core.task import Spec

_STEP = np.dtype(
    [
        ("depth", np.uint8),
        ("acted", bool),  # false at the last frame of an episode, and before the first step
        ("action", np.uint16),
        ("version", np.uint32),
        ("q_taken", np.float32),
        ("value", np.float32),
        ("reward", np.float32),
        ("terminated", bool),
        ("truncated", bool),
    ]
)


class Recorder:
    """A ring of the last `layout.frames` steps. Call `act`, `flush` and `result` in turn."""

    def __init__(self, spec: Spec, layout: Layout, games: int, gamma: float, phases: int = 1) -> None:
        self._layout, self._gamma = layout, gamma
        self._frames = np.zeros((games, layout.frames, *spec.frame_shape), np.uint8)
        self._steps = np.zeros((layout.frames, games), _STEP)
        self._time = -1
        self._codec = Codec()
        phases = min(phases, games, layout.length)
        self._due = {
            phase * layout.length // phases: np.arange(phase, games, phases) for phase in range(phases)
        }

    def act(
        self,
        frame: np.ndarray,
        first: np.ndarray,
        last: np.ndarray,
        action: np.ndarray,
        q: np.ndarray,
        value: np.ndarray,
        version: int,
    ) -> None:
        """Record what each game saw, whether that starts or ends an episode, and what it chose."""
        depth = self._steps[self._time % len(self._steps)]["depth"]
        self._time += 1
        now = self._time % len(self._steps)
        self._frames[:, now] = frame
        step = self._steps[now]
        step["depth"] = np.where(first, 1, np.minimum(depth + 1, self._layout.stack))
        step["acted"], step["action"], step["version"] = ~last, action, version % 2**32
        step["q_taken"], step["value"] = q[np.arange(len(q)), action], value

    def result(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        """Record what came of the last actions."""
        step = self._steps[self._time % len(self._steps)]
        step["reward"], step["terminated"], step["truncated"] = reward, terminated, truncated

    def flush(self) -> Chunks | None:
        """The chunks whose last frame has just been seen."""
        layout = self._layout
        games = self._due.get(self._time % layout.length)
        if games is None:
            return None
        order = np.arange(self._time + 1, self._time + 1 + layout.frames) % layout.frames
        steps = self._steps[order[layout.stack - 1 :, None], games]  # [length + n_step, K]
        past, own = steps[:-1], steps[: layout.length]
        returns = n_step_returns(
            past["reward"], past["terminated"], past["truncated"], self._gamma, layout.n_step
        )
        next_value = np.take_along_axis(steps["value"], np.arange(layout.length)[:, None] + returns.span, 0)
        td_error = returns.reward + returns.discount * next_value - own["q_taken"]

        rows = np.empty(own.shape, ROW)
        rows["reward"], rows["discount"] = returns.reward, returns.discount
        rows["span"] = returns.span * own["acted"]
        for name in ("action", "depth", "version"):
            rows[name] = own[name]
        useful = own["acted"].any(axis=0)
        if not useful.any():
            return None
        blocks = [self._codec.compress(self._frames[game].take(order, axis=0)) for game in games[useful]]
        return Chunks(Blocks.join(blocks), rows.T[useful], td_error.T[useful])
