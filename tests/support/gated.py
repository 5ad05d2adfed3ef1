"""A task for test hosts that all but stands still after a quick start, until the file `GATE` exists."""

import time
from pathlib import Path

import gymnasium

GATE = Path("/run/shared/go")
SETTINGS = "stop.frames=5000 actors.envs=2 actors.chunk_length=8 replay.warmup=200 replay.ratio=2"
SETTINGS += " eval.time_share=0 eval.episodes=1 log_seconds=1 checkpoint.every_seconds=10"


class Gated(gymnasium.Wrapper):
    steps = 0  # of all copies

    def step(self, action):
        Gated.steps += 1
        if Gated.steps > 600 and not GATE.exists():
            time.sleep(0.2)
        return super().step(action)


def make():
    return Gated(gymnasium.make("CartPole-v1"))
