"""Serves the live page where Ray's dashboard looks for Grafana. It only reads.

A cluster's head runs this as a service:  python -m apexq.monitoring.live_server FOLDER
"""

import json
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import click

LOOPBACK = "127.0.0.1"
# Ray embeds a page once Grafana and Prometheus have answered these.
HEALTH = {"/api/health": {"database": "ok"}, "/api/v1/query": {"status": "success"}}
POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'"

Runs = Callable[[], dict[str, Path]]  # by id, the newest last


class Server(socketserver.ThreadingTCPServer):
    """Not http.server's, which looks up the host's name."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, runs: Runs, host: str = LOOPBACK, port: int = 0) -> None:
        super().__init__((host, port), _Handler)
        self.runs = runs

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a reader may leave at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path in HEALTH:
            self._send("application/json", json.dumps(HEALTH[url.path]))
        elif self.headers.get("Host", "").partition(":")[0] not in (LOOPBACK, "localhost"):
            # Or a web site could point its own name at this machine, and read the page.
            self.send_error(HTTPStatus.FORBIDDEN, f"Open this page as {LOOPBACK} or localhost")
        elif url.path == "/refresh.js":
            self._send("text/javascript", (files("apexq.monitoring") / "templates/refresh.js").read_text())
        elif url.path == "/" or url.path.startswith(("/d/", "/d-solo/")):
            from apexq.monitoring.live_page import page

            self._send("text/html", page(self.server.runs(), dict(parse_qsl(url.query))))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *_: Any) -> None:
        pass

    def _send(self, kind: str, text: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def serving(runs: Runs) -> Iterator[str]:
    """On a thread, and a free port of loopback. Yields its address."""
    with Server(runs) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_address[1]}"
        finally:
            server.shutdown()


def linked_runs(folder: Path) -> dict[str, Path]:
    links = []
    for link in folder.glob("*"):
        with suppress(OSError):  # its run is gone
            links.append(((link / "config.yaml").stat().st_mtime, link))
    return {link.name: link for _, link in sorted(links)}


@click.command()
@click.argument("folder", type=Path)
@click.option("--host", default=LOOPBACK, show_default=True, help="Only a container needs another.")
@click.option("--port", default=3000, show_default=True)
def main(folder: Path, host: str, port: int) -> None:
    """Show the runs that were started with APEXQ_WATCHED=FOLDER."""
    with Server(lambda: linked_runs(folder), host, port) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
