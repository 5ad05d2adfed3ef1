"""`train` and `resume`, up to where the driver takes over. Mistakes show here, before a file changes."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from apexq.console import say, warn
from apexq.environments import trust as trusted
from apexq.environments.own_networks import try_networks
from apexq.environments.tasks import make_task
from apexq.monitoring import boards
from apexq.monitoring.metrics import METRICS
from apexq.monitoring.terminal import command
from apexq.monitoring.wandb_log import check_wandb
from apexq.runtime.on_ray.session import actor_room, cluster_address, joined
from apexq.settings import values as settings
from apexq.settings.machine import Machine, this_machine
from apexq.settings.resolve import FileLayer, Resolved, resolve
from apexq.settings.scopes import excluded_by
from apexq.settings.values import Settings
from apexq.storage import fetching, stores
from apexq.storage import undo as set_asides
from apexq.storage.copying import check_free
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq.training import driver, provenance, resuming
from apexq.training.copier import Copier
from apexq.training.journal import Callback
from apexq.training.warm_start import warm_start
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.task import Task

COPY_TO = "checkpoint.copy_to"


def train(
    preset: str,
    layers: Sequence[Settings],
    out: Path | None,
    address: str | None,
    quiet: bool,
    call: provenance.Call,
    callback: Callback | None,
) -> Line:
    with _prepared(partial(resolve, preset, layers), address) as (resolved, machine, task):
        boards.check_redis(resolved.config.redis_url)
        if place := resolved.config.checkpoint.copy_to:
            check_free(stores.open_store(place), out)
        start = warm_start(resolved.config, task.spec)
        folder = RunFolder.create(out, *resolved) if out else RunFolder.create_under(Path("runs"), *resolved)
        try:
            (copier := Copier(folder, place)).claim()
        except InputError:
            folder.discard()
            raise
        if start is not None:
            folder.checkpoints.save_initial(start.arrays)
            folder.notice(start.news)
        if task.spec.left_out:
            folder.notice(f"text is left out of the observations: {', '.join(task.spec.left_out)}")
        on_start = partial(folder.add_start, provenance.record(call, resolved.config, machine))
        return driver.run(resolved.config, task, folder, machine, quiet, None, on_start, callback, copier)


def start_or_go_on(
    preset: str,
    layers: Sequence[Settings],
    out: Path,
    address: str | None,
    quiet: bool,
    call: provenance.Call,
    callback: Callback | None,
) -> Line:
    """From `out` or from its copy, whichever has come further, and from nothing only if neither has a run."""
    given, folder = {key: value for layer in layers for key, value in layer.items()}, RunFolder(out)
    if place := given.get(COPY_TO):
        try:
            fetching.bring(stores.open_store(place), out)
        except stores.StoreError:
            if not folder.holds_a_run:
                raise
    if not folder.holds_a_run:
        return train(preset, layers, out, address, quiet, call, callback)
    saved = settings.validate(folder.settings())
    began_with = next((start["preset"] for start in folder.starts() if start["preset"]), preset)
    if began_with not in (preset, given.get("algorithm")):
        raise InputError(f"{out} began with --preset {began_with}, not {preset}; choose another --out")
    # What was sized, and what a file holds to no effect, is no wish for a change.
    changes = {
        key: value
        for layer in layers
        for key, value in layer.items()
        if given[key] != "auto" and not (isinstance(layer, FileLayer) and excluded_by(key, saved))
    }
    return resume(out, changes, address, quiet, False, False, callback, repeated=True)


def fetched(url: str, out: Path | None, changes: Settings) -> tuple[Path, Settings]:
    """The folder in which to resume a copy, and the changes with which the run goes on being copied there."""
    store, path = stores.open_store(url), out or fetching.folder_for(url)
    if not fetching.bring(store, path):
        raise InputError(f"{store.place} holds no run")
    return path, {COPY_TO: store.place} | changes


def resume(
    path: Path,
    changes: Settings,
    address: str | None,
    quiet: bool,
    undo: bool,
    trust: bool,
    callback: Callback | None,
    repeated: bool = False,
) -> Line:
    """If `repeated`, the `changes` are the command that began the run."""
    folder, tell = RunFolder(path), (lambda text: None) if quiet else say
    source = set_asides.last_set_aside(folder) if undo else folder
    saved = source.settings()
    named = _named(settings.validate(saved))
    trusted.require({key: value for key, value in named.items() if key not in changes}, path, trust)
    with closing(folder), ExitStack() as stack:
        folder.lock()
        boards.FolderBoard(folder).clear()
        checkpoint = resuming.starting_point(source)
        trained_with = settings.validate(checkpoint.settings if checkpoint else saved)
        fit = partial(resuming.resumed_settings, saved, source.auto(), trained_with, changes)
        resolved, machine, task = stack.enter_context(_prepared(fit, address))
        resuming.check_own_code(config := resolved.config, task, checkpoint)
        if changes.get("redis_url"):  # one that the run had before may be gone, which never stops training
            boards.check_redis(config.redis_url)
        past, summary = resuming.Past.read(source, folder.metrics, checkpoint), source.summary()
        del checkpoint
        reached = resuming.already_stopped(config, past, summary)
        text = f"{path} has reached stop.{reached}; to go on, raise that or set it to null"
        altered = {key for key, value in changes.items() if saved.get(key) != value}
        if reached and altered - {COPY_TO} and not repeated:
            raise InputError(text)
        (copier := Copier(folder, config.checkpoint.copy_to)).claim(patient=COPY_TO not in altered)
        if undo:
            undone = set_asides.go_back(folder, source)
            folder.metrics.rewind(past.includes)
            folder.log(news := f"Went back to update {past.totals.updates:,}; what came after is in {undone}")
            tell(news)
        if reached:
            with copier:
                tell(text)
            return summary | {"run": str(path)}

        def on_start() -> None:
            changed = settings.differences(trained_with, config)
            if resuming.needs_setting_aside(changed, resolved) and folder.checkpoints.files():
                set_asides.set_aside(folder, trained_with)
                tell(f"To return to the run as it was: {command()} resume {shlex.quote(str(path))} --undo")
            folder.metrics.rewind(past.includes)
            folder.evaluations.discard_after(past.totals.updates)
            folder.checkpoints.discard_policies_after(past.totals.env_steps * config.env.frame_skip)
            folder.write_settings(*resolved)
            call = provenance.Call(["resume", str(path)], {"undo": undo, "address": address}, changes)
            folder.add_start(provenance.record(call, config, machine))
            listed = ", ".join(changed.values())
            folder.log(f"resumed at update {past.totals.updates}" + (listed and f" with {listed}"))
            if listed:
                tell(f"Changed: {listed}")

        return driver.run(config, task, folder, machine, quiet, past, on_start, callback, copier)


@contextmanager
def _prepared(
    fit: Callable[[Machine], Resolved], address: str | None
) -> Iterator[tuple[Resolved, Machine, Task]]:
    """Settle the settings, try the user's code, and join the cluster."""
    machine, cluster = this_machine(), cluster_address(address)
    resolved = fit(machine if cluster is None else replace(machine, cluster_cores=1))
    config = resolved.config
    if config.runtime == "serial" and address is not None:
        raise InputError("--address needs runtime=ray")
    check_wandb(config)
    task = make_task(config)
    try_networks(config, task.spec, METRICS.keys() - {"mean_q", "kl", "entropy"} | boards.SUMMARY_KEYS)
    trusted.remember(_named(config))
    if machine.gpu_problem and "learner.device" in resolved.auto:
        warn(f"using the CPU, as {machine.gpu_problem}")

    with ExitStack() as stack:
        if cluster is not None and config.runtime == "ray":
            stack.enter_context(joined(cluster))
            machine = replace(machine, cluster_cores=actor_room(1, config.learner.threads))
            resolved = fit(machine)
        yield resolved, machine, task


def _named(config: Config) -> dict[str, str]:
    """What training runs or calls outside apexq."""
    servers = {"redis_url": config.redis_url, COPY_TO: config.checkpoint.copy_to}
    return config.own_code | {key: value for key, value in servers.items() if value}
