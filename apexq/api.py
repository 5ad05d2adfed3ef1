"""The Python interface, which the command line calls too.

Each function imports what it needs, so that a short command stays quick. `trust` lets a run folder name code
that this user has not used before.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apexq.console import warn
from apexq.storage.outputs import output_file
from apexq_core.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from apexq.experiments.report import Report
    from apexq.playing.agent import Agent
    from apexq.playing.greedy import GreedyPolicy
    from apexq.settings.resolve import Resolved
    from apexq.storage.checkpoints import Choice
    from apexq_core.config import Config

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None
Game = str | Callable[..., Any]  # a name, or a factory of a Gymnasium environment
Callback = Callable[[dict[str, Any]], object] | None


def config(
    game: Game | None = None,
    overrides: Overrides = None,
    *,
    preset: str = "fast",
    config: PathLike | None = None,
) -> "Config":
    """The settings that `train` would use with these arguments. Starts nothing."""
    return resolved(game, overrides, preset, config)[0].config


def train(
    game: Game,
    overrides: Overrides = None,
    *,
    preset: str = "fast",
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    address: str | None = None,
    quiet: bool = False,
    callback: Callback = None,
) -> dict[str, Any]:
    """Train an agent, and return the run's summary; its "run" is the run folder.

    `overrides` has dotted or nested keys, and wins over the `config` file, which wins over the preset.
    With `resume`, a run that is in `out` or in its copy already goes on.
    `callback` gets each line of metrics, and stops the run by returning True or by raising.
    Raises InputError before training starts, or RunError if the run fails. Ctrl-C saves first, and
    then raises KeyboardInterrupt.
    """
    from apexq.training import launch, provenance

    layers = _layers(game, overrides, config)
    options = {"config": config, "out": out, "resume": resume, "address": address}
    call = provenance.Call(["train", layers[1]["env.id"]], {"preset": preset} | options, layers[-1])
    if not resume:
        return launch.train(preset, layers, _out(out), address, quiet, call, _checked(callback))
    if (folder := _out(out)) is None:
        raise InputError("--resume needs --out, the folder to start or to go on in")
    return launch.start_or_go_on(preset, layers, folder, address, quiet, call, _checked(callback))


def resume(
    run: PathLike,
    overrides: Overrides = None,
    *,
    out: PathLike | None = None,
    address: str | None = None,
    quiet: bool = False,
    undo: bool = False,
    trust: bool = False,
    callback: Callback = None,
) -> dict[str, Any]:
    """Go on from the newest checkpoint of the run folder `run`. Returns and raises as `train` does.

    The `stop` settings count from the start of the run. One that has met them is left as it is. With `undo`
    it first returns to where it stood before the last resume that changed its settings.
    A copy's URL is first fetched into the folder `out`, by default runs/NAME.
    """
    from apexq.storage.stores import is_url
    from apexq.training import launch

    path, changes = _path(run), _layers(None, overrides, None)[-1]
    if is_url(run) or out is not None:
        path, changes = launch.fetched(os.fspath(run), _out(out), changes)
    return launch.resume(path, changes, address, quiet, undo, trust, _checked(callback))


def status(run: PathLike, *, redis_url: str | None = None) -> dict[str, Any]:
    """A run's latest summary, with its "bottleneck". `run` is a folder, a URL or, in Redis, a run's name.

    Of a sweep it gives its "runs" and the "seconds_left".
    """
    from apexq.experiments import progress
    from apexq.monitoring import boards
    from apexq.storage import fetching
    from apexq.storage.run_folder import RunFolder
    from apexq.storage.stores import is_url

    with fetching.readable(run, fetching.summaries) as path:
        if progress.is_sweep(path):
            return progress.status(path, fetched=is_url(run)) | {"sweep": os.fspath(run)}
        if is_url(run):
            return boards.FolderBoard(RunFolder(path)).read() | {"run": run}
    return boards.find(os.fspath(run), redis_url).read()


def metrics(run: PathLike, *, evaluations: bool = False) -> "dict[str, np.ndarray]":
    """A run's curves, live or finished: for each metric its value in each line, or NaN.

    With `evaluations` there is one value for each of those, at the frames where its policy was taken.
    """
    import numpy as np

    from apexq.storage import fetching
    from apexq.storage.run_folder import RunFolder

    with fetching.readable(run, fetching.records) as path:
        (folder := RunFolder(path)).settings()
        lines = list(folder.metrics.evaluations() if evaluations else folder.metrics)
    names = (
        ["frames", "seconds", "updates", "mean"] if evaluations else [name for line in lines for name in line]
    )
    return {
        name: np.array([line.get(name) for line in lines], float)
        for name in dict.fromkeys(names)
        if name != "evaluation"
    }


def scale(run: PathLike, actors: int, *, redis_url: str | None = None) -> dict[str, Any]:
    """Change a live run's number of actors. Returns its status, with "advice" if fewer would do."""
    from apexq.monitoring import boards, scaling

    return scaling.scale(boards.find(os.fspath(run), redis_url), actors)


def evaluate(
    run: PathLike,
    overrides: Overrides = None,
    *,
    episodes: int = 30,
    checkpoint: "Choice" = "best",
    keep: bool = True,
    trust: bool = False,
) -> dict[str, Any]:
    """Play fresh games with a run's policy. Returns their scores, the protocol, and predicted values.

    `checkpoint` is "best", "latest" or the frames of a kept policy. With `keep`, reports use the result,
    unless `run` is a URL, which is only read.
    """
    agent = _agent(run, overrides, checkpoint, trust, episodes)
    from apexq.playing.evaluation import evaluate
    from apexq.storage.stores import is_url

    return evaluate(agent, keep and not is_url(run))


def video(
    run: PathLike,
    out: PathLike,
    overrides: Overrides = None,
    *,
    seconds: float | None = None,
    checkpoint: "Choice" = "best",
    trust: bool = False,
) -> dict[str, Any]:
    """Film one game as an .mp4 or a .gif, for at most `seconds`. A GIF lasts 20 s by default."""

    if seconds is not None and not seconds > 0:
        raise InputError(f"seconds={seconds}: should be above 0")
    with output_file(out, ".mp4", ".gif") as path:
        agent = _agent(run, overrides, checkpoint, trust)
        from apexq.playing.video import film

        return film(agent, path, seconds)


def export(run: PathLike, out: PathLike, *, checkpoint: "Choice" = "best", trust: bool = False) -> None:
    """Write a run's policy as an .onnx file that maps a batch of observations to action values."""

    with output_file(out, ".onnx") as path:
        agent = _agent(run, None, checkpoint, trust)
        from apexq.playing.export import export_onnx

        export_onnx(agent, path)


def load_policy(run: PathLike, *, checkpoint: "Choice" = "best", trust: bool = False) -> "GreedyPolicy":
    """A run's policy, as a callable from an observation, or a batch of them, to the action to take."""
    agent = _agent(run, None, checkpoint, trust)
    from apexq.playing.greedy import GreedyPolicy

    return GreedyPolicy(agent)


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    figures: PathLike | None = None,
    format: str = "svg",
    by: str | Sequence[str] = (),
    published: str | Sequence[str] | None = None,
) -> "Report":
    """Compare run folders, or folders of them, which may be live. A notebook displays the result.

    `out` is an .html page or a .csv table. The folder `figures` gets each figure, as "svg" or "pdf", and its
    curves. `by` has the keys that make the groups, and `published` the agents whose curves are drawn too.
    """
    from apexq.experiments.report import FORMATS, Report
    from apexq.storage import fetching

    if format not in FORMATS:
        raise InputError(f"format={format!r}: should be {' or '.join(FORMATS)}")
    with nullcontext() if out is None else output_file(out, ".html", ".csv") as path, ExitStack() as stack:
        listed = [runs] if isinstance(runs, str | os.PathLike) else runs
        places = [stack.enter_context(fetching.readable(each, fetching.records)) for each in listed]
        made = Report(places, _names(by), None if published is None else _names(published))
        if path is not None:
            made.write(path)
    if figures is not None:
        made.write_figures(_path(figures), format)
    return made


def sweep(
    games: Game | Sequence[Game],
    overrides: Overrides = None,
    *,
    out: PathLike,
    seeds: Sequence[int] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    preset: str = "fast",
    config: PathLike | None = None,
    address: str | None = None,
    at_once: int | None = None,
    spread: bool | None = None,
    shard: tuple[int, int] = (0, 1),
    dry_run: bool = False,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Train every game with every seed and every mix of the values in `vary`, and report on them.

    Returns each run's "run" folder and "status". Runs that have finished are skipped; others resume.
    `shard` (I, N) takes every Nth run from the Ith on, counting from 0. `dry_run` only lists them.
    `spread` places whole runs on a cluster's GPUs, which is the default if it has any but one on this node.
    """
    from apexq.experiments.grid import grid
    from apexq.experiments.sweep import Sweep

    from_file, _, changes = _layers(None, overrides, config)
    listed = [games] if isinstance(games, str) or callable(games) else games
    cells = grid(listed, seeds, vary or {}, from_file, changes, preset)
    _out(out)
    return Sweep(_path(out), cells, shard, quiet).run(address, at_once, spread, dry_run)


def resolved(
    game: Game | None, overrides: Overrides, preset: str, file: PathLike | None
) -> tuple["Resolved", bool]:
    """And whether that fits this machine. If not, a note says why: it may be meant for another."""
    from apexq.settings.machine import this_machine
    from apexq.settings.resolve import resolve
    from apexq.settings.sizing import check_fits

    found = resolve(preset, _layers(game, overrides, file), machine := this_machine(), check=False)
    try:
        check_fits(found.config, machine)
    except InputError as error:
        warn(f"note: these settings would not run on this machine: {error}")
        return found, False
    return found, True


def _path(path: PathLike) -> Path:
    return Path(path).expanduser()


def _out(out: PathLike | None) -> Path | None:
    from apexq.storage.stores import is_url

    if is_url(out):
        raise InputError("--out names a folder on this machine; a URL goes in checkpoint.copy_to")
    return None if out is None else _path(out)


def _checked(callback: Callback) -> Callback:
    if callback is not None and not callable(callback):
        raise InputError(
            f"callback should be a function of one line of metrics, not {type(callback).__name__}"
        )
    return callback


def _names(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [name.strip() for text in texts for name in text.split(",")]


def _agent(
    run: PathLike, overrides: Overrides, checkpoint: "Choice", trust: bool, episodes: int = 1
) -> "Agent":
    from apexq.playing.agent import Agent
    from apexq.storage import fetching

    with fetching.readable(run, fetching.policies(checkpoint)) as path:
        return Agent.of(path, overrides, checkpoint, episodes, trust)


def _layers(game: Game | None, overrides: Overrides, file: PathLike | None) -> list[dict[str, Any]]:
    from apexq.settings import values as settings
    from apexq.settings.resolve import FileLayer
    from apexq.storage.stores import address

    named = settings.from_mapping({} if game is None else {"env.id": game})
    changes = settings.from_mapping(overrides or {})
    if named and changes.get("env.id", named["env.id"]) != named["env.id"]:
        raise InputError(f"two games were given: {named['env.id']} and env.id={changes['env.id']}")
    layers = [FileLayer({} if file is None else settings.from_file(_path(file))), named, changes]
    for layer in layers:
        if (place := layer.get(key := "checkpoint.copy_to")) is not None:
            settings.validate({key: (place := os.fspath(place) if isinstance(place, os.PathLike) else place)})
            layer[key] = address(place)
    return layers
