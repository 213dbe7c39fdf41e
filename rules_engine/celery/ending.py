"""The give-up task. It arrives with the failed task's id and body, and takes that task down Celery's failure path."""

from typing import Any

from celery import Task, states
from celery.app.trace import TraceInfo
from celery.exceptions import NotRegistered, WorkerLostError
from celery.worker.request import Request

from rules_engine.celery import TaskEnded, wire
from rules_engine.celery.errors import Ended, Skipped, unpack
from rules_engine.celery.reporter import stored_state
from rules_engine.celery.request import raised

# Endings that a person or another message caused. Any other without an error follows a lease that ran out.
_NOT_A_LOSS = ("cancelled", "skipped", "upstream_failed", "resolved", "conflict")


class GiveUpRequest(Request):  # type: ignore[misc]
    def on_failure(self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False) -> Any:
        if isinstance(error := raised(exc_info), Ended):
            self.send_event("task-failed", exception=error.args[0], traceback=error.args[1])
            task = self.app.tasks[self.request_dict[wire.TASK]]
            if task.acks_late and not getattr(task, "acks_on_failure", task.acks_on_failure_or_timeout):
                self.reject(requeue=False)  # To the queue's dead letter exchange, as the app asked.
        return super().on_failure(exc_info, send_failed_event=send_failed_event, return_ok=return_ok)


class GiveUp(Task):  # type: ignore[misc]
    name = wire.GIVE_UP_TASK
    Request = GiveUpRequest
    rules_engine = False
    acks_late = True
    track_started = False
    rate_limit = 0

    def run(self, /, *args: Any, **kwargs: Any) -> None:
        request = self.request
        ending, name = str(request.get(wire.ENDING)), request.get(wire.TASK)
        if (packed := request.get(wire.ERROR)) and not ending.startswith("resolved"):
            error = unpack(packed)
        else:
            error = TaskEnded(ending) if ending.startswith(_NOT_A_LOSS) else WorkerLostError(f"Worker lost; {ending}")
        try:
            task = self.app.tasks[name]
        except NotRegistered:
            raise error from error.__cause__
        if not ending.startswith("conflict") and self._has_outcome(task):
            raise Skipped("the task already has an outcome")
        request.task = name
        task.request_stack.push(request)
        try:
            raise error
        except Exception:
            einfo = TraceInfo(states.FAILURE, error).handle_error_state(task, request)
            task.after_return(states.FAILURE, error, request.id, args, kwargs, None)
        finally:
            task.request_stack.pop()
        raise Ended(repr(error), einfo.traceback)

    def _has_outcome(self, task: Any) -> bool:
        """An ending may come twice, or after another delivery succeeded. One that was cut short is done again."""
        stored = stored_state(task, self.request.id)
        if stored == states.FAILURE:
            return not self.request.delivery_info.get("redelivered")
        return stored in (states.SUCCESS, states.REVOKED)
