"""Turns the steps of a group of games into chunks."""

import numpy as np

from actors.behaviours import Behaviour
from apexq_core.chunk import Blocks, Chunks, Codec, Layout
from apexq_core.config import Config
from apexq_core.maths.returns import n_step_returns
from apexq_core.task import Spec

_STEP = np.dtype(
    [
        ("depth", np.uint8),
        ("acted", bool),  # false at the last frame of an episode, and before the first step
        ("action", np.uint16),
        ("version", np.uint32),
        ("reward", np.float32),
        ("terminated", bool),
        ("truncated", bool),
    ]
)


class Recorder:
    """A ring of the last `layout.played` steps. Call `see`, `act` and `result` in turn.

    Call `flush` once after each `see`: after `act` too, if priorities need its notes.
    """

    def __init__(self, config: Config, spec: Spec, games: int, behaviour: Behaviour) -> None:
        layout = self._layout = Layout.of(config, spec.stack, spec.frame_bytes)
        self._gamma, self._row, self._behaviour = config.learner.gamma, config.method.row, behaviour
        self._frames = np.zeros((games, layout.played, *spec.frame_shape), np.uint8)
        self._steps = np.zeros((layout.played, games), _STEP.descr + behaviour.notes.descr)
        self._block = np.zeros((layout.frames, *spec.frame_shape), np.uint8)
        self._time = -1
        self._codec = Codec()
        phases = min(config.flush_phases, games, layout.length)
        self._due = {
            phase * layout.length // phases: np.arange(phase, games, phases) for phase in range(phases)
        }

    def see(self, frame: np.ndarray, first: np.ndarray, last: np.ndarray) -> None:
        """Record what each game shows, and whether that starts or ends an episode."""
        depth = self._steps[self._time % len(self._steps)]["depth"]
        self._time += 1
        now = self._time % len(self._steps)
        self._frames[:, now] = frame
        step = self._steps[now]
        step["depth"] = np.where(first, 1, np.minimum(depth + 1, self._layout.stack))
        step["acted"] = ~last

    def act(self, action: np.ndarray, notes: dict[str, np.ndarray], version: int) -> None:
        step = self._steps[self._time % len(self._steps)]
        step["action"], step["version"] = action, version % 2**32
        for name, note in notes.items():
            step[name] = note

    def result(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        """Record what came of the last actions."""
        step = self._steps[self._time % len(self._steps)]
        step["reward"], step["terminated"], step["truncated"] = reward, terminated, truncated

    def abandon(self, game: int) -> None:
        """Its last action had no result, so its episode was cut off before that."""
        self._steps[self._time % len(self._steps)]["acted"][game] = False
        self._steps[(self._time - 1) % len(self._steps)]["truncated"][game] = True

    def flush(self) -> Chunks | None:
        """The chunks whose last frame has just been seen."""
        layout = self._layout
        games = self._due.get(self._time % layout.length)
        if games is None:
            return None
        order = np.arange(self._time + 1, self._time + 1 + layout.played) % layout.played
        steps = self._steps[order[layout.stack - 1 :, None], games]  # [length + n_step, K]
        past, own = steps[:-1], steps[: layout.length]
        returns = n_step_returns(
            past["reward"], past["terminated"], past["truncated"], self._gamma, layout.n_step
        )
        following = np.take_along_axis(steps, np.arange(layout.length)[:, None] + returns.span, 0)
        td_error = self._behaviour.priorities(own, following, returns)

        rows = np.empty(own.shape, self._row)
        for name in {*(rows.dtype.names or ())} & {*(own.dtype.names or ())}:
            rows[name] = own[name]
        rows["reward"], rows["discount"] = returns.reward, returns.discount
        rows["span"] = returns.span * own["acted"]
        useful = own["acted"].any(axis=0)
        if not useful.any():
            return None
        blocks = []
        for place in np.flatnonzero(useful):
            self._frames[games[place]].take(order, axis=0, out=self._block[: layout.played], mode="clip")
            self._behaviour.fill_appendix(own[:, place], self._block[layout.played :])
            blocks.append(self._codec.compress(self._block))
        return Chunks(Blocks.join(blocks), rows.T[useful], td_error.T[useful])
