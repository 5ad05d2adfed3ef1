"""Game names as people write them, and the published scores of each game."""

import csv
import difflib
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from apexq_core.config import OWN_ENVIRONMENT
from apexq_core.errors import InputError

if TYPE_CHECKING:
    import numpy as np


TWO_PLAYER = {"combat", "joust", "maze_craze", "warlords"}  # ALE ships these but cannot score them
STICKY_BY_VERSION = {"0": 0.25, "4": 0.0, "5": 0.25}  # as Gymnasium registers them

_NAME = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:noframeskip|deterministic)?(?:-v([045]))?")


def parse_game(name: str) -> tuple[str, float | None]:
    """The ROM's name, and the chance of sticky actions if the spelling implies one.

    A Gymnasium id or `module:factory` comes back as it is, unchecked.
    """
    from ale_py import roms
    from gymnasium import registry

    name = name.strip()
    if name in registry and "ale_py" not in str(registry[name].entry_point):
        return name, None
    match = _NAME.fullmatch(" ".join(name.lower().split()))
    assert match is not None
    known = {_letters(rom): rom for rom in roms.get_all_rom_ids()}
    rom = known.get(_letters(match[1]))
    if rom is None and OWN_ENVIRONMENT.search(name):
        return name, None
    if rom is None:
        raise unknown_game(name)
    if rom in TWO_PLAYER:
        raise InputError(f"{rom} is a two-player game, which ALE cannot run with one agent")
    return rom, STICKY_BY_VERSION.get(match[2])


def unknown_game(name: str) -> InputError:
    from ale_py import roms
    from gymnasium import registry

    match = _NAME.fullmatch(" ".join(name.lower().split()))
    ids = [each for each, spec in registry.items() if "ale_py" not in str(spec.entry_point)]
    names = {each.lower(): each for each in {*roms.get_all_rom_ids(), *ids} - TWO_PLAYER}
    nearest = _nearest(match[1] if match else name, names)
    hint = "; name the package that registers it too, as in PACKAGE:ID" * bool(OWN_ENVIRONMENT.search(name))
    return InputError(f"unknown game {name!r}" + (f"; did you mean {names[nearest]}?" if nearest else hint))


def atari57() -> list[str]:
    return list(_published())


@cache
def _published() -> dict[str, tuple[float, float]]:
    rows = csv.DictReader(files(__package__).joinpath("atari57_scores.csv").read_text().splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def random_and_human(game: str) -> tuple[float, float] | None:
    return _published().get(game)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    return f"; did you mean {nearest}?" if (nearest := _nearest(word, choices)) else ""


def _nearest(word: str, choices: Iterable[str]) -> str | None:
    """Only what a slip of the fingers can explain: a wrong guess misleads."""
    return next(iter(difflib.get_close_matches(word[:100], list(choices), n=1, cutoff=0.75)), None)


def human_normalized(game: str, score: float) -> float | None:
    """0 is random play and 1 a human's (Wang et al., 2016). None outside the usual 57 games."""
    return normalized(game, score) if game in _published() else None


def normalized[Scores: (float, "np.ndarray")](game: str, score: Scores) -> Scores:
    """As `human_normalized`, of one of those games. It takes an array too."""
    random, human = _published()[game]
    return (score - random) / (human - random)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
