"""uvicorn in a thread, with the limits on a request's head that it lacks."""

import asyncio
import socket
import ssl
import threading
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rules_engine.errors import RulesEngineError

REQUEST_TIME = 10.0
MOST_HEAD_BYTES = 64 * 1024


class _Protocol(HttpToolsProtocol):
    _head_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._expect_head()

    def on_headers_complete(self) -> None:
        self._stop_expecting()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        self._head_bytes = self._head_bytes + len(data) if self._head_timer else 0
        if self._head_bytes > MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request's head is over {MOST_HEAD_BYTES} bytes")

    def _expect_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(REQUEST_TIME, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer = None


class WebServer:
    def __init__(self, app: Any, listen: tuple[str, int], cert: Path | None, key: Path | None) -> None:
        host, port = listen
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=3,
            ssl_certfile=cert,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise RulesEngineError(f"cannot use the certificate {cert} and its key: {error}") from None
        try:
            self._socket = socket.create_server(listen, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise RulesEngineError(f"cannot listen on {host}:{port}: {error.strerror}; choose with --listen") from None
        # Accepted sockets inherit it. Without it, an answer's body waits 40 ms for its head to be acknowledged.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if cert else 'http'}://{shown}:{self._socket.getsockname()[1]}"
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(5)
