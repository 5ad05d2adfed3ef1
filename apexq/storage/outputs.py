"""Files that a command writes for the user."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from apexq_core.errors import InputError


@contextmanager
def output_file(out: str | os.PathLike[str], *suffixes: str) -> Iterator[Path]:
    """Yields a path with the same suffix, in lower case. It replaces `out` only if the block ends well."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--out should name a {' or '.join(suffixes)} file, not {path}")
    try:
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        with tempfile.TemporaryDirectory(prefix=".apexq-", dir=nearest) as scratch:
            yield (partial := Path(scratch) / f"out{path.suffix.lower()}")
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or str(error).splitlines()[0]}") from None
