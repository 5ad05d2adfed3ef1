"""Which keys apply, given the switches that are on. Others are refused, and left out of `config.yaml`."""

import json
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import BaseModel

from apexq_core.config import Config
from apexq_core.keys import Resume, Rules, When


class Key(NamedTuple):
    default: Any
    meaning: str
    only: tuple[When, ...]
    resume: Resume
    neutral: object
    incidental: bool


def _keys(model: type[BaseModel], prefix: str, outer: Rules) -> Iterator[tuple[str, Key]]:
    for name, field in model.model_fields.items():
        (own,) = (each for each in field.metadata if isinstance(each, Rules))
        resume = own.resume if outer.resume is Resume.FREE else outer.resume
        rules = Rules(outer.only + own.only, resume, own.neutral, outer.incidental or own.incidental)
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{name}.", rules)
        else:
            yield prefix + name, Key(field.default, field.description or "", *rules)


KEYS = dict(_keys(Config, "", Rules((), Resume.FREE, ..., False)))
OWN = KEYS.pop("objective")  # stands for every `objective.NAME`


def declared(key: str) -> Key:
    return KEYS.get(key, OWN)


def excluded_by(key: str, config: Config) -> str | None:
    """The switch under which `key` does not apply, if any. An idle switch excludes nothing."""
    for switch, holds in declared(key).only:
        if not holds(attrgetter(switch)(config)) and not excluded_by(switch, config):
            return switch
    return None


def idle_text(key: str, switch: str, config: Config) -> str:
    value = json.dumps(attrgetter(switch)(config)).strip('"')
    return f"{key} does not apply with {switch}={value}"
