"""Game names as people write them, and the published scores of each game."""

import csv
import difflib
import re
from collections.abc import Iterable
from importlib.resources import files

from apexq_core.errors import InputError

TWO_PLAYER = {"combat", "joust", "maze_craze", "warlords"}  # ALE ships these but cannot score them
STICKY_BY_VERSION = {"0": 0.25, "4": 0.0, "5": 0.25}  # as Gymnasium registers them

_NAME = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:noframeskip|deterministic)?(?:-v([045]))?")


def parse_game(name: str) -> tuple[str, float | None]:
    """The ROM's name, and the chance of sticky actions if the spelling implies one."""
    from ale_py import roms

    match = _NAME.fullmatch(" ".join(name.lower().split()))
    assert match is not None
    known = {_letters(rom): rom for rom in roms.get_all_rom_ids()}
    rom = known.get(_letters(match[1]))
    if rom is None:
        raise InputError(f"unknown game {name!r}{did_you_mean(match[1], set(known.values()) - TWO_PLAYER)}")
    if rom in TWO_PLAYER:
        raise InputError(f"{rom} is a two-player game, which ALE cannot run with one agent")
    return rom, STICKY_BY_VERSION.get(match[2])


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.4)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def human_normalized(game: str, score: float) -> float | None:
    """0 is random play and 1 a human's (Wang et al., 2016). None outside the usual 57 games."""
    for row in csv.DictReader(files("apexq").joinpath("atari57_scores.csv").read_text().splitlines()):
        if row["game"] == game:
            return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
