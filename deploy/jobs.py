"""`apexq-job`, on a cluster's head: Ray jobs that are copied to its store, and that a new head takes up."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
from ray.job_submission import JobSubmissionClient

from apexq.storage.stores import Store, address, open_store
from apexq_core.errors import InputError
from apexq_core.keys import without_password

DATA = Path(os.environ.get("APEXQ_DATA", Path.home() / ".apexq/data"))
STORE = DATA / "store"  # holds its address
RECORDS = ".jobs"  # in the store, or without one here: the words of each job that has not finished


@click.group(help=__doc__)
def cli() -> None:
    pass


@cli.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("command", type=click.Choice(["train", "sweep"]))
@click.argument("words", nargs=-1, required=True)
def start(name: str, command: str, words: tuple[str, ...]) -> None:
    """Start or go on with ~/runs/NAME. WORDS are those of the apexq command, but for --out."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(f"{name!r}: a job's name has letters, digits, '_', '.' and '-'")
    if any(without_password(word) != word for word in words if "://" in word):
        raise InputError("a job's words are saved, so they may hold no password")
    if _is_live(name):
        raise InputError(f"{name} is running; `apexq-job stop {name}` ends it")
    _records().write(name, json.dumps([command, *words]).encode())
    _submit(name, [command, *words])


@cli.command()
@click.argument("name")
def stop(name: str) -> None:
    """Save and end the job. Only `start` takes it up again."""
    if name not in _records().sizes() and not _is_live(name):
        raise InputError(f"no job {name} is unfinished")
    _records().remove(name)
    if _is_live(name):
        _ray().stop_job(name)
    while _is_live(name):
        time.sleep(0.5)
    click.echo(f"Stopped {name}")


@cli.command()
@click.argument("store", required=False)
def recover(store: str | None) -> None:
    """Copy jobs to STORE from now on, and take up the unfinished ones. A head does this as it starts."""
    DATA.mkdir(parents=True, exist_ok=True)
    STORE.write_text(address(store) if store else "")
    records = _records()
    records.write(".checked", b"")  # so that a store that cannot be written fails `ray up`
    for name in records.sizes():
        if not name.startswith(".") and not _is_live(name):
            _submit(name, json.loads(records.read(name)))


@cli.command(hidden=True, context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("words", nargs=-1)
def run(name: str, words: tuple[str, ...]) -> None:
    """What Ray runs."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # apexq gets it too, and saves
    command = [sys.executable, "-m", "apexq", *words, "--out", str(Path.home() / "runs" / name)]
    command += ["--resume"] if words[0] == "train" else []
    command += [f"checkpoint.copy_to={json.dumps(f'{_store()}/{name}')}"] if _store() else []
    if (code := subprocess.call(command)) == 0:
        _records().remove(name)
    sys.exit(code)


def _store() -> str:
    return STORE.read_text() if STORE.exists() else ""


def _records() -> Store:
    return open_store(f"{_store() or DATA}/{RECORDS}")


def _ray() -> JobSubmissionClient:
    return JobSubmissionClient("http://127.0.0.1:8265")


def _is_live(name: str) -> bool:
    return any(job.submission_id == name and not job.status.is_terminal() for job in _ray().list_jobs())


def _submit(name: str, words: list[str]) -> None:
    ray = _ray()
    if any(job.submission_id == name for job in ray.list_jobs()):
        ray.delete_job(name)
    entrypoint = shlex.join([sys.executable, __file__, "run", name, "--", *words])
    ray.submit_job(entrypoint=f"exec {entrypoint}", submission_id=name)
    click.echo(f"Started {name}; `ray job logs {name}` shows its output")


if __name__ == "__main__":
    try:
        cli(prog_name="apexq-job")
    except InputError as error:
        click.echo(f"apexq-job: {error}", err=True)
        sys.exit(2)
