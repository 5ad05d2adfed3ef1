"""Where a copy of a run lies: a folder, or anything that fsspec has a URL for.

A file appears whole or not at all. A log grows block by block; as a bucket cannot append, there each block
after the first is an object of its own, `NAME.part-000001`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from apexq.storage.files import write_atomically
from apexq_core.errors import InputError

BLOCK_BYTES = 2**20
_PART = re.compile(r"\.part-\d{6}$")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


class StoreError(InputError):
    """It does not answer, or refuses."""


def is_url(place: object) -> bool:
    return isinstance(place, str) and bool(re.match(r"[\w:+-]+://", place))


def address(place: str) -> str:
    """The form in which it is saved, which means the same from any working folder."""
    if not is_url(place):
        return str(Path(place).expanduser().absolute())
    if re.search(r"://[^/@]*:.*@|\?|::", place):
        raise InputError(
            "a copy's URL is saved with the run, so it may hold no password, query or chain; "
            "give credentials as the store's own tools take them, such as AWS_PROFILE"
        )
    return address(place.removeprefix("file://")) if place.startswith("file://") else place.rstrip("/")


def open_store(place: str) -> "Store":
    return Store(place) if is_url(place := address(place)) else Folder(place)


class Store:
    """Names are relative, with `/`. Any method raises StoreError, and reading also FileNotFoundError."""

    def __init__(self, place: str) -> None:
        import fsspec

        self.place = place
        try:
            self._files, self._root = fsspec.url_to_fs(place, use_listings_cache=False)
        except ImportError as error:
            extra = _EXTRAS.get(place.partition(":")[0])
            remedy = f"in apexq's checkout, run: pip install '.[{extra}]'" if extra else str(error)
            raise InputError(f"{place} needs a further package; {remedy}") from None
        except Exception as error:
            raise StoreError(f"{place}: {error}") from None

    def sizes(self) -> dict[str, int]:
        """Of every file."""
        with self._reaching():
            found = self._files.find(self._root, detail=True)
        sizes: dict[str, int] = {}
        for path, facts in found.items():
            name = _PART.sub("", path.removeprefix(f"{self._root}/"))
            if not {"", ".."} & set(name.split("/")):
                sizes[name] = sizes.get(name, 0) + facts["size"]
        return sizes

    def read(self, name: str) -> bytes:
        with self._reaching(FileNotFoundError):
            return self._files.cat_file(f"{self._root}/{name}")

    def write(self, name: str, data: bytes) -> None:
        with self._reaching():
            self._files.pipe_file(f"{self._root}/{name}", data)

    def remove(self, name: str) -> None:
        with self._reaching(), suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")

    def read_block(self, name: str, number: int) -> bytes:
        """Empty past the end."""
        with suppress(FileNotFoundError):
            return self.read(_part(name, number))
        return b""

    def write_block(self, name: str, number: int, data: bytes) -> None:
        self.write(_part(name, number), data)

    def shorten(self, name: str, size: int, to: int) -> None:
        """Of a log of `size` bytes, drop at least the blocks that begin at `to` or later."""
        for number in reversed(range(-(-to // BLOCK_BYTES), -(-size // BLOCK_BYTES))):
            self.remove(_part(name, number))

    @contextmanager
    def _reaching(self, *passed_on: type[Exception]) -> Iterator[None]:
        try:
            yield
        except passed_on:
            raise
        except Exception as error:  # each store's library has its own kinds
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise StoreError(f"{self.place}: {cause}") from None


class Folder(Store):
    """What it holds is a plain run folder."""

    def write(self, name: str, data: bytes) -> None:
        with self._reaching():
            write_atomically(self._made_room_for(name), data)

    def read_block(self, name: str, number: int) -> bytes:
        with self._reaching(), suppress(FileNotFoundError):
            return block_of(Path(self.place, name), number)
        return b""

    def write_block(self, name: str, number: int, data: bytes) -> None:
        with self._reaching():
            (path := self._made_room_for(name)).touch()
            with path.open("r+b") as file:
                file.seek(number * BLOCK_BYTES)
                file.write(data)

    def shorten(self, name: str, size: int, to: int) -> None:
        if to < size:
            with self._reaching():
                os.truncate(Path(self.place, name), to)

    def remove(self, name: str) -> None:
        super().remove(name)
        with suppress(OSError):  # unless it holds more
            os.removedirs(Path(self.place, name).parent)

    def _made_room_for(self, name: str) -> Path:
        (path := Path(self.place, name)).parent.mkdir(parents=True, exist_ok=True)
        return path


def block_of(log: Path, number: int) -> bytes:
    with log.open("rb") as file:
        file.seek(number * BLOCK_BYTES)
        return file.read(BLOCK_BYTES)


def _part(name: str, number: int) -> str:
    return f"{name}.part-{number:06d}" if number else name
