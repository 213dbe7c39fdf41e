"""An HTTP server that gives whatever answers a test sets, for those that the real engine gives only by accident."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.processes import wait_until

AWAY = (503, {"reason": "maintenance"})


class Call(NamedTuple):
    verb: str
    raw: bytes
    status: int
    at: float
    port: int
    authorization: str | None

    @property
    def body(self):
        return json.loads(self.raw)


class ScriptedEngine:
    """`answers[verb]` is (status, body[, headers]), or a function from the request's bytes to that. "*" overrides."""

    def __init__(self, lease=0.4, certificate=None):
        self.calls = []
        self.answers = {
            "start": (200, {"lease": lease}),
            "heartbeat": (200, {"lease": lease}),
            "claim": (200, {"token": 7}),
            "events": (202, {}),
        }
        engine = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                verb = self.path.removeprefix("/v1/")
                answer = engine.answers.get("*") or engine.answers[verb]
                status, body, *headers = answer(raw) if callable(answer) else answer
                port = self.client_address[1]
                engine.calls.append(Call(verb, raw, status, time.monotonic(), port, self.headers["Authorization"]))
                text = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(text), **dict(*headers)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text)

            do_GET = do_POST

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *arguments: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def heard(self, verb, status=None):
        return [call for call in self.calls if call.verb == verb and status in (None, call.status)]

    def wait_for(self, verb, status=None, count=1):
        wait_until(lambda: len(self.heard(verb, status)) >= count, what=f"{count} x {verb} {status}")
        return self.heard(verb, status)

    @property
    def reports(self):
        return [call.body for call in self.heard("events", 202)]
