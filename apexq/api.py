"""The Python interface, which the command line calls too. Heavy modules are imported when first needed."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apexq_core.errors import InputError

if TYPE_CHECKING:
    from apexq.playing.export import GreedyPolicy
    from apexq.settings.machine import Machine
    from apexq.settings.resolve import Resolved
    from apexq.storage.checkpoints import Choice
    from apexq_core.config import Config
    from apexq_core.task import Task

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
    from apexq.settings.machine import this_machine
    from apexq.settings.resolve import resolve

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
    from apexq.settings.resolve import resolve
    from apexq.storage.run_folder import RunFolder

    layers = _layers(game, overrides, config)
    with _prepared(lambda machine: resolve(preset, layers, machine), address) as (resolved, machine, task):
        from apexq.monitoring.boards import check_redis
        from apexq.training.driver import run

        check_redis(resolved.config.redis_url)
        if out is None:
            folder = RunFolder.create_under(Path("runs"), *resolved)
        else:
            folder = RunFolder.create(Path(out).expanduser(), *resolved)
        return run(resolved.config, task, folder, machine, quiet)


def resume(
    run: PathLike, overrides: Overrides = None, *, address: str | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Go on from the newest checkpoint of the run folder `run`. Returns and raises as `train` does.

    The `stop` settings count from the start of the run. One that has met them is left as it is.
    """
    from apexq.monitoring import boards
    from apexq.settings import values as settings
    from apexq.storage.run_folder import RunFolder
    from apexq.training import driver, resuming

    changes, folder = settings.from_mapping(overrides or {}), RunFolder(Path(run).expanduser())
    saved = folder.settings()
    with closing(folder), ExitStack() as stack:
        folder.lock()
        boards.FolderBoard(folder).clear()
        checkpoint = folder.checkpoints.latest(set_aside=True)
        fit = partial(resuming.resumed_settings, folder, checkpoint.settings if checkpoint else None, changes)
        past = resuming.Past.read(folder, checkpoint)
        resolved, machine, task = stack.enter_context(_prepared(fit, address))
        resuming.check_own_code(resolved.config, task, checkpoint)
        del checkpoint
        if changes.get("redis_url"):  # one that the run had before may be gone, which never stops training
            boards.check_redis(resolved.config.redis_url)
        if reason := resuming.already_stopped(resolved.config, past, folder.summary()):
            text = f"{folder.path} has reached stop.{reason}; to go on, raise that or set it to null"
            if any(saved.get(key) != value for key, value in changes.items()):
                raise InputError(text)
            if not quiet:
                print(text)
            return folder.summary() | {"run": str(folder.path)}

        def on_start() -> None:
            folder.rewind_metrics(past.includes)
            folder.write_settings(*resolved)
            changed = resuming.differences(saved, resolved.config)
            folder.log(f"resumed at update {past.totals.updates}" + (changed and f" with {changed}"))
            if changed and not quiet:
                print(f"Changed: {changed}", flush=True)

        return driver.run(resolved.config, task, folder, machine, quiet, past, on_start)


def status(run: PathLike, *, redis_url: str | None = None) -> dict[str, Any]:
    """A run's latest summary, with its "bottleneck". `run` is a run folder or, in Redis, a run's name."""
    from apexq.monitoring import boards

    return boards.find(os.fspath(run), redis_url).read()


def scale(run: PathLike, actors: int, *, redis_url: str | None = None) -> dict[str, Any]:
    """Change a live run's number of actors. Returns its status, with "advice" if fewer would do."""
    from apexq.monitoring import boards, scaling

    return scaling.scale(boards.find(os.fspath(run), redis_url), actors)


def evaluate(
    run: PathLike, overrides: Overrides = None, *, episodes: int = 30, checkpoint: "Choice" = "best"
) -> dict[str, Any]:
    """Play fresh games with a run's policy. Returns their scores, the protocol, and predicted values."""
    from apexq.playing.agent import Agent

    agent = Agent.of(run, overrides, checkpoint, episodes)
    from apexq.playing.evaluation import evaluate

    return evaluate(agent)


def video(
    run: PathLike,
    out: PathLike,
    overrides: Overrides = None,
    *,
    seconds: float | None = None,
    checkpoint: "Choice" = "best",
) -> dict[str, Any]:
    """Film one game as an .mp4 or a .gif, for at most `seconds`. A GIF lasts 20 s by default."""
    from apexq.playing.agent import Agent
    from apexq.storage.outputs import output_file

    if seconds is not None and not seconds > 0:
        raise InputError(f"seconds={seconds}: should be above 0")
    with output_file(out, ".mp4", ".gif") as path:
        agent = Agent.of(run, overrides, checkpoint)
        from apexq.playing.video import film

        return film(agent, path, seconds)


def export(run: PathLike, out: PathLike, *, checkpoint: "Choice" = "best") -> None:
    """Write a run's policy as an .onnx file that maps a batch of observations to action values."""
    from apexq.playing.agent import Agent
    from apexq.storage.outputs import output_file

    with output_file(out, ".onnx") as path:
        agent = Agent.of(run, None, checkpoint)
        from apexq.playing.export import export_onnx

        export_onnx(agent, path)


def load_policy(run: PathLike, *, checkpoint: "Choice" = "best") -> "GreedyPolicy":
    """A run's policy, as a callable from an observation, or a batch of them, to the action to take."""
    from apexq.playing.agent import Agent

    agent = Agent.of(run, None, checkpoint)
    from apexq.playing.export import GreedyPolicy

    return GreedyPolicy(agent)


def report(runs: PathLike | Sequence[PathLike], out: PathLike) -> None:
    """Write one .html page, or a .csv table, for run folders or folders of them. They may be live."""
    from apexq.experiments.report import write_report
    from apexq.storage.outputs import output_file

    with output_file(out, ".html", ".csv") as path:
        write_report([runs] if isinstance(runs, str | os.PathLike) else runs, path)


def sweep(
    games: str | Sequence[str],
    overrides: Overrides = None,
    *,
    out: PathLike,
    seeds: Sequence[int] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    preset: str = "fast",
    config: PathLike | None = None,
    address: str | None = None,
    at_once: int | None = None,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Train every game with every seed and every mix of the values in `vary`, and report on them.

    Returns each run's "run" folder and "status". Runs that have finished are skipped; others resume.
    """
    from apexq.experiments.grid import grid
    from apexq.experiments.sweep import Sweep

    from_file, _, changes = _layers(None, overrides, config)
    cells = grid([games] if isinstance(games, str) else games, seeds, vary or {}, from_file, changes, preset)
    return Sweep(Path(out).expanduser(), cells, cluster_address(address), quiet).run(at_once)


def cluster_address(address: str | None) -> str | None:
    """A submitted Ray job belongs on its cluster."""
    return "auto" if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else address


@contextmanager
def _prepared(
    fit: Callable[["Machine"], "Resolved"], address: str | None
) -> Iterator[tuple["Resolved", "Machine", "Task"]]:
    """Settle the settings and join the cluster. Mistakes show here, before a file changes."""
    from apexq.environments.tasks import make_task
    from apexq.monitoring.wandb_log import check_wandb
    from apexq.runtime.on_ray.session import actor_room, joined
    from apexq.settings.machine import this_machine

    machine, cluster = this_machine(), cluster_address(address)
    resolved = fit(machine if cluster is None else replace(machine, cluster_cores=1))
    if resolved.config.runtime == "serial" and address is not None:
        raise InputError("--address needs runtime=ray")
    check_wandb(resolved.config)
    task = make_task(resolved.config)

    with ExitStack() as stack:
        if cluster is not None and resolved.config.runtime == "ray":
            stack.enter_context(joined(cluster))
            machine = replace(machine, cluster_cores=actor_room(1, resolved.config.learner.threads))
            resolved = fit(machine)
        yield resolved, machine, task


def _layers(game: str | None, overrides: Overrides, file: PathLike | None) -> list[dict[str, Any]]:
    from apexq.settings import values as settings
    from apexq.settings.resolve import FileLayer

    named = settings.from_mapping({} if game is None else {"env.id": game})
    changes = settings.from_mapping(overrides or {})
    if named and changes.get("env.id", named["env.id"]) != named["env.id"]:
        raise InputError(f"two games were given: {named['env.id']} and env.id={changes['env.id']}")
    return [FileLayer({} if file is None else settings.from_file(Path(file).expanduser())), named, changes]
