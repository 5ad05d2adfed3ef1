"""The runs of a sweep: games × seeds × settings."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from apexq.environments.names import atari57
from apexq.settings import values as settings
from apexq.settings.values import Settings
from apexq_core.errors import InputError

MAX_RUNS = 10_000
MAX_NAME = 200


class Cell(NamedTuple):
    name: str  # of its run folder
    preset: str
    settings: Settings
    file: Settings  # under those


def parse_seeds(text: str | None) -> list[int] | None:
    """From `0,1,2` or `0-4`."""
    if text is None:
        return None
    seeds: list[int] = []
    for part in re.split(r"[\s,]+", text.strip(" ,")):
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, -1)
        if last < first:
            raise InputError(f"--seeds {text}: expected a list such as 0,1,2 or a range such as 0-4")
        _check_size(len(seeds) + last - first + 1)
        seeds += range(first, last + 1)
    return seeds


def parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise InputError(f"--shard {text}: expected I/N, such as 0/4")
    return int(match[1]), int(match[2])


def parse_varied(words: Sequence[str]) -> dict[str, list[Any]]:
    """From `KEY=A,B` words, where each value is YAML."""
    varied: dict[str, list[Any]] = {}
    for word in words:
        key, _, text = word.partition("=")
        if not text.strip() or key.strip() in varied:
            raise InputError(f"--vary {key}: expected KEY=A,B, once for each key")
        values = settings.parse_yaml(f"[{text.replace(',', ', ')}]")
        varied[key.strip()] = [None if str(value).lower() == "none" else value for value in values]
    return varied


def grid(
    games: Sequence[Any],
    seeds: Sequence[int] | None,
    varied: Mapping[str, Sequence[Any]],
    from_file: Settings,
    changes: Settings,
    preset: str,
) -> list[Cell]:
    """Seed by seed, so that a sweep that is half done has seen every game."""
    games = [each for game in games for each in (atari57() if str(game).lower() == "atari57" else [game])]
    if not games:
        raise InputError("name at least one game, or atari57")
    if seeds is not None and "seed" in varied:
        raise InputError("seed is varied twice")
    axes = dict(varied) if seeds is None else {**varied, "seed": seeds}
    for key, values in axes.items():
        if key in (*changes, "env.id", "redis_url", "checkpoint.copy_to"):
            raise InputError(f"{key} cannot be varied" + (" and set too" if key in changes else ""))
        if isinstance(values, str) or not len(values):
            raise InputError(f"{key} needs a list of values to try")
    if "env.id" in changes:
        raise InputError("name the games without env.id=")
    _check_size(len(games) * math.prod(map(len, axes.values())))
    named = [settings.from_mapping({"env.id": game}) for game in games]
    cells: dict[str, Cell] = {}
    for backwards in itertools.product(*reversed(axes.values())):
        point = dict(zip(axes, reversed(backwards), strict=True))
        own = settings.from_mapping({key: value for key, value in point.items() if key != "preset"})
        for game in named:
            chosen = from_file | game | changes | own
            if local := [key for key, value in chosen.items() if str(value).startswith("__main__:")]:
                raise InputError(
                    f"{local[0]}: a sweep's runs are new processes, so define that function in a module"
                )
            name = _name(game, point | {"seed": chosen.get("seed", 0)})
            cells[name] = Cell(name, point.get("preset", preset), game | changes | own, from_file)
    return list(cells.values())


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"the sweep would have {runs:,} runs; the most is {MAX_RUNS:,}")


def _name(game: Settings, point: Settings) -> str:
    parts = [game["env.id"], *(["sticky"] if game.get("env.sticky_actions") else [])]
    for key, value in sorted(point.items(), key=lambda item: (item[0] == "seed", item[0])):
        text = value if isinstance(value, str) else json.dumps(value, separators=("x", ""), default=str)
        parts.append(f"{key}={text.strip('[]').removesuffix('.0')}")
    if len(name := quote(",".join(parts), safe=",=")) > MAX_NAME:
        raise InputError(f"too many keys are varied to name a folder: {name[:60]}...")
    return name
