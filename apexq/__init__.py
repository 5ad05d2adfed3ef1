"""Ape-X for Atari on Ray."""

import sys

from apexq.api import (
    config,
    evaluate,
    export,
    load_policy,
    metrics,
    report,
    resume,
    scale,
    status,
    sweep,
    train,
    video,
)
from apexq_core.errors import InputError, RunError

if sys.platform == "win32":
    raise SystemExit("apexq: native Windows is not supported; use WSL, which `wsl --install` sets up")

__all__ = [
    "InputError",
    "RunError",
    "config",
    "evaluate",
    "export",
    "load_policy",
    "metrics",
    "report",
    "resume",
    "scale",
    "status",
    "sweep",
    "train",
    "video",
]
