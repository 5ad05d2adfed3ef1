"""Brings copies of runs to this machine: whole to resume them, or in part to read them."""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from apexq.console import warn
from apexq.storage import lineage
from apexq.storage.copying import is_log, lineage_in
from apexq.storage.files import read_object, write_object
from apexq.storage.lineage import Lineage
from apexq.storage.lock import FolderLock
from apexq.storage.run_folder import CONFIG, RunFolder
from apexq.storage.stores import Store, address, is_url, open_store
from apexq_core.errors import InputError

TRIES = 4  # a live run may prune a file between the listing and the reading
THREADS = 8

Wanted = Callable[[str], bool]


def summaries(name: str) -> bool:
    return name.endswith((".json", CONFIG)) and "set-aside/" not in name


def records(name: str) -> bool:
    return summaries(name) or name.rpartition("/")[2] == "metrics.jsonl"


def policies(choice: object) -> Wanted:
    """What playing with that checkpoint needs."""
    kept = () if choice in ("best", "latest") else ("checkpoints/policies/",)
    return lambda name: summaries(name) or name.startswith(("checkpoints/best", "checkpoints/update-", *kept))


@contextmanager
def readable(place: str | os.PathLike[str], wanted: Wanted) -> Iterator[Path]:
    """A folder as it is, or a passing one with part of what a URL holds. Errors then name the URL."""
    if not is_url(place):
        yield Path(place).expanduser()
        return
    store = open_store(str(place))
    with tempfile.TemporaryDirectory(prefix="apexq-") as scratch:
        _download(store, folder := Path(scratch, _name(store.place)), wanted)
        try:
            yield folder
        except InputError as error:
            raise InputError(str(error).replace(str(folder), store.place)) from None


def folder_for(url: str) -> Path:
    return Path("runs", _name(address(url)))


def bring(store: Store, path: Path) -> bool:
    """Make `path` the run that the store holds, unless it is that already. False if the store holds none.

    A folder that the copy has gone on from is kept beside it, under a hidden name.
    """
    if CONFIG not in store.sizes():
        return False
    if not (record := lineage_in(store)):  # another tool has put it there
        store.write(lineage.NAME, json.dumps(record := Lineage.of({})._asdict()).encode())
    theirs, stale = Lineage.of(record), RunFolder(path).holds_a_run
    if stale and (ours := Lineage.of(read_object(path / lineage.NAME))).covers(theirs):
        return True
    if stale and ours.run != theirs.run:
        raise InputError(f"{path} and {store.place} hold different runs; choose another --out")
    try:
        if not stale and path.exists() and any(path.iterdir()):
            raise InputError(f"{path} already exists; choose another --out")
        (path := path.resolve()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}-fetched-", dir=path.parent) as scratch:
            _download(store, whole := Path(scratch, "run"), lambda name: not name.startswith("."))
            write_object(whole / lineage.NAME, theirs._asdict())
            if stale:
                with closing(FolderLock(path)):
                    kept = path.replace(tempfile.mkdtemp("", f".{path.name}-superseded-", path.parent))
                warn(f"{store.place} has gone on from {path}, which is now in {kept}")
            whole.replace(path)
    except OSError as error:
        raise InputError(f"cannot fetch {store.place} into {path}: {error.strerror}") from None
    return True


def _name(place: str) -> str:
    return place.rpartition("/")[2].lstrip(".") or "run"


def _download(store: Store, to: Path, wanted: Wanted) -> None:
    def fetch(name: str) -> None:
        (path := to / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            blocks = (store.read_block(name, number) for number in itertools.count())
            file.writelines(itertools.takewhile(bool, blocks) if is_log(name) else [store.read(name)])
        if path.name == CONFIG:
            path.with_name("checkpoints").mkdir(exist_ok=True)

    for _ in range(TRIES):
        shutil.rmtree(to, ignore_errors=True)
        to.mkdir()
        with suppress(FileNotFoundError), ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(fetch, filter(wanted, store.sizes())))
            return
    raise InputError(f"{store.place} changes faster than it can be fetched; stop the run that writes it")
