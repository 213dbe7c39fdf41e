"""Redis, in kombu's message format.

kombu's own consumer pops a message and then records it, so a crash in between loses it. This one moves
messages to a list of its own in one step, and gives back the lists of consumers that have gone silent.
"""

import base64
import time
import uuid
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import redis
from kombu.exceptions import KombuError
from kombu.utils.json import dumps

from rules_engine.queues.adapter import Outgoing, RedisLists
from rules_engine.queues.broker import MOST_BYTES_IN_A_BATCH, MOST_IN_A_BATCH, Broker
from rules_engine.queues.sending import Undelivered

_ERRORS = (OSError, redis.RedisError, KombuError)
_PRESENT_FOR_MS = 3000

# KEYS: the consumers, this one's presence, this one's list, then the queue's lists. Returns all of this one's list.
_TAKE = """
local id, most, room, present_for = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
redis.call('SADD', KEYS[1], id)
redis.call('SET', KEYS[2], 1, 'PX', present_for)
for place = 4, #KEYS do
    while most > 0 and room > 0 do
        local message = redis.call('RPOPLPUSH', KEYS[place], KEYS[3])
        if not message then break end
        most, room = most - 1, room - #message
    end
end
return redis.call('LRANGE', KEYS[3], 0, -1)
"""

# KEYS: the consumers, a consumer's presence, its list, the queue. The oldest message ends up first in line.
_GIVE_BACK = """
if redis.call('EXISTS', KEYS[2]) == 0 then
    while redis.call('LMOVE', KEYS[3], KEYS[4], 'LEFT', 'RIGHT') do end
    redis.call('SREM', KEYS[1], ARGV[1])
end
"""


class _Properties(msgspec.Struct):
    body_encoding: str | None = None


class _Envelope(msgspec.Struct):
    body: str
    properties: _Properties


_read_envelope = msgspec.json.Decoder(_Envelope).decode


def _body(stored: bytes) -> bytes:
    """Producers without kombu push the event itself, with no envelope."""
    try:
        envelope = _read_envelope(stored)
        return base64.b64decode(envelope.body) if envelope.properties.body_encoding else envelope.body.encode()
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return stored


class _Link:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._owner = broker.connection()
        with self.failing():
            self.channel = self._owner.channel()
        self.client: Any = redis.Redis(connection_pool=self.channel.pool)

    def key(self, queue: str, priority: int = 0, lists: RedisLists | None = None) -> str:
        steps, sep = (lists.steps, lists.sep) if lists else (self.broker.priority_steps, self.channel.sep)
        step = steps[max(bisect(steps, min(priority, 9)) - 1, 0)]
        return self.broker.redis_prefix + (f"{queue}{sep}{step}" if step else queue)

    @contextmanager
    def failing(self) -> Iterator[None]:
        try:
            yield
        except _ERRORS as error:
            raise self.broker.unavailable(error) from error

    def close(self) -> None:
        with suppress(*_ERRORS):
            self._owner.release()


class RedisInbox:
    def __init__(self, broker: Broker, queue: str) -> None:
        self._link = link = _Link(broker)
        self._queue = link.key(queue)
        self._lists = list(dict.fromkeys(link.key(queue, priority) for priority in range(10)))
        self._id = uuid.uuid4().hex
        self._keys = self._keys_of(self._id)
        self._take = link.client.register_script(_TAKE)
        self._give_back = link.client.register_script(_GIVE_BACK)
        self._next_look = 0.0

    def receive(self, wait: float) -> list[bytes]:
        with self._link.failing():
            if time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + 0.5
                for consumer in self._link.client.smembers(self._keys[0]):
                    self._give_back([*self._keys_of(consumer.decode()), self._queue], [consumer])
            stored = self._taken()
            if not stored and self._link.client.brpoplpush(self._queue, self._keys[2], wait):
                stored = self._taken()
        return [_body(message) for message in reversed(stored)]

    def acknowledge(self) -> None:
        with self._link.failing():
            self._link.client.unlink(self._keys[2])

    def close(self) -> None:
        self._link.close()

    def _taken(self) -> list[bytes]:
        limits = [MOST_IN_A_BATCH, MOST_BYTES_IN_A_BATCH, _PRESENT_FOR_MS]
        stored: list[bytes] = self._take([*self._keys, *self._lists], [self._id, *limits])
        return stored

    def _keys_of(self, consumer: str) -> list[str]:
        return [f"{self._queue}.consumers", f"{self._queue}.consumer.{consumer}", f"{self._queue}.taken.{consumer}"]


class RedisPublisher:
    """Redis has no missing queues: a list that nobody reads keeps its messages until somebody does."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._link: _Link | None = None

    def publish(self, messages: Sequence[Outgoing]) -> list[Undelivered | None]:
        link = self._link = self._link or _Link(self._broker)
        results: list[Undelivered | None] = [None] * len(messages)
        places = []
        with link.failing(), link.client.pipeline(transaction=False) as pipeline:
            for place, message in enumerate(messages):
                queues = self._queues(link, message)
                if not queues:
                    results[place] = Undelivered(f"no queue is bound to exchange {message.exchange!r}")
                for queue in queues:
                    pipeline.lpush(link.key(queue, message.priority, message.redis_lists), _envelope(message))
                    places.append(place)
            for place, reply in zip(places, pipeline.execute(raise_on_error=False), strict=True):
                if isinstance(reply, Exception):
                    results[place] = Undelivered(f"Redis refused it: {str(reply).rpartition('caused error: ')[2]}")
        return results

    def idle(self) -> None:
        """Its client reconnects by itself."""

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    @staticmethod
    def _queues(link: _Link, message: Outgoing) -> set[str]:
        if not message.exchange:
            return {message.routing_key}
        return {queue for key, _, queue in link.channel.get_table(message.exchange) if key == message.routing_key}


def _envelope(message: Outgoing) -> bytes:
    properties = {
        **message.properties,
        "delivery_mode": 2,
        "delivery_info": {"exchange": message.exchange, "routing_key": message.routing_key},
        "priority": message.priority,
        "body_encoding": "base64",
        "delivery_tag": str(uuid.uuid4()),
    }
    return msgspec.json.encode(
        {
            "body": message.body,  # msgspec writes bytes as base64
            "content-encoding": message.content_encoding,
            "content-type": message.content_type,
            "headers": msgspec.Raw(dumps(message.headers)) if message.headers else {},
            "properties": properties,
        }
    )
