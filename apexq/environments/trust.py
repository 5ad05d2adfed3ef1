"""Keeps a run folder from running code, or calling a server, that this user has never named.

What a user has trained with, or passed `--trust` for, is noted in their home, where no run folder can forge
it. A module's note is of its name and its place, so another person's `envs.py` is not taken for one's own.
"""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from apexq_core.errors import InputError
from apexq_core.keys import without_password


def remember(named: Mapping[str, str]) -> None:
    """`named` has keys of the config and their values."""
    for key, value in named.items():
        with suppress(OSError):  # without a home, every command needs --trust
            note, text = _note(key, value)
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_bytes(text)


def require(named: Mapping[str, str], run: Path, trust: bool) -> None:
    unknown = [
        f"{key}={value}" for key, value in named.items() if not os.access(_note(key, value)[0], os.F_OK)
    ]
    if trust:
        remember(named)
    elif unknown:
        raise InputError(
            f"{run} names {' and '.join(unknown)}, which you have not used from this folder before. "
            "If you trust it, repeat this once with --trust (in Python, trust=True)"
        )


def _note(key: str, value: str) -> tuple[Path, bytes]:
    place = "" if key == "redis_url" else _place(value.partition(":")[0].partition(".")[0])
    text = os.fsencode(f"{without_password(value)} {place}\n")
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "apexq/trusted" / hashlib.sha256(text).hexdigest(), text


def _place(module: str) -> str:
    """Where an import would look first. Nothing is run."""
    spec = PathFinder.find_spec(module, [str(Path.cwd()), *sys.path])
    return os.path.realpath(spec.origin or next(iter(spec.submodule_search_locations or ""))) if spec else ""
