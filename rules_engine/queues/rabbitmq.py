"""RabbitMQ: batches acknowledged at once, and pipelined confirms with `mandatory`.

kombu makes the connections. Messages go through its py-amqp channel, since wrapping each one halves the rate.
"""

import io
import re
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import amqp
from amqp.method_framing import frame_writer
from amqp.serialization import dumps
from kombu.exceptions import KombuError

from rules_engine.queues.adapter import Outgoing
from rules_engine.queues.broker import MOST_BYTES_IN_A_BATCH, MOST_IN_A_BATCH, TIMEOUT, Broker
from rules_engine.queues.sending import Undelivered

_MOMENT = 0.0002  # py-amqp spins on half a frame if its timeout is 0
# The broker takes back a frozen replica's events after two or three of these. A false alarm only costs a redelivery.
_INBOX_HEARTBEAT = 1
_LONGEST_GATHERING = _INBOX_HEARTBEAT / 2
_LONGEST_BATCH = 6 * TIMEOUT
_ERRORS = (OSError, amqp.AMQPError, KombuError)


class _Link:
    """A connection and its one channel."""

    def __init__(self, broker: Broker, heartbeat: float = TIMEOUT) -> None:
        self.broker = broker
        self.owner = broker.connection(heartbeat)
        with self.failing():
            self.channel = self.owner.channel()
        self.channel.auto_decode = False
        self.connection = self.owner.connection
        _read_ahead(self.connection.transport)

    @contextmanager
    def failing(self) -> Iterator[None]:
        try:
            yield
        except _ERRORS as error:
            self.close()
            raise self.broker.unavailable(error) from error

    def drain(self, timeout: float | None) -> bool:
        """Handle one thing that the broker sent. False if nothing came."""
        try:
            self.connection.drain_events(timeout)
        except TimeoutError as error:
            if error.errno:  # the kernel gave up on the connection
                raise
            return False
        return True

    def close(self) -> None:
        # Without the closing handshake, which a dead or blocking broker never answers.
        with suppress(*_ERRORS):
            self.owner.collect()


def _read_ahead(transport: Any) -> None:
    """py-amqp makes nine system calls for each message. This makes one for many."""
    receive, buffer = transport._quick_recv, io.BytesIO()

    def read(count: int) -> bytes:
        nonlocal buffer
        if data := buffer.read(count):
            return data
        buffer = io.BytesIO(receive(1 << 18))
        return buffer.read(count)

    transport._quick_recv = read


class RabbitInbox:
    def __init__(self, broker: Broker, queue: str) -> None:
        self._link = _Link(broker, _INBOX_HEARTBEAT)
        self._in_use, self._closed = threading.Lock(), threading.Event()
        self._beaten_at = self._heard_at = self._received_at = time.monotonic()
        self._arrived: list[Any] = []
        self._last_tag = 0
        channel = self._link.channel
        with self._link.failing():
            try:
                # An operator may have made it a quorum queue, which a plain declaration would contradict.
                channel.queue_declare(queue, passive=True)
            except amqp.NotFound:
                channel.queue_declare(queue, durable=True, auto_delete=False)
            channel.basic_qos(0, 3 * MOST_IN_A_BATCH, False)
            channel.basic_consume(queue, callback=self._arrived.append)
        threading.Thread(target=self._beat_during_batches, name="inbox-heartbeat", daemon=True).start()

    def receive(self, wait: float) -> list[bytes]:
        link, arrived, size = self._link, self._arrived, 0
        with self._in_use, link.failing():
            self._beat()
            frames = link.connection.bytes_recv
            more = bool(arrived) or link.drain(wait)
            self._beat()
            # The timeout is set once, since py-amqp would set it twice for each frame.
            with link.connection.transport.having_timeout(_MOMENT):
                until = time.monotonic() + _LONGEST_GATHERING
                while more and len(arrived) < MOST_IN_A_BATCH and size < MOST_BYTES_IN_A_BATCH:
                    size += len(arrived[-1].body) if arrived else 0
                    more = link.drain(None) and time.monotonic() < until
            self._received_at = time.monotonic()
            if link.connection.bytes_recv != frames:
                self._heard_at = self._received_at
            elif self._received_at - self._heard_at > TIMEOUT:
                raise TimeoutError(f"no heartbeat in {TIMEOUT:g} s")
        if arrived:
            self._last_tag = arrived[-1].delivery_tag
        bodies = [message.body or b"" for message in arrived]
        arrived.clear()
        return bodies

    def acknowledge(self) -> None:
        with self._in_use, self._link.failing():
            self._link.channel.basic_ack(self._last_tag, multiple=True)

    def close(self) -> None:
        self._closed.set()
        with self._in_use:
            self._link.close()

    def _beat(self) -> None:
        if time.monotonic() - self._beaten_at > _INBOX_HEARTBEAT / 4:
            self._beaten_at = time.monotonic()
            self._link.connection.send_heartbeat()

    def _beat_during_batches(self) -> None:
        """A slow commit keeps its events. One that hangs gives them up."""
        while not self._closed.wait(_INBOX_HEARTBEAT / 3):
            with self._in_use, suppress(*_ERRORS):  # The next call meets the same error, and reports it.
                if self._link.connection.connected and time.monotonic() - self._received_at < _LONGEST_BATCH:
                    self._beat()


class RabbitPublisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._link: _Link | None = None
        self._blocked = False
        self._next_tag = 1
        self._waiting: dict[int, int] = {}  # from delivery tag to place in the batch
        self._results: list[Undelivered | None] = []
        self._returned: set[tuple[str, bytes]] = set()
        self._frames = bytearray()

    def publish(self, messages: Sequence[Outgoing]) -> list[Undelivered | None]:
        self._results = [None] * len(messages)
        # A missing exchange closes the channel, so each exchange has a round to itself.
        for exchange in sorted({message.exchange for message in messages}):
            link = self._connected()
            with self._failing(link):
                try:
                    self._round(link, messages, exchange)
                except amqp.ChannelError as error:
                    for place in self._waiting.values():
                        self._results[place] = Undelivered(f"the broker refused it: {error.reply_text}")
                    self.close()
        return self._results

    def idle(self) -> None:
        if link := self._link:
            with self._failing(link):
                while link.drain(_MOMENT):
                    pass
                link.connection.heartbeat_tick()

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def top_priority(self, queue: str) -> int | None:
        link = self._connected()
        with self._failing(link):
            return queue_top_priority(link.owner, queue)

    @contextmanager
    def _failing(self, link: _Link) -> Iterator[None]:
        with link.failing():
            try:
                yield
            except BaseException:
                self.close()
                raise

    def _connected(self) -> _Link:
        if self._link is None:
            link = _Link(self._broker)
            with link.failing():
                link.channel.confirm_select()
            events = link.channel.events
            events["basic_ack"].add(lambda tag, several: self._confirmed(tag, several, None))
            events["basic_nack"].add(lambda tag, several: self._confirmed(tag, several, _NACKED))
            events["basic_return"].add(lambda _, exchange, key, message: self._returned.add((key, message.body)))
            link.connection.on_blocked = lambda *_: setattr(self, "_blocked", True)
            link.connection.on_unblocked = lambda *_: setattr(self, "_blocked", False)
            self._write_frames = frame_writer(link.connection, SimpleNamespace(write=self._frames.extend))
            self._link, self._next_tag, self._blocked = link, 1, False
        return self._link

    def _round(self, link: _Link, messages: Sequence[Outgoing], exchange: str) -> None:
        places = [place for place, message in enumerate(messages) if message.exchange == exchange]
        while self._blocked and link.drain(_MOMENT):
            pass
        self._waiting = {}
        self._returned.clear()
        self._frames.clear()
        for place in places:
            self._results[place] = _BLOCKED if self._blocked else self._frame(link, messages[place])
            if self._results[place] is None:
                self._waiting[self._next_tag] = place
                self._next_tag += 1
        with link.connection.transport.having_timeout(TIMEOUT):
            link.connection.transport.write(bytes(self._frames))
        heard_at = time.monotonic()
        while self._waiting:
            if link.drain(1.0):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > TIMEOUT:
                if not self._blocked:
                    raise TimeoutError(f"no confirmation in {TIMEOUT:g} s")
                # The connection is kept: a new one would queue up another copy behind the block.
                self._confirmed(self._next_tag, True, _BLOCKED)
            link.connection.heartbeat_tick()
        for place in places if self._returned else ():
            message = messages[place]
            if (message.routing_key, message.body) in self._returned:
                self._results[place] = Undelivered(f"queue {message.routing_key!r} does not exist")

    def _frame(self, link: _Link, message: Outgoing) -> Undelivered | None:
        """Add a message to the frames that go out in one write."""
        content = amqp.Message(
            message.body,
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            application_headers=message.headers,
            priority=message.priority,
            delivery_mode=2,
            **message.properties,
        )
        try:
            arguments = dumps("Bssbb", (0, message.exchange, message.routing_key, True, False))
            self._write_frames(1, link.channel.channel_id, amqp.spec.Basic.Publish, arguments, content)
        except (struct.error, TypeError, ValueError, amqp.FrameSyntaxError) as error:
            return Undelivered(f"AMQP cannot carry its headers or properties ({type(error).__name__})")
        return None

    def _confirmed(self, tag: int, several: bool, result: Undelivered | None) -> None:
        for each in [each for each in self._waiting if each <= tag] if several else [tag]:
            if each in self._waiting:
                self._results[self._waiting.pop(each)] = result


_NACKED = Undelivered("the broker would not take it; the queue may be full")
_BLOCKED = Undelivered("the broker is blocking publishers; it is low on memory or disk")


def queue_top_priority(connection: Any, queue: str) -> int | None:
    """A queue's x-max-priority: 0 if it has none, None if the broker will not say.

    Only a refusal reveals it. The value asked for here is not a number, so it can never create a queue.
    """
    with connection.channel() as channel:
        for durable, auto_delete in ((True, False), (False, False), (True, True), (False, True)):
            try:
                channel.queue_declare(queue, durable=durable, auto_delete=auto_delete, arguments=_PROBE)
            except amqp.ChannelError as error:
                text = str(error.reply_text)
                if found := re.search(r"inequivalent arg 'x-max-priority'.*current is (?:none|\D*(\d+))", text):
                    return int(found[1] or 0)
                if not re.search("inequivalent arg '(durable|auto_delete)'", text):
                    break
    return None


_PROBE = {"x-max-priority": "rules-engine is only asking"}
