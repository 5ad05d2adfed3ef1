"""Your own environment and network. From this folder:

apexq train catch:make stop.score=0.9
apexq train catch:make network.encoder=catch:encoder stop.score=0.9
"""

import gymnasium
import numpy as np
from torch import nn

SIZE = 7


class Catch(gymnasium.Env):
    """Move a paddle under a falling ball."""

    observation_space = gymnasium.spaces.Box(0, 255, (SIZE, SIZE), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def get_action_meanings(self):  # optional: names for `video` and `export`
        return ["LEFT", "STAY", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, self.np_random.integers(SIZE), SIZE // 2
        return self.picture(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), SIZE - 1)
        landed = self.row == SIZE - 1
        return self.picture(), float(landed and self.ball == self.paddle), landed, False, {}

    def picture(self):
        pixels = np.zeros((SIZE, SIZE), np.uint8)
        pixels[self.row, self.ball] = pixels[-1, self.paddle] = 255
        return pixels


def make():
    return Catch()


def encoder(shape):
    """Maps a float batch of this shape, here (1, 7, 7), to features."""
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 64), nn.ReLU())
