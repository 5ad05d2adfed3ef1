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
    "one-step": ["learner.n_step=1"],
    "no-life-loss": ["env.life_loss_terminal=false"],
    "no-clipping": ["env.clip_rewards=false"],
    "squared": ["learner.loss=squared"],
    "soft-target": ["learner.target_tau=0.04"],  # the target is as old on average as with a period of 50
    "c51": ["network.atoms=51"],
    "noisy": ["network.noisy=true"],
    "impala": ["network.torso=impala"],
}
GAMES = ("pong", "breakout", "seaquest")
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
