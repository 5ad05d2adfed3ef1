"""Keeps a user's own `learner.py` or `actors/` from standing in for apexq's packages of those names."""

import importlib
import sys
from pathlib import Path

from apexq_core.errors import InputError

ROLES = ("actors", "learner", "replay_server")
HOME = Path(__file__).parents[2]  # holds apexq's packages


def claim_role_packages() -> None:
    """Import the role packages from beside apexq, whatever comes first on `sys.path`.

    Ray puts the working folder first on every worker's path.
    """
    sys.path.insert(0, str(HOME))
    try:
        for name in ROLES:
            module = importlib.import_module(name)
            origin = getattr(module, "__file__", None)
            if origin is None or Path(origin).parent.resolve() != (HOME / name).resolve():
                raise InputError(f"{origin or module} hides apexq's package {name!r}; please rename it")
    finally:
        sys.path.remove(str(HOME))
