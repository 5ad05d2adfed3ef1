"""`apexq scale`: asks a live run for another number of actors."""

import math
import time

from apexq.monitoring.boards import Board
from apexq.storage.records import Line
from apexq_core.config import MAX_ACTORS
from apexq_core.errors import InputError, RunError

ANSWER_SECONDS = 30


def refusal(count: object, limit: int | None) -> str | None:
    """Why a run cannot have `count` actors. `limit` is None on a cluster, and 0 for a serial run."""
    if not isinstance(count, int) or isinstance(count, bool) or not 1 <= count <= MAX_ACTORS:
        return f"the number of actors should be from 1 to {MAX_ACTORS:,}, not {count!r}"
    if limit == 0:
        return "runtime=serial has no actor processes to scale"
    if limit is not None and count > limit:
        return f"the run's machine has CPU cores for {limit} actors, not {count}"
    return None


def scale(board: Board, count: int) -> Line:
    """Returns the run's status once it has taken the request."""
    before = board.read()
    if before["status"] != "running":
        hint = (
            "try again shortly" if before["status"] == "starting" else f"resume it with actors.count={count}"
        )
        raise InputError(f"{before['run']} is not running ({before['status']}); {hint}")
    if "actor_limit" not in before:
        raise InputError(f"{before['run']} is a copy; scale the run where it trains")
    if reason := refusal(count, before["actor_limit"]):
        raise InputError(reason)
    board.request(count)
    deadline = time.monotonic() + ANSWER_SECONDS
    while (now := board.read())["actors_wanted"] != count:
        if now["status"] != "running" or time.monotonic() > deadline:
            raise RunError(f"{now['run']} has not taken the request")
        time.sleep(0.1)
    return now | {"advice": advice(before, count)}


def advice(status: Line, count: int) -> str | None:
    """Under pacing, actors beyond those that keep the learner busy add nothing."""
    if not status["paced"] or status["loss"] is None or count <= status["actors"]:
        return None
    busy_actors = status["actors"] * (1 - status["actor_wait"])
    enough = max(1, math.ceil(busy_actors / max(0.01, 1 - status["learner_wait"])))
    if count <= enough:
        return None
    return f"About {enough} would keep the learner busy; the others would only wait for the learner."
