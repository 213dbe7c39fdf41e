"""The demo's jobs. Each really fails; none tells the engine what to do."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, build_opener

from rules_engine.worker import Execution


class Scene(NamedTuple):
    job_id: str
    title: str
    work: Callable[[Execution], object]
    ends: str  # the state in which it must end


def _download(job: Execution) -> bytes:
    with build_opener(ProxyHandler({})).open(job.payload["url"], timeout=10) as response:
        return bytes(response.read())


def _convert(job: Execution) -> None:
    subprocess.run(["/bin/sh", "-c", "exit 1"], check=True)


def _index(job: Execution) -> float:
    return float(job.payload["latitude"])


def _mosaic(job: Execution) -> int:
    return sum(job.payload["tiles"])


ZOMBIE = "mosaic"
SCENES = (
    Scene("download", "A server fails twice, and the job recovers", _download, "completed"),
    Scene("convert", "A job always fails, and hits its cap", _convert, "exhausted"),
    Scene("index", "A bug matches no rule, so nothing is retried", _index, "unmatched"),
    Scene(ZOMBIE, "A worker is cut off, returns as a zombie, and is stopped", _mosaic, "completed"),
)


@contextmanager
def flaky_server() -> Iterator[str]:
    """The address of a server on loopback whose first two answers are errors."""
    statuses = iter([500, 500])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(next(statuses, 200))
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/scene.zip"
        finally:
            server.shutdown()
