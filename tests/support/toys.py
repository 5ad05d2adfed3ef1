"""Small tasks with known answers, and configs that suit them."""

import os
from dataclasses import dataclass

import numpy as np

from apexq.settings import values as settings
from apexq_core.chunk import ROW, Blocks, Chunks
from apexq_core.task import Outcome, Spec, Task

SEED = int(os.environ.get("TEST_SEED", 0))  # a learning test must hold for any
SHAPE = (36, 36)  # the smallest frame that the convolutions accept

TINY = {
    "seed": SEED,
    "runtime": "serial",
    "network.channels": [4, 4, 4],
    "network.hidden": 8,
    "actors.envs": 2,
    "actors.chunk_length": 4,
    "replay.capacity": 256,
    "replay.warmup": 16,
    "replay.ratio": 2,
    "learner.batch_size": 8,
    "learner.prefetch_samples": 16,
    "learner.optimizer": "adam",
    "learner.lr": 1e-3,
    "learner.precision": "float32",
}
ALL_SWITCHES = {
    "network.torso": "impala",
    "network.atoms": 11,
    "network.noisy": True,
    "learner.target_tau": 0.1,
    "learner.lr_decay": True,
}
DEFAULT_PARTS = {
    "network.torso": "compact",
    "network.bins": 21,
    "learner.optimizer": "soap",
    "learner.shift": 1,
    "learner.average_updates": 20,
    "learner.follow_average": True,
    "learner.lr_settle_updates": 10,
}


def tiny(overrides=None):
    return settings.validate(TINY | (overrides or {}))


def on_policy(algorithm, overrides=None):
    """Rollouts of 32 steps, in four calls."""
    return tiny({"algorithm": algorithm, "rollout.env_steps": 32} | (overrides or {}))


class Toys:
    """Steps single games together, with ALE's next-step reset."""

    def __init__(self, games):
        self.games = games

    def reset(self, seeds):
        self.seeds = seeds.tolist()
        for game, seed in zip(self.games, self.seeds, strict=True):
            game.rng = np.random.default_rng(seed)
        self.over = [True] * len(self.games)
        self.send(np.zeros(len(self.games), int))
        return self.recv()

    def send(self, actions):
        self.actions = actions

    def recv(self):
        steps = [
            (game.begin(), 0, False, False, 3) if over else game.step(action)
            for game, over, action in zip(self.games, self.over, self.actions, strict=True)
        ]
        outcome = Outcome(*map(np.array, zip(*steps, strict=True)))
        self.over = outcome.terminated | outcome.truncated
        return outcome


class Scripted:
    """Pays the given rewards, one a step, and ends. Every frame is new noise."""

    def __init__(self, rewards, truncate=False, lose_life_at=None):
        self.rewards, self.truncate, self.lose_life_at = rewards, truncate, lose_life_at
        self.episodes = []  # the frames of each

    def begin(self):
        self.episodes.append([])
        return self._frame()

    def step(self, action):
        done = len(self.episodes[-1])
        over = done == len(self.rewards)
        lives = 2 if self.lose_life_at is not None and done >= self.lose_life_at else 3
        return (
            self._frame(),
            self.rewards[done - 1],
            over and not self.truncate,
            over and self.truncate,
            lives,
        )

    def _frame(self):
        self.episodes[-1].append(self.rng.integers(1, 256, SHAPE, dtype=np.uint8))
        return self.episodes[-1][-1]


class ScriptedTask(Task):
    """Deals the scripts to its games in turn."""

    spec = Spec(SHAPE, stack=4, actions=3)

    def __init__(self, *scripts, **options):
        self.scripts, self.options = scripts, options
        self.games, self.groups = [], []

    def make(self, count, threads, max_episode_frames):
        for _ in range(count):
            self.games.append(Scripted(self.scripts[len(self.games) % len(self.scripts)], **self.options))
        self.groups.append(Toys(self.games[-count:]))
        return self.groups[-1]


class Corridor:
    """Five rooms. Leaving by the left pays 0.3, by the right 1; a step to the right costs 0.1.

    Episodes are cut off after six steps, so the values are right only if truncation bootstraps.
    """

    ROOMS, LIMIT = 5, 6

    @classmethod
    def move(cls, room, action):
        room += 1 if action else -1
        if room in (-1, cls.ROOMS):
            return None, 0.3 if room < 0 else 1.0
        return room, -0.1 * action

    @classmethod
    def frame(cls, room):
        frame = np.zeros(SHAPE, np.uint8)
        if room is not None:
            frame[7 * room : 7 * room + 7] = 255
        return frame

    @classmethod
    def exact_q(cls, gamma):
        q = np.zeros((cls.ROOMS, 2))
        for _ in range(100):
            for room, action in np.ndindex(q.shape):
                after, reward = cls.move(room, action)
                q[room, action] = reward + (0 if after is None else gamma * q[after].max())
        return q

    def begin(self):
        self.room, self.time = int(self.rng.integers(self.ROOMS)), 0
        return self.frame(self.room)

    def step(self, action):
        self.room, reward = self.move(self.room, action)
        self.time += 1
        left = self.room is None
        return self.frame(self.room), reward, left, not left and self.time == self.LIMIT, 3


@dataclass(frozen=True)
class CorridorTask(Task):
    spec = Spec(SHAPE, stack=1, actions=2)

    def make(self, count, threads, max_episode_frames):
        return Toys([Corridor() for _ in range(count)])


def bare_chunks(td_error):
    """Chunks for the replay alone, which never looks at frames. `td_error` is [K, length]."""
    td_error = np.asarray(td_error, np.float32)
    rows = np.zeros(td_error.shape, ROW)
    rows["span"] = 1
    return Chunks(Blocks.join([b"frames"] * len(rows)), rows, td_error)


ATARI = Spec((84, 84), stack=4, actions=6)


class BrokenTask(ScriptedTask):
    def make(self, *arguments):
        games = super().make(*arguments)
        games.games[0].step = self.scripts[0][0]
        return games
