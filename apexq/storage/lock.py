"""One writer for each folder. The lock also tells where its folder is now, and reserves room on the disk."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

import psutil

from apexq_core.errors import InputError

NAME = ".lock"
RESERVE_BYTES = 2**17  # held while a run is live, so that it can record a full disk


class FolderLock:
    """The kernel frees it when this process ends, however it ends."""

    def __init__(self, folder: Path) -> None:
        try:
            self._file = (folder / NAME).open("ab", buffering=0)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise InputError(f"{folder} is in use: another apexq process is writing there") from None
            self._file.truncate(0)
            self._file.write(os.urandom(RESERVE_BYTES))  # zeros take no room on a disk that compresses
        except OSError as error:
            raise InputError(f"cannot write in {folder}: {error.strerror}") from None
        self._identity = os.fstat(self._file.fileno())

    def is_in(self, folder: Path) -> bool:
        try:
            return os.path.samestat(self._identity, (folder / NAME).stat())
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # a passing fault of the disk is no move
            return True

    def folder(self) -> Path | None:
        """None if it was deleted."""
        places = (
            Path(each.path).parent for each in psutil.Process().open_files() if each.fd == self._file.fileno()
        )
        return next(filter(self.is_in, places), None)

    def free_reserve(self) -> None:
        with suppress(OSError):
            self._file.truncate(0)

    def close(self) -> None:
        self.free_reserve()
        self._file.close()


def in_use(folder: Path) -> bool:
    try:
        with (folder / NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
