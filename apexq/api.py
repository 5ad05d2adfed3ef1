"""The Python interface, which the command line calls too. Heavy modules are imported when first needed."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from apexq_core.errors import InputError

if TYPE_CHECKING:
    from apexq.checkpoints import Choice
    from apexq_core.config import Config

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


def config(
    game: str | None = None,
    overrides: Overrides = None,
    *,
    preset: str = "fast",
    config: PathLike | None = None,
) -> "Config":
    """The settings that `train` would use with these arguments. Starts nothing."""
    from apexq.machine import this_machine
    from apexq.resolve import resolve

    return resolve(preset, _layers(game, overrides, config), this_machine()).config


def train(
    game: str,
    overrides: Overrides = None,
    *,
    preset: str = "fast",
    config: PathLike | None = None,
    out: PathLike | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train an agent, and return the run's summary; its "run" is the run folder.

    `overrides` has dotted or nested keys, and wins over the `config` file, which wins over the preset.
    Raises InputError before training starts, or RunError if the run fails. Ctrl-C saves first, and
    then raises KeyboardInterrupt.
    """
    from apexq.machine import this_machine
    from apexq.resolve import resolve
    from apexq.role_imports import claim_role_packages
    from apexq.run_folder import RunFolder

    machine = this_machine()
    resolved = resolve(preset, _layers(game, overrides, config), machine, local_actors=address is None)
    _check_address(resolved.config, address)
    claim_role_packages()
    if out is None:
        folder = RunFolder.create_under(Path("runs"), *resolved)
    else:
        folder = RunFolder.create(Path(out).expanduser(), *resolved)

    from actors.atari import AtariTask
    from apexq.driver import run

    return run(resolved.config, AtariTask(resolved.config.env), folder, machine, address, quiet)


def resume(
    run: PathLike, overrides: Overrides = None, *, address: str | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Go on from the newest checkpoint of the run folder `run`. Returns and raises as `train` does.

    The `stop` settings count from the start of the run. One that has met them is left as it is.
    """
    from apexq import driver, resuming, settings
    from apexq.machine import this_machine
    from apexq.role_imports import claim_role_packages
    from apexq.run_folder import RunFolder

    changes, machine = settings.from_mapping(overrides or {}), this_machine()
    folder = RunFolder(Path(run).expanduser())
    saved = folder.settings()
    with closing(folder):
        folder.lock()
        checkpoint = folder.checkpoints.latest(set_aside=True)
        resolved = resuming.resumed_settings(folder, checkpoint, changes, machine, address is None)
        config, past = resolved.config, resuming.Past.read(folder, checkpoint)
        del checkpoint
        _check_address(config, address)
        if reason := resuming.already_stopped(config, past, folder.summary()):
            text = f"{folder.path} has reached stop.{reason}; to go on, raise that or set it to null"
            if changes:
                raise InputError(text)
            if not quiet:
                print(text)
            return folder.summary() | {"run": str(folder.path)}

        def on_start() -> None:
            folder.rewind_metrics(past.includes)
            folder.write_settings(*resolved)
            changed = resuming.differences(saved, config)
            folder.log(f"resumed at update {past.totals.updates}" + (changed and f" with {changed}"))
            if changed and not quiet:
                print(f"Changed: {changed}", flush=True)

        claim_role_packages()
        from actors.atari import AtariTask

        return driver.run(config, AtariTask(config.env), folder, machine, address, quiet, past, on_start)


def evaluate(
    run: PathLike, overrides: Overrides = None, *, episodes: int = 30, checkpoint: "Choice" = "best"
) -> dict[str, Any]:
    """Play fresh games with a run's policy. Returns their scores and the protocol. Needs no Ray."""
    from apexq import settings
    from apexq.games import human_normalized
    from apexq.machine import this_machine
    from apexq.role_imports import claim_role_packages
    from apexq.run_folder import RunFolder

    changes = settings.from_mapping(overrides or {})
    if fixed := [key for key in changes if key not in _EVAL_KEYS]:
        raise InputError(f"{fixed[0]} has no part in an evaluation; you can set {', '.join(_EVAL_KEYS)}")
    if checkpoint not in ("best", "latest"):
        raise InputError(f"checkpoint={checkpoint!r}: should be 'best' or 'latest'")
    folder = RunFolder(Path(run).expanduser())
    machine = this_machine()
    defaults = {"eval.threads": machine.cores, "eval.episodes": episodes, "actors.device": machine.device}
    resolved = settings.validate(folder.settings() | defaults | changes)
    checkpoint, policy = folder.checkpoints.policy(checkpoint)
    claim_role_packages()

    from actors.atari import AtariTask
    from actors.evaluator import Evaluator
    from apexq.serial import torch_threads
    from apexq_core.config import FRAME_SKIP
    from apexq_core.seeds import Stream

    with torch_threads(1):
        evaluator = Evaluator(resolved, AtariTask(resolved.env), Stream.EVAL_COMMAND)
        if not evaluator.fits(policy.arrays):
            raise InputError(
                f"the checkpoint in {folder.path} does not fit the game and network of its config.yaml"
            )
        evaluator.start(policy.arrays, resolved.eval.episodes)
        while (scores := evaluator.step()) is None:
            pass
    return {
        "game": resolved.env.id,
        "checkpoint": checkpoint,
        "updates": policy.version.update,
        "scores": scores,
        "mean": fmean(scores),
        "human_normalized": human_normalized(resolved.env.id, fmean(scores)),
        "protocol": {
            "sticky_actions": resolved.env.sticky_actions,
            "max_noops": resolved.env.max_noops,
            "frame_skip": FRAME_SKIP,
            "epsilon": resolved.eval.epsilon,
            "max_episode_frames": resolved.eval.max_episode_frames,
            "seed": resolved.seed,
        },
    }


_EVAL_KEYS = (
    "seed",
    "env.sticky_actions",
    "env.max_noops",
    "eval.episodes",
    "eval.epsilon",
    "eval.max_episode_frames",
    "eval.threads",
    "learner.precision",
)


def _check_address(config: "Config", address: str | None) -> None:
    if address is not None and config.runtime == "serial":
        raise InputError("--address needs runtime=ray")


def _layers(game: str | None, overrides: Overrides, file: PathLike | None) -> list[dict[str, Any]]:
    from apexq import settings

    named = settings.from_mapping({} if game is None else {"env.id": game})
    changes = settings.from_mapping(overrides or {})
    if named and changes.get("env.id", named["env.id"]) != named["env.id"]:
        raise InputError(f"two games were given: {named['env.id']} and env.id={changes['env.id']}")
    return [{} if file is None else settings.from_file(Path(file).expanduser()), named, changes]
