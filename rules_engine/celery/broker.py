"""The plug-in's own connection to the app's broker."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import Any, TypeVar

from celery.exceptions import SoftTimeLimitExceeded
from kombu.exceptions import ChannelError
from kombu.messaging import Producer

TIMEOUT = 5.0
_MARK_SECONDS = 7 * 86400

T = TypeVar("T")


class BrokerLink:
    """Connects when first used, once in each process. Celery's producers wait for no confirm, so they will not do."""

    def __init__(self, app: Any, events_queue: str) -> None:
        self._app, self.events_queue = app, events_queue
        self.is_amqp = app.connection_for_write().transport.driver_type == "amqp"
        # By process: a fork must neither use nor close its parent's connection.
        self._locks: dict[int, threading.Lock] = {}
        self._connections: dict[int, Any] = {}

    def routing(self) -> dict[str, Any]:
        """What the engine needs in order to reach this app's workers. An ending runs nothing, so it may go first."""
        if self.is_amqp:
            return {"first_priority": 255}
        from kombu.transport.redis import Channel  # A RabbitMQ app may lack what it imports.

        options = self._app.conf.broker_transport_options
        steps, sep = (options.get(name, getattr(Channel, name)) for name in ("priority_steps", "sep"))
        return {"first_priority": 0, "redis_lists": {"steps": list(steps), "sep": sep}}

    def publish(self, body: bytes) -> None:
        """Returns once the broker has the report in the events queue."""
        self._use(
            lambda channel: Producer(channel, auto_declare=False).publish(
                body,
                routing_key=self.events_queue,
                content_type="application/json",
                content_encoding="utf-8",
                delivery_mode=2,
                mandatory=True,
                timeout=TIMEOUT,
            )
        )

    # A mark outlasts the worker that made it. It is a key on Redis, and an empty queue on RabbitMQ.

    def mark(self, name: str) -> None:
        name = self._mark_name(name)
        if self.is_amqp:
            expiry = {"x-expires": _MARK_SECONDS * 1000}
            self._use(lambda channel: channel.queue_declare(name, durable=True, auto_delete=False, arguments=expiry))
        else:
            self._use(lambda channel: channel.client.set(name, 1, ex=_MARK_SECONDS))

    def is_marked(self, name: str) -> bool:
        name = self._mark_name(name)
        if self.is_amqp:
            return self._use(lambda channel: _declare(channel, name, passive=True))
        return self._use(lambda channel: channel.client.get(name) is not None)

    def unmark(self, name: str) -> None:
        name = self._mark_name(name)
        self._use(lambda channel: channel.queue_delete(name) if self.is_amqp else channel.client.delete(name))

    def _mark_name(self, name: str) -> str:
        return f"{self.events_queue[:200]}.started.{blake2b(name.encode(), digest_size=12).hexdigest()}"

    def _use(self, call: Callable[[Any], T]) -> T:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            # An idle connection may have been dropped, and the task's soft time limit may strike at any moment.
            # The engine takes a repeated report as one.
            with suppress(Exception if pid in self._connections else SoftTimeLimitExceeded):
                return self._try(pid, call)
            return self._try(pid, call)

    def _try(self, pid: int, call: Callable[[Any], T]) -> T:
        try:
            if pid not in self._connections:
                self._connect(pid)
            return call(self._connections[pid].default_channel)
        except BaseException:
            # A late confirm would be taken for the next message's.
            if connection := self._connections.pop(pid, None):
                with suppress(Exception):
                    connection.collect(socket_timeout=0.1)
            raise

    def _connect(self, pid: int) -> None:
        limits = ("read_timeout", "write_timeout") if self.is_amqp else ("socket_timeout", "socket_connect_timeout")
        options = {"confirm_publish": True, **dict.fromkeys(limits, TIMEOUT)}
        connection = self._connections[pid] = self._app.connection_for_write(heartbeat=0, transport_options=options)
        connection.ensure_connection(max_retries=max(len(connection.alt) - 1, 0), interval_start=0, interval_step=0)
        if self.is_amqp:
            # If it exists with other arguments, or is not ours to declare, publishing will tell whether it is there.
            _declare(connection.default_channel, self.events_queue, durable=True, auto_delete=False)


def _declare(channel: Any, queue: str, **options: bool) -> bool:
    """On a channel of its own, since a refusal closes it."""
    try:
        with channel.connection.channel() as spare:
            spare.queue_declare(queue, **options)
    except ChannelError:
        return False
    return True
