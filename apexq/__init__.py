"""Ape-X for Atari on Ray."""

from apexq.api import config, evaluate, resume, train
from apexq_core.errors import InputError, RunError

__all__ = ["InputError", "RunError", "config", "evaluate", "resume", "train"]
