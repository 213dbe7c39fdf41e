"""A TCP proxy on loopback that fails on request.

with Proxy(broker_url) as proxy:
    connect(proxy.url)
    proxy.black_hole()
    proxy.heal()
"""

import asyncio
import contextlib
import threading
from urllib.parse import urlsplit

from tests.support.processes import free_port

_DEFAULT_PORTS = {"amqp": 5672, "amqps": 5671, "http": 80, "postgresql": 5432, "redis": 6379, "rediss": 6379}


class Proxy:
    """Forwards from the moment it is made. `.url` is `target_url` with the proxy's address in it."""

    def __init__(self, target_url):
        target = urlsplit(target_url)
        self._target = (target.hostname, target.port or _DEFAULT_PORTS[target.scheme])
        self.port = free_port()
        login, at, _ = target.netloc.rpartition("@")
        self.url = target._replace(netloc=f"{login}{at}127.0.0.1:{self.port}").geturl()
        self._listener = None
        self._connections = set()
        self._flowing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.heal()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def cut(self):
        """Drop the open connections. New ones work."""
        self._call(self._cut())

    def refuse(self):
        """Drop the open connections and refuse new ones, like a server that is down."""
        self._call(self._refuse())

    def black_hole(self):
        """Pass nothing either way and close nothing, like a partition. What was sent arrives after `heal`."""
        self._call(self._black_hole())

    def heal(self):
        self._call(self._heal())

    def close(self):
        if not self._loop.is_closed():
            self.refuse()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _refuse(self):
        if self._listener:
            self._listener.close()
            self._listener = None
        await self._cut()

    async def _black_hole(self):
        await self._listen()
        self._flowing.clear()

    async def _heal(self):
        await self._listen()
        self._flowing.set()

    async def _listen(self):
        self._listener = self._listener or await asyncio.start_server(self._accept, "127.0.0.1", self.port)

    def _accept(self, from_client, to_client):
        if not self._listener:
            to_client.transport.abort()
            return
        connection = asyncio.create_task(self._relay(from_client, to_client))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: to_client.transport.abort())

    async def _relay(self, from_client, to_client):
        await self._flowing.wait()
        with contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection(*self._target)
            try:
                await asyncio.gather(self._pump(from_client, to_server), self._pump(from_server, to_client))
            finally:
                to_server.transport.abort()

    async def _pump(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        with contextlib.suppress(OSError):
            writer.write_eof()
