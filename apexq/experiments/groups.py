"""Sorts runs into groups, and names each by its preset and by what sets it apart."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

from apexq.environments.names import did_you_mean
from apexq.experiments.comparison import IDLE, Run
from apexq.monitoring.charts import colour
from apexq.settings.scopes import KEYS, declared
from apexq_core.errors import InputError

LABEL_KEYS = 3  # a name holds at most so many settings
# Scores under different values of these never go into one group.
PROTOCOL_KEYS = (
    "env.sticky_actions",
    "env.max_noops",
    "env.mode",
    "env.difficulty",
    "env.kwargs",
    "eval.max_episode_frames",
)
TRAITS: dict[str, Callable[[Run], str]] = {
    "preset": lambda run: run.preset or "preset unknown",
    "version": lambda run: run.provenance["version"] or "version unknown",
    "folder": lambda run: PurePath(run.name).parent.as_posix(),
    "run": lambda run: run.name,
}


@dataclass
class Group:
    label: str
    colour: str
    runs: list[Run]

    def counted(self) -> dict[str, list[Run]]:
        """By game, the runs that have a score where the groups are compared."""
        games: dict[str, list[Run]] = {}
        for run in self.runs:
            if not run.figures["left_out"]:
                games.setdefault(run.game, []).append(run)
        return games

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(run.protocol for run in self.runs))


def grouped(runs: Sequence[Run], by: Sequence[str] = ()) -> list[Group]:
    """By the keys and TRAITS in `by`, or else by every setting that changes what is learned."""
    for name in by:
        if name not in (known := [*TRAITS, *KEYS, *(key for run in runs for key in run.settings)]):
            hint = did_you_mean(name, known) or f"; choose a key or one of {', '.join(TRAITS)}"
            raise InputError(f"cannot group by {name!r}{hint}")
    differing = differing_keys(runs)
    keys = (
        list(dict.fromkeys([*by, *(key for key in differing if key in PROTOCOL_KEYS)])) if by else differing
    )
    members: dict[str, list[Run]] = {}
    for run in runs:
        members.setdefault(json.dumps([shown(run, key) for key in keys]), []).append(run)
    groups = list(members.values())
    labels = [_label(each[0], keys) for each in groups] if by else _labels(groups)
    repeated, seen = {label for label, count in Counter(labels).items() if count > 1}, Counter[str]()
    found = []
    for number, (label, each) in enumerate(zip(labels, groups, strict=True)):
        seen[label] += 1
        found.append(Group(f"{label} ({seen[label]})" if label in repeated else label, colour(number), each))
    return found


def differing_keys(runs: Sequence[Run]) -> list[str]:
    values: dict[str, set[str]] = {}
    for run in runs:
        for key, value in run.settings.items():
            decays = key == "stop.frames" and run.settings["learner.lr_decay"]
            if decays or not (key in ("seed", "env.id") or declared(key).incidental):
                values.setdefault(key, set()).add(repr(value))
    return [key for key, found in values.items() if len(found) > 1]


def holders(groups: Sequence[Group], key: str) -> dict[object, list[Group]]:
    """Each value of a setting, and the groups that have a run with it."""
    found: dict[object, list[Group]] = {}
    for group in groups:
        for value in dict.fromkeys(shown(run, key) for run in group.runs):
            found.setdefault(value, []).append(group)
    return found


def shown(run: Run, key: str) -> object:
    """A number or a text."""
    value = TRAITS[key](run) if key in TRAITS else run.settings.get(key, IDLE)
    number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if number or isinstance(value, str) else json.dumps(value)


def _labels(groups: list[list[Run]]) -> list[str]:
    """What a preset brings with it goes unsaid, unless the user changed it or it is part of the protocol."""
    presets = [next((run.preset for run in runs if run.preset), "") for runs in groups]
    firsts = [runs[0] for runs in groups]

    @cache
    def differing(atari: bool, preset: str | None = None) -> list[str]:
        """Among the groups of Atari, or else of other tasks, for which a preset has other values."""
        kin = (run for run, its in zip(firsts, presets, strict=True) if preset in (its, None))
        return differing_keys([run for run in kin if run.config.env.atari == atari])

    labels = []
    for preset, runs in zip(presets, groups, strict=True):
        atari = runs[0].config.env.atari
        chosen = [*PROTOCOL_KEYS, *(key for run in runs for start in run.starts for key in start["changed"])]
        telling = [*(key for key in chosen if key in differing(atari)), *differing(atari, preset)]
        named = [key for key in dict.fromkeys(telling) if key in runs[0].settings]
        parts = [preset, _label(runs[0], named[:LABEL_KEYS]), "…" * (len(named) > LABEL_KEYS)]
        labels.append(", ".join(filter(None, parts)) or "apexq")
    return labels


def _label(run: Run, keys: Sequence[str]) -> str:
    return ", ".join(str(shown(run, key)) if key in TRAITS else f"{key}={shown(run, key)}" for key in keys)
