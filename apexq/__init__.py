"""Ape-X for Atari on Ray."""

from apexq.api import config, evaluate, resume, scale, status, train
from apexq_core.errors import InputError, RunError

__all__ = ["InputError", "RunError", "config", "evaluate", "resume", "scale", "status", "train"]
