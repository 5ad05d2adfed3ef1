"""Files that appear whole or not at all, and arrays with a checksum. Nothing here runs pickled code."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from apexq_core.errors import InputError
from apexq_core.messages import Arrays

FORMAT = 2
PARTIAL = ".*.partial"  # what a process that is killed in mid-write leaves

Metadata = dict[str, Any]  # each value is stored as JSON


class Damaged(Exception):
    pass


class WriteFailed(OSError):
    pass


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error in a write, such as a full disk, names no file by itself."""
    try:
        yield
    except OSError as error:
        raise WriteFailed(error.errno, error.strerror, str(path)) from None


def write_atomically(path: Path, data: bytes) -> None:
    """Once this returns, the file survives a loss of power."""
    partial = path.with_name(PARTIAL.replace("*", path.name))
    with naming(path):
        path.parent.mkdir(exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def save(path: Path, arrays: Arrays, metadata: Metadata) -> None:
    texts = {name: json.dumps(value) for name, value in {"format": FORMAT, **metadata}.items()}
    write_atomically(path, safetensors.numpy.save(arrays, texts | {"crc32": _checksum(arrays, texts)}))


def load(path: Path) -> tuple[Arrays, Metadata]:
    with _opened(path) as file:
        texts = file.metadata() or {}
        checksum, version = texts.pop("crc32", None), int(texts["format"])
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (checksum is not None or version == FORMAT) and checksum != _checksum(arrays, texts):
            raise Damaged("its checksum is wrong")
        metadata = {name: json.loads(text) for name, text in texts.items()}
    if version > FORMAT:
        raise InputError(f"{path} has format {version}; this apexq reads formats up to {FORMAT}")
    return arrays, metadata


def peek(path: Path, name: str) -> Any:
    """One value of the metadata, or None, without reading the arrays or checking the sum."""
    with _opened(path) as file:
        return json.loads((file.metadata() or {}).get(name, "null"))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except FileNotFoundError:
        raise Damaged("it is missing") from None
    except (OSError, safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise Damaged(str(error)) from None


def _checksum(arrays: Arrays, texts: dict[str, str]) -> str:
    shapes = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    crc = zlib.crc32(json.dumps([texts, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return str(crc)
