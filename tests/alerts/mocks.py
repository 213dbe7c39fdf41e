"""Stand-ins, on loopback, for the places that alerts go."""

import email.policy
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec


@contextmanager
def _running(server):
    server.received, server.port = [], server.server_address[1]
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked += 1
        self.server.answering.wait()
        if (status := self.server.status) == 200:
            self.server.received.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "2")
        with suppress(ConnectionError):  # The sender may have given up.
            self.end_headers()
            self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


@contextmanager
def webhook(status=200):
    """Set `.status` to make it fail, or clear `.answering` to make it hang."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Webhook)
    server.status, server.asked, server.answering = status, 0, threading.Event()
    server.answering.set()
    with _running(server):
        server.url = f"json://127.0.0.1:{server.port}/s3cret-path"
        try:
            yield server
        finally:
            server.answering.set()


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 mock\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(text, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def mail_server():
    return _running(socketserver.TCPServer(("127.0.0.1", 0), _Smtp))
