"""What an adapter is. To add one, write it in this folder and list it in `reading.ADAPTERS`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from rules_engine.decisions import Order
from rules_engine.events import Event


class RedisLists(Struct, frozen=True):
    """How a queue's workers split it into lists by priority."""

    steps: tuple[int, ...]
    sep: str


class Outgoing(Struct, kw_only=True, gc=False):
    """A persistent message for the broker."""

    routing_key: str
    body: bytes
    priority: int
    exchange: str = ""
    content_type: str = "application/json"
    content_encoding: str = "utf-8"
    headers: dict[str, Any] = {}
    properties: dict[str, Any] = {}  # such as correlation_id and reply_to
    redis_lists: RedisLists | None = None  # if the workers said; else the daemon's settings hold


class Adapter(NamedTuple):
    name: str
    recognises: Callable[[dict[str, Any]], bool]
    # From the parsed message and its bytes. None if it is well formed but says nothing of use. Raises BadEvent.
    read: Callable[[dict[str, Any], bytes], Event | None]
    # From an order and the stored message that holds the payload. The same inputs give the same message.
    write: Callable[[Order, bytes | None], Outgoing]
    # An expired lease in this adapter's own shape, from the stored message and the members of the plain event.
    silenced: Callable[[bytes, dict[str, Any]], bytes] | None = None
    has_own_sender: bool = False  # its retry is more than one message, so it waits for `Daemon.add_sender`
