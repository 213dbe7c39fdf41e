"""Hooking into a worker as it starts. A process that only sends tasks is left as it was."""

import os
import re
from functools import lru_cache, partial
from typing import Any

from celery import current_app, signals
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.utils.imports import symbol_by_name
from celery.worker.control import inspect_command
from kombu.transport.virtual.exchange import TopicExchange

from rules_engine.celery import wire
from rules_engine.celery.broker import BrokerLink
from rules_engine.celery.ending import GiveUp
from rules_engine.celery.pool import stop_silent_reruns
from rules_engine.celery.reporter import Reporter, is_guarded, log
from rules_engine.celery.request import request_class
from rules_engine.celery.running import DELIVERY, wrap
from rules_engine.worker import Client, EngineUnavailable

DEFAULT_EVENTS_QUEUE = "rules-engine.events"
_REPORTER = "_rules_engine_reporter"


class Plugin:
    def __init__(self, app: Any, events_queue: str | None, client: Client | None) -> None:
        self.app, self.events_queue, self.client = app, events_queue, client

    def connect(self) -> None:
        signals.worker_init.connect(self._on_worker_init, weak=False)
        signals.worker_process_init.connect(self._on_child_init, weak=False)

    def _on_worker_init(self, sender: Any, **_: Any) -> None:
        if sender.app is self.app and self._prepare(self.app):
            inspect_command(name=wire.INSPECT_COMMAND, visible=False)(_describe_worker)

    def _on_child_init(self, **_: Any) -> None:
        """A child that was spawned, not forked, inherits nothing, and runs a copy of the app."""
        app = current_app._get_current_object()
        if app.main == self.app.main and self._prepare(app):
            for name, task in app.tasks.items():
                task.__trace__ = build_tracer(name, task, app.loader, app=app)

    def _prepare(self, app: Any) -> bool:
        if hasattr(app, _REPORTER):
            return False
        transport = app.connection_for_write().transport.driver_type
        if transport not in ("amqp", "redis"):
            log.error("The engine works with RabbitMQ and Redis, not %s. Tasks will fail without it.", transport)
            return False
        queue = self.events_queue or os.environ.get("RULES_ENGINE_EVENTS_QUEUE", "").strip() or DEFAULT_EVENTS_QUEUE
        reporter = Reporter(BrokerLink(app, queue), self.client)
        setattr(app, _REPORTER, reporter)
        # Celery takes whatever its Context does not declare for a custom header, and would send it on.
        setattr(Context, DELIVERY, None)
        queue_of = lru_cache(maxsize=1024)(partial(_queue_of, app))
        for task in _covered(app):
            wrap(task, reporter)
            task.Request = request_class(symbol_by_name(task.Request), reporter, queue_of)
        app.register_task(GiveUp())
        stop_silent_reruns()
        return True


def _covered(app: Any) -> list[Any]:
    tasks = app.tasks.items()
    return [task for name, task in tasks if getattr(task, "rules_engine", True) and not name.startswith("celery.")]


def _queue_of(app: Any, exchange: str | None, routing_key: str | None) -> str | None:
    """A retry goes straight to a queue, since the exchange might copy it to several."""
    if not exchange:
        return routing_key
    bound = [
        (queue.name, binding)
        for queue in app.amqp.queues.consume_from.values()
        for binding in (queue, *queue.bindings)
        if binding.exchange and binding.exchange.name == exchange and binding.exchange.type != "fanout"
    ]
    to_pattern = TopicExchange(None).key_to_pattern
    matching = (name for name, binding in bound if re.match(to_pattern(binding.routing_key or ""), routing_key or ""))
    return next(matching, bound[0][0] if bound else None)


def _describe_worker(state: Any) -> dict[str, Any]:
    """What `rules-engine doctor` cannot learn from Celery's own commands."""
    reporter: Reporter = getattr(state.app, _REPORTER)
    tasks = _covered(state.app)
    guarded = sorted(task.name for task in tasks if is_guarded(task))
    engine_problem = None
    if guarded:
        try:
            # An empty list of events checks the address and the token, and changes nothing.
            reporter.client.call("/v1/events", b"[]", (202,), timeout=1)
        except EngineUnavailable as error:
            engine_problem = str(error)
    return {
        "events_queue": reporter.broker.events_queue,
        "guarded": guarded,
        "engine_problem": engine_problem,
        "late_time_limits": {task.name: task.time_limit for task in tasks if task.acks_late},
    }
