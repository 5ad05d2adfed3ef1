"""How a key of the config is declared: its type, when it applies, and what a resume does with it."""

import re
from collections.abc import Callable
from enum import Enum
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer


class When(NamedTuple):
    """A key applies only while this holds of another key's value."""

    switch: str
    holds: Callable[[Any], bool] = bool


class Resume(Enum):
    """What a resume does when the key changes. The manual quotes the values."""

    FIXED = "Refused"
    REFILL = "Taken, but the saved replay is then of no use, and is refilled"
    FREE = "Taken"


class Rules(NamedTuple):
    only: tuple[When, ...]
    resume: Resume
    neutral: object
    incidental: bool


def key(
    default: object,
    meaning: str,
    *only: When,
    resume: Resume = Resume.FREE,
    neutral: object = ...,
    incidental: bool = False,
    **options: Any,
) -> Any:
    """A field of a section, or a section, whose rules then hold for all of its keys.

    `neutral` is the value that says what happens where the key does not apply, and is accepted there.
    An `incidental` key does not change what is learned from a given number of frames.
    """
    field = Field(default, description=meaning, **options)
    field.metadata.append(Rules(only, resume, neutral, incidental))
    return field


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def without_password(url: str) -> str:
    url = re.sub(r"(?s)://([^:/@]*):.*@", lambda match: f"://{match[1]}@" if match[1] else "://", url)
    return re.sub(r"(?<=[?&])password=[^&]*&?", "", url).rstrip("?&")


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _redis_url(url: str) -> str:
    if not re.match(r"(rediss?|unix)://.", url):
        raise ValueError("should look like redis://HOST:PORT")
    return url


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[1] - ends[0] >= 1e-6 or max(map(abs, ends)) > 1e3 * (ends[1] - ends[0]):
        raise ValueError("should be [lowest, highest], well apart")
    return ends


_number = BeforeValidator(_not_bool)
Count = Annotated[int, Field(ge=1, lt=2**62), _number]
Natural = Annotated[int, Field(ge=0, lt=2**62), _number]
Real = Annotated[float, _number]
Positive = Annotated[float, Field(gt=0), _number]
Fraction = Annotated[float, Field(ge=0, le=1), _number]
Range = Annotated[tuple[Real, Real], AfterValidator(_rising)]
Factory = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
RedisUrl = Annotated[str, AfterValidator(_redis_url), PlainSerializer(without_password)]
