"""Handing a task's outcome to the engine."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import signals, states
from celery.exceptions import Retry

from rules_engine.celery.broker import BrokerLink
from rules_engine.celery.delivery import Delivery, Report, acceptable
from rules_engine.celery.errors import pack
from rules_engine.worker import Client, EngineUnavailable
from rules_engine.worker.failures import describe

log = logging.getLogger("rules_engine.celery")


def is_guarded(task: Any) -> bool:
    return bool(getattr(task, "guarded", False))


def stores_errors(task: Any, request: Any) -> bool:
    return bool(task.store_errors_even_if_ignored or not (task.ignore_result or request.ignore_result))


def stored_state(task: Any, task_id: str) -> str | None:
    """None where the backend cannot say. With rpc://, results go to the caller alone."""
    with suppress(Exception):
        if not task.backend.as_uri().startswith("rpc:"):
            return str(task.backend.get_task_meta(task_id, cache=False)["status"])
    return None


class Reporter:
    def __init__(self, broker: BrokerLink, client: Client | None) -> None:
        self.broker, self._client = broker, client

    @property
    def client(self) -> Client:
        return self._client or Client.default()

    def resending_details(self, delivery: Delivery) -> dict[str, Any]:
        return delivery.for_resending() | self.broker.routing()

    def defer(
        self, task: Any, request: Any, delivery: Delivery, einfo: Any, error: BaseException, **members: Any
    ) -> bool:
        """Hand a failure to the engine. If this returns False, the task must fail as it would without us."""
        try:
            if stored_state(task, request.id) == states.REVOKED:
                return False
            said = describe(error)
            details = self.resending_details(delivery) | {"owed": members.pop("owed", False)}
            report = said | delivery.report("job-failed", **details, error=pack(error, said["traceback"])) | members
            body = acceptable(report)
            # First, or it could overwrite the outcome of a quick retry.
            if stores_errors(task, request):
                with suppress(Exception):
                    task.backend.mark_as_retry(request.id, error, einfo.traceback, request=request)
            self._send(body, self.broker.publish, *([self._post] if is_guarded(task) else []))
        except Exception as problem:
            log.error("Task %s[%s] cannot be reported, so it fails now: %r", task.name, request.id, problem)
            return False
        log.warning("Task %s[%s] attempt %d raised %r; the engine decides", *_names(task, delivery), error)
        try:
            task.on_retry(error, request.id, request.args, request.kwargs, einfo)
            signals.task_retry.send(sender=task, request=request, reason=Retry(repr(error), error), einfo=einfo)
        except Exception:
            log.exception("Task %s[%s]: on_retry raised", task.name, request.id)
        return True

    def tell(self, task: Any, report: Report) -> None:
        """Any other news. A guarded task's lease is running out, so its news does not wait in the events queue."""
        ways: list[Callable[[bytes], object]] = [self.broker.publish]
        if is_guarded(task):
            ways = [self._post, self.broker.publish, lambda body: self.client.report(body, report["job_id"])]
        try:
            self._send(json.dumps(report).encode(), *ways)
        except Exception as problem:
            log.error("Task %s[%s]: the engine was not told how it ended: %r", task.name, report["job_id"], problem)

    def _post(self, body: bytes) -> None:
        if self.client.hanging:
            raise EngineUnavailable("the engine is not answering")
        self.client.call("/v1/events", body, (202,))

    @staticmethod
    def _send(body: bytes, *ways: Callable[[bytes], object]) -> None:
        for way in ways[:-1]:
            with suppress(Exception):
                way(body)
                return
        ways[-1](body)


def _names(task: Any, delivery: Delivery) -> tuple[str, str, int]:
    return task.name, delivery.job_id, delivery.attempt
