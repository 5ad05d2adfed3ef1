"""Reads settings from files, command lines and Python into one shape: {"learner.lr": 1e-4, ...}."""

import io
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import DuplicateKeyError

from apexq.environments.names import parse_game
from apexq.environments.user_code import name_of
from apexq.settings.hints import unknown_key
from apexq.settings.scopes import KEYS, excluded_by
from apexq_core.config import CODE_KEYS, Config
from apexq_core.errors import InputError
from apexq_core.keys import without_password

Settings = dict[str, Any]

KWARGS = "env.kwargs."
MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES = 2**16, 20, 5000


SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key} | {"objective"}


def from_file(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_YAML_BYTES + 1))
        if not isinstance(document, Mapping | None):
            raise InputError("expected lines of `key: value`")
        return from_mapping(document or {})
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def from_arguments(arguments: Iterable[str]) -> Settings:
    """From `KEY=VALUE` words, where a value is YAML."""
    pairs = []
    for argument in arguments:
        key, _, text = argument.partition("=")
        argument = without_password(argument)
        if not text.strip():
            raise InputError(f"expected KEY=VALUE, not {argument!r}")
        try:
            pairs.append((key.strip(), None if text.lower() == "none" else parse_yaml(text)))
        except InputError as error:
            raise InputError(f"{argument[:200]}: {error}") from None
    return _layer(pairs)


def from_mapping(mapping: Mapping[str, Any]) -> Settings:
    """From nested or dotted keys."""
    return _layer(mapping.items())


def validate(settings: Settings) -> Config:
    try:
        return Config.model_validate(_nested(settings))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) + "."
        key = next(key for key in settings if place.startswith(f"{key}.") or key.startswith(place))
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        value = "" if key == "redis_url" else f"={reprlib.repr(settings[key])}"
        raise InputError(f"{key}{value}: {reason}") from None


def of(config: Config) -> Settings:
    """Every setting, as JSON would hold it."""
    return dict(_flatten(config.model_dump(mode="json").items()))


def in_force(config: Config) -> Settings:
    """Those that apply."""
    return {key: value for key, value in of(config).items() if not excluded_by(key, config)}


def differences(before: Config, after: Config) -> dict[str, str]:
    """For people, by key."""
    was = of(before)
    return {
        key: f"{key} {was.get(key, 'unset')} -> {value}"
        for key, value in in_force(after).items()
        if was.get(key, "unset") != value
    }


def to_yaml(config: Config, auto: Iterable[str] = ()) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.representer.add_representer(
        type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(_nested(in_force(config) | dict.fromkeys(auto, "auto")), text)
    return text.getvalue()


def parse_yaml(source: str | bytes) -> Any:
    """YAML 1.2, in which 1e-4 is a number and a duplicate key is an error."""
    try:
        _check_size(source)
        return YAML(typ="safe", pure=True).load(source)
    except (YAMLError, ValueError, TypeError) as error:
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        if isinstance(error, DuplicateKeyError):
            problem = problem.partition(" with value")[0]
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"line {mark.line + 1}: {problem}" if mark else problem) from None


def _check_size(source: str | bytes) -> None:
    """Before anything is built. An alias counts as all that it stands for."""
    if len(source) > MAX_YAML_BYTES:
        raise InputError(f"it is larger than {MAX_YAML_BYTES:,} bytes")
    count, sizes, unfinished = 0, {None: 1}, []
    for event in YAML(typ="safe", pure=True).parse(source):
        if isinstance(event, events.CollectionStartEvent):
            unfinished.append((event.anchor, count))
            sizes[event.anchor], count = (
                MAX_YAML_VALUES,
                count + 1,
            )  # until it ends, an alias of it is endless
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = count - start
        elif isinstance(event, events.NodeEvent):
            count += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if count > MAX_YAML_VALUES or len(unfinished) > MAX_YAML_DEPTH:
            raise InputError(
                f"it has more than {MAX_YAML_VALUES:,} values, or more than {MAX_YAML_DEPTH} levels"
            )


def _nested(settings: Settings) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def _layer(pairs: Iterable[tuple[str, Any]]) -> Settings:
    settings: Settings = {}
    for key, value in _flatten(pairs):
        if key in settings:
            raise InputError(f"duplicate key {key}")
        settings[key] = value
    if arguments := [key for key in settings if key.startswith(KWARGS)]:
        whole = settings.get("env.kwargs", {})
        settings["env.kwargs"] = (
            whole | {key.removeprefix(KWARGS): settings.pop(key) for key in arguments}
            if isinstance(whole, dict)
            else whole
        )
    settings |= {key: name_of(settings[key]) for key in CODE_KEYS if callable(settings.get(key))}
    if "env.id" in settings:
        settings["env.id"], sticky = parse_game(str(settings["env.id"]))
        if sticky is not None:
            settings.setdefault("env.sticky_actions", sticky)
    return settings


def _flatten(pairs: Iterable[tuple[str, Any]], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in pairs:
        key = f"{prefix}{name}"
        if (
            key in KEYS
            or key.startswith(KWARGS)
            or (key.startswith("objective.") and key.partition(".")[2].isidentifier())
        ):
            yield key, value
        elif key in SECTIONS and isinstance(value, Mapping | None):
            yield from _flatten((value or {}).items(), f"{key}.")
        elif key in SECTIONS:
            keys = ", ".join(each for each in KEYS if each.startswith(f"{key}.")) or "objective.NAME"
            raise InputError(f"{key} is a section; set one of {keys}")
        else:
            raise unknown_key(key)
