"""The calls that workers make. Bodies are read as bytes, so that payloads are kept exactly."""

import codecs
import math
from typing import Any, get_args

import msgspec
from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request
from starlette.responses import Response

from rules_engine.daemon.engine import Call, Engine
from rules_engine.errors import BadEvent
from rules_engine.events import STARTED, EventKind
from rules_engine.queues.json_text import inner_texts, parse_json
from rules_engine.queues.plain import PlainEvent
from rules_engine.queues.reading import read_document

MOST_EVENTS_IN_A_LIST = 10_000
CALLS_AT_ONCE = 12  # Each takes a connection to the ledger, and replicas share the server's few.

_FIELDS = msgspec.json.schema(PlainEvent)["$defs"]["PlainEvent"]["properties"]
_FIELDS["event"] = {"enum": list(get_args(EventKind))}
_IDENTITY = ["job_id", "attempt", "execution"]
_REFUSALS = {400: "The body is not usable; `reason` says why", 401: "No token, or a wrong one"}
_REFUSALS |= {413: "The body is too large", 503: "Come back after `Retry-After` seconds"}
_CALLS: dict[Call, tuple[str, list[str], dict[int, str]]] = {
    "start": (
        "Open a lease for one execution of an attempt",
        ["queue", "priority", "type", "payload", "run", "worker", "gated"],
        {200: "Run it. Gives `lease`, and any `checkpoint`", 409: "Skip it", 425: "Not yet; see `Retry-After`"},
    ),
    "heartbeat": ("Renew the lease", ["checkpoint"], {200: "Go on. Gives `lease`, in seconds", 409: "Stop"}),
    "claim": ("Ask for the right to publish", ["idempotent"], {200: "Publish. Gives `token`", 409: "Do not publish"}),
}


def add_api(app: FastAPI, engine: Engine) -> None:
    threads = CapacityLimiter(CALLS_AT_ONCE)
    event = _object(["event", "job_id"], list(_FIELDS))

    @app.post(
        "/v1/events",
        status_code=202,
        summary="Report an event, or a list of them",
        openapi_extra=_described({"anyOf": [event, {"type": "array", "items": event}]}, {202: "Committed"}),
    )
    async def events(request: Request) -> Response:
        return await to_thread.run_sync(_report, engine, await request.body(), limiter=threads)

    def add_call(call: Call, summary: str, optional: list[str], answers: dict[int, str]) -> None:
        async def endpoint(request: Request) -> Response:
            return await to_thread.run_sync(_answer, engine, call, await request.body(), limiter=threads)

        described = _described(_object(_IDENTITY, optional), answers)
        app.post(f"/v1/{call}", name=call, summary=summary, openapi_extra=described)(endpoint)

    for call, description in _CALLS.items():
        add_call(call, *description)


def _object(required: list[str], optional: list[str]) -> dict[str, Any]:
    properties = {name: _FIELDS.get(name, {"type": "boolean"}) for name in (*required, *optional)}
    return {"type": "object", "required": required, "properties": properties}


def _described(body: dict[str, Any], answers: dict[int, str]) -> dict[str, Any]:
    return {
        "description": "Needs `Authorization: Bearer TOKEN`. Safe to repeat.",
        "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
        "responses": {str(status): {"description": text} for status, text in (answers | _REFUSALS).items()},
    }


def _json(status: int, body: dict[str, Any], headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def _report(engine: Engine, body: bytes) -> Response:
    """A list is taken whole or not at all, so its sender never has to work out which part to send again."""
    parsed = parse_json(body)
    if not isinstance(parsed, list):
        events = [read_document(parsed, body)]
    elif len(parsed) > MOST_EVENTS_IN_A_LIST:
        raise BadEvent(f"a list may hold {MOST_EVENTS_IN_A_LIST:,} events, and this has {len(parsed):,}")
    else:
        events = []
        for document, message in zip(parsed, inner_texts(body), strict=True):
            try:
                events.append(read_document(document, message))
            except BadEvent as error:
                raise BadEvent(f"event {len(events) + 1} of the list: {error}") from None
    engine.report([event for event in events if event], from_worker=True)
    return _json(202, {"accepted": len(events)})


def _answer(engine: Engine, call: Call, body: bytes) -> Response:
    document = parse_json(body)
    if not isinstance(document, dict) or not document:
        raise BadEvent("the body must be a JSON object with `job_id`, `attempt` and `execution`")
    idempotent = document.get("idempotent") or False
    if not isinstance(idempotent, bool):
        raise BadEvent("`idempotent` must be true or false")
    # Stored, the body must read as an event. Of two members with one name, the last counts.
    message = b'%s,"event":"%s"}' % (body.removeprefix(codecs.BOM_UTF8).rstrip()[:-1], STARTED.encode())
    event = read_document(document | {"event": STARTED}, message)
    if event is None:
        raise BadEvent("the body describes no job")
    answer = engine.answer(call, event, idempotent=idempotent)
    if answer.retry_after is not None:
        return _json(425, {"reason": answer.reason}, {"Retry-After": str(math.ceil(answer.retry_after))})
    if not answer.granted:
        return _json(409, {"reason": answer.reason})
    if call == "claim":
        return _json(200, {"token": answer.token})
    checkpoint = {"checkpoint": msgspec.Raw(answer.checkpoint)} if answer.checkpoint else {}
    return _json(200, {"lease": engine.lease, **checkpoint})
