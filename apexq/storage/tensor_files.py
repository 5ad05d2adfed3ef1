"""Arrays in files, with a checksum. Nothing here runs pickled code."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from apexq.storage.files import reading, write_atomically
from apexq_core.errors import InputError
from apexq_core.messages import Arrays

FORMAT = 3

Metadata = dict[str, Any]  # each value is stored as JSON


class Damaged(Exception):
    pass


def save(path: Path, arrays: Arrays, metadata: Metadata) -> None:
    texts = {name: json.dumps(value) for name, value in {"format": FORMAT, **metadata}.items()}
    arrays = {
        name: np.asarray(array, order="C") for name, array in arrays.items()
    }  # safetensors ignores strides
    write_atomically(path, safetensors.numpy.save(arrays, texts | {"crc32": _checksum(arrays, texts)}))


def load(path: Path) -> tuple[Arrays, Metadata]:
    with _opened(path) as file:
        texts = file.metadata() or {}
        checksum, version = texts.pop("crc32", None), int(texts["format"])
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (checksum is not None or version > 1) and checksum != _checksum(arrays, texts):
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
        with reading(path):  # safetensors calls every file that it cannot open missing
            path.open("rb").close()
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except FileNotFoundError:
        raise Damaged("it is missing") from None
    except InputError:
        raise
    except (OSError, safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise Damaged(str(error)) from None


def _checksum(arrays: Arrays, texts: dict[str, str]) -> str:
    shapes = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    crc = zlib.crc32(json.dumps([texts, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return str(crc)
