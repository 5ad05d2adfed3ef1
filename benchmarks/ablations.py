"""The default preset with one switch changed, for a fixed number of frames on one core."""

import json
import resource
from collections.abc import Sequence
from pathlib import Path

from benchmarks import runs

SWITCHES = {
    "default": [],
    "no-double": ["learner.double=false"],
    "no-dueling": ["network.dueling=false"],
    "no-priorities": ["replay.prioritized=false"],
    "n-step": ["learner.n_step=7"],
    "no-bins": ["network.bins=null"],
    "adam": ["learner.optimizer=adam", "learner.lr=7e-4", "learner.optimizer_eps=1e-6"],
    "no-follow": ["learner.follow_average=false"],
    "nature": ["network.torso=nature", "network.channels=[16,32,32]", "network.input_scale=48"],
    "shift": ["learner.shift=1"],
    "noisy": ["network.noisy=true"],
    "quantiles-munchausen": ["network.quantiles=8", "learner.munchausen=0.9"],
    "recurrent": [
        *("network.recurrent=true", "env.stack=1", "network.still_scale=1", "network.input_scale=40"),
        *("learner.sequence=12", "learner.burn_in=4", "learner.n_step=6", "learner.batch_size=192"),
        "replay.ratio=4",
    ],
}
GAMES = ("ALE/Pong-v5", "ALE/Breakout-v5", "ALE/MsPacman-v5", "ALE/RoadRunner-v5", "ALE/SpaceInvaders-v5")
EPISODES = 20


def score(game: str, run: Path, frames: int, words: Sequence[str]) -> runs.Result:
    """A serial run repeats from its seed, so the score needs no quiet machine."""
    before = _cpu_seconds()
    budget = [f"stop.frames={frames}", "checkpoint.replay=false"]
    runs.train(game, run, [*runs.ONE_CORE, *budget, *runs.NO_EVALUATION, *words])
    seconds = _cpu_seconds() - before
    playing = ["--episodes", str(EPISODES), "--checkpoint", "latest", "eval.max_episode_frames=20_000"]
    played = json.loads(runs.command("eval", run, "--json", *playing)[1])
    return {"score": played["mean"], "human_normalized": played["human_normalized"], "cpu_seconds": seconds}


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
