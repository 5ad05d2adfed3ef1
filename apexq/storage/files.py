"""Files that appear whole or not at all, and errors that name their file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from apexq.storage.records import Line
from apexq_core.errors import InputError

PARTIAL = ".*.partial"  # what a process that is killed in mid-write leaves


class WriteFailed(OSError):
    pass


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """An error in a write, such as a full disk, names no file by itself."""
    try:
        yield
    except OSError as error:
        raise WriteFailed(error.errno, error.strerror, str(path)) from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file that is there and cannot be read is neither missing nor damaged, so nothing may replace it."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Once this returns, a `durable` file survives a loss of power. Its folder may move meanwhile."""
    name = PARTIAL.replace("*", f"{path.name}.{os.getpid()}")
    with writing(path):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            with open(name, "wb", opener=partial(os.open, mode=0o666, dir_fd=folder)) as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            os.replace(name, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            if durable:
                os.fsync(folder)
        finally:
            with suppress(OSError):
                os.unlink(name, dir_fd=folder)
            os.close(folder)


def write_object(path: Path, value: Line, durable: bool = True) -> None:
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n", durable)


def parse_object(text: bytes) -> Line:
    """Empty for what a crash has torn."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def read_object(path: Path) -> Line:
    """Empty if the file is missing or torn."""
    with suppress(FileNotFoundError), reading(path):
        return parse_object(path.read_bytes())
    return {}
