"""States of a run that a resume has set aside. Each is a run folder of its own, but for the metrics."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from apexq.storage import evaluations
from apexq.storage.files import writing
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.errors import InputError

FOLDER = "set-aside"
_BEFORE, _UNDONE = "before-change", "undone"
_FOLDERS = ("checkpoints", evaluations.FOLDER)
_RECORDS = ("config.yaml", "auto.json", "summary.json")


def set_aside(folder: RunFolder, trained_with: Config) -> None:
    """Keep the checkpoints as they are, unless that was done and none has been written since."""
    with suppress(InputError, OSError):
        if last_set_aside(folder).checkpoints.files()[-1].samefile(folder.checkpoints.files()[-1]):
            return
    with writing(folder.path / FOLDER):
        RunFolder(copy := _copy(folder.path, folder.path / FOLDER / ".new")).write_settings(
            trained_with, folder.auto()
        )
        copy.rename(_next(folder, _BEFORE))


def last_set_aside(folder: RunFolder) -> RunFolder:
    if not (found := sorted((folder.path / FOLDER).glob(f"*-{_BEFORE}"))):
        raise InputError(f"{folder.path} has nothing to undo: no resume has changed its settings")
    return RunFolder(found[-1])


def go_back(folder: RunFolder, earlier: RunFolder) -> Path:
    """Returns where the undone state is kept. If this is cut short, it can be done again."""
    with writing(folder.path / FOLDER):
        undone = _copy(folder.path, folder.path / FOLDER / ".new").rename(_next(folder, _UNDONE))
        copy = _copy(earlier.path, folder.path / FOLDER / ".new")
        for name in _FOLDERS:
            shutil.rmtree(folder.path / name, ignore_errors=True)
        for path in list(copy.iterdir()):
            path.replace(folder.path / path.name)
        shutil.rmtree(earlier.path.replace(copy))
    return undone


def _next(folder: RunFolder, kind: str) -> Path:
    numbers = [int(path.name[:4]) for path in (folder.path / FOLDER).glob("[0-9]" * 4 + "-*")]
    return folder.path / FOLDER / f"{max(numbers, default=0) + 1:04d}-{kind}"


def _copy(run: Path, to: Path) -> Path:
    shutil.rmtree(to, ignore_errors=True)
    to.mkdir(parents=True)
    for name in _FOLDERS:
        if (run / name).exists():
            shutil.copytree(run / name, to / name, copy_function=_share)
    for name in _RECORDS:
        with suppress(FileNotFoundError):
            shutil.copyfile(run / name, to / name)
    return to


def _share(source: str, target: str) -> None:
    """A checkpoint's files are only ever replaced, so a link is as good as a copy, where a disk has links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
