"""Where a live run posts its status and finds requests to scale: its folder and, optionally, Redis."""

import hashlib
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from apexq.monitoring.terminal import bottleneck, fields
from apexq.settings import values as settings
from apexq.storage.files import read_object, write_object
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.keys import without_password

TIMEOUT_SECONDS = 2
LIVE_SECONDS = 15  # in Redis, a run that has been silent for longer is taken for dead
KEEP_SECONDS = 30 * 86_400
_PREFIX = "apexq:status:"
# What a status holds beside the metrics.
SUMMARY_KEYS = {
    "format",
    "run",
    "status",
    "stopped_by",
    "error",
    "evaluation",
    "best_evaluation",
    "evaluating",
    "bottleneck",
    "shown",
    "id",
    "actor_limit",
    "paced",
    "each_actor",
    "dashboard",
    "curves",
    "copy",
}


class Board(Protocol):
    """Any method may raise InputError or OSError."""

    def publish(self, status: Line) -> None: ...

    def read(self) -> Line:
        """A run that died without a word has the status "lost"."""

    def request(self, actors: int) -> None: ...

    def take_request(self) -> int | None: ...


def for_people(summary: Line, config: Config) -> Line:
    return summary | {"bottleneck": bottleneck(summary), "shown": fields(summary, config)}


def run_id(path: Path) -> str:
    """The folder's name, and a mark that tells runs of one name apart."""
    path = path.resolve()
    mark = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{path}")).hexdigest()[:6]
    return f"{path.name.encode(errors='replace').decode()}@{mark}"


class FolderBoard:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    @property
    def _status(self) -> Path:
        return self._folder.path / ".status.json"

    @property
    def _request(self) -> Path:
        return self._folder.path / ".actors.json"

    def publish(self, status: Line) -> None:
        if status["status"] == "running":
            write_object(self._status, status, durable=False)
        else:
            self._status.unlink(missing_ok=True)

    def clear(self) -> None:
        """Of what a process that was killed has left."""
        for path in (self._status, self._request):
            path.unlink(missing_ok=True)

    def read(self) -> Line:
        folder, live = self._folder, self._folder.in_use()
        if live and (status := read_object(self._status)):
            return status
        config = settings.validate(folder.settings())
        if not (summary := folder.summary()):
            raise InputError(f"{folder.path} {'is starting' if live else 'ended before it had started'}")
        summary["status"] = "starting" if live else folder.status(summary)
        return for_people(summary | {"run": str(folder.path)}, config)

    def request(self, actors: int) -> None:
        try:
            write_object(self._request, {"actors": actors}, durable=False)
        except OSError as error:
            raise InputError(f"cannot write in {self._folder.path}: {error.strerror}") from None

    def take_request(self) -> int | None:
        taken = self._request.with_suffix(".taken")
        try:
            self._request.replace(taken)
        except FileNotFoundError:
            return None
        actors = read_object(taken).get("actors")
        taken.unlink()
        return actors


class RedisBoard:
    def __init__(self, url: str, run: str) -> None:
        self._url = url
        self._status, self._live, self._request = (
            f"apexq:{key}:{run}" for key in ("status", "live", "actors")
        )

    @cached_property
    def _client(self) -> Any:
        return _client(self._url)

    def publish(self, status: Line) -> None:
        """One key to a call, as in a Redis Cluster they lie on different servers."""
        with _reaching(self._url):
            self._client.set(self._live, 1, LIVE_SECONDS)
            self._client.set(self._status, json.dumps(status), KEEP_SECONDS)

    def read(self) -> Line:
        with _reaching(self._url):
            text, live = self._client.get(self._status), self._client.get(self._live)
        if text is None:
            raise InputError(f"{without_password(self._url)} no longer has the run")
        status = json.loads(text)
        return status | {"status": "lost"} if status["status"] == "running" and not live else status

    def request(self, actors: int) -> None:
        with _reaching(self._url):
            self._client.set(self._request, actors, LIVE_SECONDS)

    def take_request(self) -> int | None:
        with _reaching(self._url):
            text = self._client.getdel(self._request)
        return int(text) if text and text.isdigit() else None


def redis_url(given: str | None) -> str | None:
    """The environment's is the cluster's own, and is never saved with a run."""
    return given or os.environ.get("APEXQ_REDIS_URL") or None


def check_redis(given: str | None) -> None:
    """Raises InputError if there is a Redis to use, and it does not answer."""
    if (url := redis_url(given)) is not None:
        with _reaching(url), _client(url) as client:
            client.ping()


def find(run: str, given_url: str | None) -> Board:
    """A folder here wins over the environment's Redis, and a Redis that is given wins over both."""
    folder, url = RunFolder(Path(run).expanduser()), redis_url(given_url)
    if url is None or (given_url is None and folder.holds_a_run):
        return FolderBoard(folder)
    with _reaching(url), _client(url) as client:
        ids = sorted(
            {key.decode().removeprefix(_PREFIX) for key in client.scan_iter(f"{_PREFIX}*", count=1000)}
        )
    exact = [each for each in ids if each in (run, run_id(folder.path))]
    named = exact or [each for each in ids if each.rpartition("@")[0] == folder.path.name]
    if len(named) > 1:
        named = [each for each in named if RedisBoard(url, each).read()["status"] == "running"] or named
    if len(named) > 1:
        raise InputError(f"{run} could be any of {', '.join(named)}; name one of those")
    if not named:
        raise InputError(f"{without_password(url)} has no run {run}; it has {', '.join(ids[:10]) or 'none'}")
    return RedisBoard(url, named[0])


def _client(url: str) -> Any:
    """A password in the URL wins. The environment's is for the environment's server, if it names one."""
    from redis import Redis, RedisCluster, ResponseError

    try:
        own = _server(url) == _server(redis_url(None) or url)
        password = os.environ.get("APEXQ_REDIS_PASSWORD") if own else None
        if own and not password and (file := os.environ.get("APEXQ_REDIS_PASSWORD_FILE")):
            password = Path(file).read_text(encoding="utf-8-sig").strip()
        limits = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        client: Any = Redis.from_url(url, password=password, **limits)
        with suppress(ResponseError):  # a user may be denied this call
            if client.info("cluster").get("cluster_enabled"):
                client.close()
                return RedisCluster.from_url(url, password=password, **limits)
        return client
    except OSError as error:
        raise InputError(f"cannot read APEXQ_REDIS_PASSWORD_FILE: {error.strerror}") from None
    except ValueError:  # its text may quote the password
        raise InputError(
            "redis_url should look like redis://HOST:PORT, with any password URL-encoded"
        ) from None


def _server(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
    return (parts.scheme, host, parts.port or 6379) if host else (parts.path,)


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    from redis import AuthenticationError, RedisError
    from redis.exceptions import RedisClusterException

    try:
        yield
    except AuthenticationError:
        where = without_password(url)
        raise InputError(
            f"Redis at {where} wants another password; set APEXQ_REDIS_PASSWORD, "
            "which goes only to the server in APEXQ_REDIS_URL if that is set"
        ) from None
    except (RedisError, RedisClusterException) as error:
        raise InputError(f"Redis at {without_password(url)} does not answer: {error}") from None
