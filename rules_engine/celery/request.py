"""The worker's main process: it alone has the raw message, and it alone sees a child die."""

import itertools
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import states
from celery.exceptions import Ignore, Reject, Retry, TimeLimitExceeded, WorkerLostError
from celery.worker import state
from celery.worker.request import Request

from rules_engine.celery import wire
from rules_engine.celery.delivery import Delivery
from rules_engine.celery.errors import Deferred, Handled
from rules_engine.celery.reporter import Reporter, is_guarded, stored_state
from rules_engine.celery.running import DELIVERY, start_mark

_FAR_OFF = 250e9  # the year 9892; the engine reads no later time
_HOW_IT_EXITED = re.compile(r"(signal|exitcode) (\d+)")


def raised(exc_info: Any) -> BaseException:
    """Billiard wraps an exception until it has been pickled."""
    error: BaseException = exc_info.exception
    return error.exc if type(error).__name__ == "ExceptionWithTraceback" else error  # type: ignore[attr-defined]


def request_class(base: type, reporter: Reporter, queue_of: Callable[[Any, Any], str | None]) -> type:
    prefix, numbers = os.urandom(8).hex(), itertools.count(1)
    settings = {
        "reporter": reporter,
        "queue_of": staticmethod(queue_of),
        "new_execution": staticmethod(lambda: f"{prefix}-{next(numbers)}"),
    }
    return type("Request", (ReportingRequest, base) if base is not Request else (ReportingRequest,), settings)


class ReportingRequest(Request):  # type: ignore[misc]
    reporter: Reporter
    queue_of: Callable[[Any, Any], str | None]
    new_execution: Callable[[], str]

    _expires: Any
    delivery: Delivery | None = None
    followed = False  # the engine knows this job, and waits to hear how it ends
    deferred: bool | None = None  # a hard time limit is announced twice

    def __init__(self, message: Any, *args: Any, **options: Any) -> None:
        super().__init__(message, *args, **options)
        queue = self.queue_of(self._delivery_info["exchange"], self._delivery_info["routing_key"])
        if self._decoded or not queue:
            return  # Message protocol 1, or a broadcast: neither can be resent.
        self.delivery = self._request_dict[DELIVERY] = delivery = Delivery(
            self.new_execution(),
            self._hostname,
            queue,
            self._body,
            self._content_type,
            self._content_encoding,
            message.headers,
            message.properties,
            self._expires and min(max(self._expires.timestamp(), 0), _FAR_OFF),
            bool(self._delivery_info["redelivered"]),
        )
        is_retry = wire.ATTEMPT in message.headers and delivery.attempt > 1
        if is_retry:
            self._expires = None  # Celery would revoke it, leaving errbacks and chains waiting. We fail it instead.
        if is_retry or is_guarded(self._task):
            self.followed = True
            # Celery makes a subclass of this class, whose `on_success` calls no other.
            self.on_success = self._on_followed_return

    def _on_followed_return(self, outcome: tuple[Any, Any, float], **options: Any) -> None:
        failed, _, runtime = outcome
        if not failed:
            self._tell("job-completed", duration=runtime)
        celerys_subclass: Any = type(self)
        celerys_subclass.on_success(self, outcome, **options)

    def on_failure(self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False) -> Any:
        error = raised(exc_info)
        if return_ok:
            self._on_task_raised(error)
        elif self._defer(error, exc_info):
            return None
        return super().on_failure(exc_info, send_failed_event=send_failed_event, return_ok=return_ok)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if not soft:
            try:
                raise TimeLimitExceeded(timeout)
            except TimeLimitExceeded as error:
                if self._defer(error, ExceptionInfo()):
                    return
        super().on_timeout(soft, timeout)

    def _announce_revoked(self, reason: str, *args: Any, **options: Any) -> None:
        self._unmark()
        self._tell("job-completed", called_off=f"revoked in Celery ({reason})")
        super()._announce_revoked(reason, *args, **options)

    def _on_task_raised(self, error: BaseException) -> None:
        if isinstance(error, Deferred):
            self.send_event("task-retried", exception=error.args[0], traceback=error.args[1])
        elif isinstance(error, Handled) or not self.followed or self.delivery is None:
            pass
        elif isinstance(error, Retry):
            if is_guarded(self.task):
                self._tell("job-started", turn=self.delivery.turn + 1)
        elif isinstance(error, Ignore):
            self._tell("job-completed")
        elif not (isinstance(error, Reject) and error.requeue):
            self._tell("job-completed", called_off=f"ended in Celery with {type(error).__name__[:100]}")

    def _defer(self, error: BaseException, einfo: Any) -> bool:
        """Report a hard time limit or a lost child, unless Celery or a person stopped the task on purpose."""
        if self.deferred is None:
            if isinstance(error, SystemExit | KeyboardInterrupt):
                status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
                error = WorkerLostError(f"Worker exited prematurely: exitcode {status}.")
            on_purpose = self._already_revoked or self._already_cancelled or state.should_terminate
            if on_purpose or not isinstance(error, TimeLimitExceeded | WorkerLostError):
                return False
            self.deferred = self._report_loss(error, einfo)
        return self.deferred

    def _report_loss(self, error: BaseException, einfo: Any) -> bool:
        if self.delivery is None:
            return False
        self._unmark()
        lost, task = isinstance(error, WorkerLostError), self.task
        if lost and stored_state(task, self.id) == states.SUCCESS:
            self._tell("job-completed")  # The child died in a hook, after the task itself had finished.
            return False
        owed = self._celery_would_resend(lost)
        members = {"owed": owed, "duration": self.time_start and max(time.time() - self.time_start, 0)}
        if lost and (exited := _HOW_IT_EXITED.search(str(error))):
            members["exit_code"] = int(exited[2]) + (128 if exited[1] == "signal" else 0)
        if not self.reporter.defer(task, self._context, self.delivery, einfo, error, **members):
            if not owed:
                self._tell("job-completed", called_off=f"ended in Celery with {type(error).__name__}")
            return False
        state.task_ready(self)
        self.acknowledge()
        self.send_event("task-retried", exception=repr(error), traceback=einfo.traceback)
        return True

    def _celery_would_resend(self, lost: bool) -> bool:
        task = self.task
        if lost:
            return bool((task.acks_late and task.reject_on_worker_lost) or getattr(task, "retry_on_worker_lost", False))
        return bool(task.acks_late and not getattr(task, "acks_on_timeout", True))

    def _unmark(self) -> None:
        """For a child that could not."""
        delivery = self.delivery
        if delivery and self.time_start and self.task.acks_late and (self.followed or delivery.redelivered):
            with suppress(Exception):
                self.reporter.broker.unmark(start_mark(delivery))

    def _tell(self, event: str, duration: float | None = None, **details: Any) -> None:
        if self.followed and self.delivery:
            self.reporter.tell(self.task, self.delivery.report(event, **details) | {"duration": duration})
