"""A run's policy, opened for playing. Nothing here needs Ray."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from apexq.console import warn
from apexq.environments import trust as trusted
from apexq.environments.tasks import make_task
from apexq.environments.user_code import blaming
from apexq.playing.protocol import protocol
from apexq.settings import values as settings
from apexq.settings.machine import this_machine
from apexq.settings.resolve import refuse_idle
from apexq.settings.scopes import declared
from apexq.storage.checkpoints import Choice, Policy
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.keys import Resume
from apexq_core.messages import Weights
from apexq_core.task import Task

PLAYING_KEYS = (
    "seed",
    "env.sticky_actions",
    "env.max_noops",
    "env.mode",
    "env.difficulty",
    "eval.episodes",
    "eval.greedy",
    "eval.epsilon",
    "eval.max_episode_frames",
    "eval.threads",
    "learner.precision",
)


@dataclass(frozen=True)
class Agent:
    config: Config
    task: Task
    folder: RunFolder
    policy: Policy

    @classmethod
    def of(
        cls,
        run: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None,
        choice: Choice,
        episodes: int = 1,
        trust: bool = False,
    ) -> Self:
        changes = settings.from_mapping(overrides or {})
        if fixed := [key for key in changes if key not in PLAYING_KEYS]:
            raise InputError(
                f"{fixed[0]} has no part in an evaluation; you can set {', '.join(PLAYING_KEYS)}"
            )
        folder, machine = RunFolder(Path(run).expanduser()), this_machine()
        saved = folder.settings()
        config = settings.validate(saved)
        trusted.require(config.own_code, folder.path, trust)
        trained_with = settings.validate(folder.checkpoints.settings() or saved)
        for key, text in settings.differences(trained_with, config).items():
            if declared(key).resume is Resume.FIXED or key in PLAYING_KEYS:
                warn(f"config.yaml differs from the checkpoint: {text}")
        device = "cpu" if config.own_code or not config.env.atari or config.env.ram else machine.device
        if machine.gpu_problem:
            warn(f"using the CPU, as {machine.gpu_problem}")
        defaults = {"eval.threads": machine.cores, "eval.episodes": episodes, "actors.device": device}
        config = settings.validate(saved | defaults | changes)
        refuse_idle([changes], config)
        policy = folder.checkpoints.policy(choice)
        task = make_task(config)

        from apexq_core.networks.build import make_network

        with blaming(" or ".join(config.own_code.values()) or config.env.id):
            network = make_network(config, task.spec)
        if not network.fits(policy.weights.arrays):
            raise InputError(
                f"the checkpoint in {folder.path} does not fit the game and network of its config.yaml"
            )
        return cls(config, task, folder, policy)

    @property
    def weights(self) -> Weights:
        return self.policy.weights

    def protocol(self) -> dict[str, Any]:
        return protocol(self.config)
