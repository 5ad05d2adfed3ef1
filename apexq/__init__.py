"""Ape-X for Atari on Ray."""

from apexq.api import (
    config,
    evaluate,
    export,
    load_policy,
    report,
    resume,
    scale,
    status,
    sweep,
    train,
    video,
)
from apexq_core.errors import InputError, RunError

__all__ = [
    "InputError",
    "RunError",
    "config",
    "evaluate",
    "export",
    "load_policy",
    "report",
    "resume",
    "scale",
    "status",
    "sweep",
    "train",
    "video",
]
