"""Plain JSON events and retries. Two payloads conflict if they differ as JSON values."""

from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Raw, Struct

from rules_engine.decisions import Order
from rules_engine.errors import BadEvent, did_you_mean
from rules_engine.events import FAILURES, Event, EventKind
from rules_engine.queues.adapter import Adapter, Outgoing
from rules_engine.queues.json_text import digest, dump_json, member_text
from rules_engine.times import parse_time

MOST_CHECKPOINT_BYTES = 64 * 1024
MOST_JOB_ID_BYTES = 1024
MOST_NAME_BYTES = 255  # AMQP's limit for a queue's name
_YEAR = 366 * 86400
_KINDS: dict[str, EventKind] = {kind: kind for kind in get_args(EventKind)}


class PlainEvent(Struct, gc=False):
    """An event as workers send it. Other keys are allowed, and JSONPaths can see them."""

    event: str
    job_id: str | int
    attempt: Annotated[int, Meta(ge=1, le=1_000_000_000)] | None = None
    execution: str | None = None
    claim_token: int | None = None
    queue: str | None = None
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    type: str | None = None
    worker: str | None = None
    time: float | str | None = None
    error: Any = None
    exception: str | None = None
    traceback: str | list[str] | None = None
    exit_code: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    retry_after: Annotated[float, Meta(le=_YEAR)] | None = None
    duration: Annotated[float, Meta(ge=0, le=100 * _YEAR)] | None = None
    run: str | None = None
    checkpoint: Any = None
    payload: Any = None


def checked_name(field: str, value: str | None, most_bytes: int = MOST_NAME_BYTES) -> str | None:
    """Names are keys in the ledger and the broker, so one that they cannot hold is refused, not repaired."""
    if not value:
        return None
    if value.isascii() and len(value) <= most_bytes and "\0" not in value:
        return value
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise BadEvent(f"`{field}` holds a NUL or is not valid Unicode")
    if len(value.encode()) > most_bytes:
        raise BadEvent(f"`{field}` is longer than {most_bytes} bytes")
    return value


def read(document: dict[str, Any], message: bytes) -> Event:
    try:
        given = msgspec.convert(document, PlainEvent, strict=False)
        time = None if given.time in (None, "") else parse_time(given.time or 0)
    except msgspec.ValidationError as error:
        raise BadEvent(str(error).replace("`$.", "`").replace("Object missing", "missing")) from None
    except ValueError as error:
        raise BadEvent(f"`time`: {error}") from None
    kind = _KINDS.get(given.event) or _KINDS.get(given.event.strip().lower().replace("_", "-"))
    if kind is None:
        hint = did_you_mean(given.event[:100], _KINDS) or f"; use one of {', '.join(_KINDS)}"
        raise BadEvent(f"`event` is {given.event[:100]!r}{hint}")
    job_id = checked_name("job_id", str(given.job_id), MOST_JOB_ID_BYTES)
    if job_id is None:
        raise BadEvent("`job_id` is empty")
    if given.attempt is None and kind in FAILURES:
        raise BadEvent("a failure needs `attempt` (the first is 1), or its next failure would look like a duplicate")
    checkpoint = None
    if given.checkpoint is not None:
        checkpoint = member_text(message, "checkpoint") if message else dump_json(given.checkpoint)
        if checkpoint and len(checkpoint) > MOST_CHECKPOINT_BYTES:
            raise BadEvent(f"`checkpoint` is larger than {MOST_CHECKPOINT_BYTES} bytes")
    return Event(
        event=kind,
        job_id=job_id,
        attempt=given.attempt,
        execution=checked_name("execution", given.execution),
        claim_token=given.claim_token,
        queue=checked_name("queue", given.queue),
        priority=given.priority or 0,
        type=checked_name("type", given.type),
        worker=checked_name("worker", given.worker),
        time=time,
        error=given.error if given.error is None or isinstance(given.error, str) else dump_json(given.error).decode(),
        exception=given.exception,
        traceback="".join(given.traceback) if isinstance(given.traceback, list) else given.traceback,
        exit_code=given.exit_code,
        retry_after=given.retry_after,
        duration=given.duration,
        run=checked_name("run", given.run),
        checkpoint=checkpoint,
        message=message,
        document=document,
        payload_digest=None if given.payload is None else digest(given.payload),
    )


def write(order: Order, source: bytes | None) -> Outgoing:
    payload = source and member_text(source, "payload")
    body: dict[str, Any] = {
        "job_id": order.job_id,
        "attempt": order.attempt,
        "queue": order.queue,
        "priority": order.priority,
        "type": order.type,
        "payload": Raw(payload) if payload else None,
    }
    if order.run:
        body["run"] = order.run
    if order.checkpoint:
        body["checkpoint"] = Raw(order.checkpoint)
    return Outgoing(routing_key=order.queue, body=msgspec.json.encode(body), priority=order.priority)


def silenced(source: bytes, members: dict[str, Any]) -> bytes:
    return msgspec.json.encode(members | {"payload": Raw(member_text(source, "payload") or b"null")})


ADAPTER = Adapter("plain", lambda document: True, read, write, silenced)
