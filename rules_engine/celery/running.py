"""What surrounds a task's body, in the process that runs it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.app.trace import task_has_custom
from celery.exceptions import Ignore, Reject, Retry, WorkerLostError

from rules_engine.celery import TaskEnded, wire
from rules_engine.celery.delivery import Delivery
from rules_engine.celery.errors import Deferred, unpack
from rules_engine.celery.guard import NotStarted, claim_current, guard
from rules_engine.celery.reporter import Reporter, is_guarded, log

DELIVERY = "rules_engine_delivery"  # where a task's request holds it
_LINEAGE = "_rules_engine_lineage"
_NOTHING = nullcontext()


def wrap(task: Any, reporter: Reporter) -> None:
    """Go outside `autoretry_for` and any custom `__call__`, so that they see each exception first."""
    if task_has_custom(task, "__call__"):
        call = type(task).__call__
        type(task).__call__ = wraps(call)(
            lambda self, /, *args, **kwargs: _run(self, reporter, call, (self, *args), kwargs)
        )
    else:
        run = task.run
        task.run = wraps(run)(lambda *args, **kwargs: _run(task, reporter, run, args, kwargs))
    task.signature_from_request = _keeping_lineage(task, task.signature_from_request)
    if is_guarded(task):
        task.on_replace = _claiming_first(task.on_replace)


def _run(task: Any, reporter: Reporter, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = task.request
    # Taken, not read: an eager or direct call, even from the task itself, finds none.
    delivery: Delivery | None = request.__dict__.pop(DELIVERY, None)
    if delivery is None:
        return body(*args, **kwargs)
    began = time.monotonic()
    try:
        with _watch(task, request, delivery, reporter):
            return body(*args, **kwargs)
    except (Retry, Ignore, Reject):
        raise
    except NotStarted as refusal:
        final = refusal.args[0]
    except Exception as error:
        einfo = ExceptionInfo()
        if not reporter.defer(task, request, delivery, einfo, error, duration=time.monotonic() - began):
            raise
        final = Deferred(repr(error), einfo.traceback)
    raise final


def _watch(task: Any, request: Any, delivery: Delivery, reporter: Reporter) -> AbstractContextManager[None]:
    """A plain task's first delivery gets nothing."""
    guarded = is_guarded(task)
    if not (guarded or delivery.redelivered or wire.ATTEMPT in delivery.headers):
        return _NOTHING
    if delivery.attempt > 1 and delivery.expires is not None and time.time() >= delivery.expires:
        error = delivery.headers.get(wire.ERROR)
        raise NotStarted(unpack(error) if error else TaskEnded("the retry expired in its queue"))
    setattr(request, _LINEAGE, {wire.ATTEMPT: delivery.attempt, wire.FINGERPRINT: delivery.fingerprint})
    if guarded:
        return guard(task, request, delivery, reporter)
    if task.acks_late and (delivery.redelivered or delivery.attempt > 1):
        return _counting_deaths(task, request, delivery, reporter)
    return _NOTHING


def start_mark(delivery: Delivery) -> str:
    return f"{delivery.job_id} {delivery.attempt} {delivery.turn}"


@contextmanager
def _counting_deaths(task: Any, request: Any, delivery: Delivery, reporter: Reporter) -> Iterator[None]:
    """A task that takes its whole worker down would be redelivered for ever, with nobody left to report it.

    A message is also redelivered if it was only prefetched, so a run leaves a mark that its end removes.
    """
    broker, mark = reporter.broker, start_mark(delivery)
    try:
        died = delivery.redelivered and broker.is_marked(mark)
        if not died:
            broker.mark(mark)
    except Exception as problem:
        died = False
        log.warning("Task %s[%s] runs without counting redeliveries: %r", task.name, delivery.job_id, problem)
    try:
        if died:
            _report_death(task, request, delivery, reporter)
        yield
    finally:
        with suppress(Exception):
            broker.unmark(mark)


def _report_death(task: Any, request: Any, delivery: Delivery, reporter: Reporter) -> None:
    """Returns only if the report could not be made. The task then runs, as it would without us."""
    try:
        raise WorkerLostError("The worker that was running this task went away, and the broker redelivered it.")
    except WorkerLostError as error:
        einfo = ExceptionInfo()
        # A first delivery leaves no mark, so a mark under attempt 1 is from the second.
        attempt = max(delivery.attempt, 2)
        if reporter.defer(task, request, delivery, einfo, error, event="job-offline", attempt=attempt, owed=True):
            raise Deferred(repr(error), einfo.traceback) from None


def _keeping_lineage(task: Any, make_signature: Callable[..., Any]) -> Callable[..., Any]:
    """`self.retry()` keeps our headers by itself, unless it is given its own, or there are none yet."""

    @wraps(make_signature)
    def signature_from_request(request: Any = None, *args: Any, **options: Any) -> Any:
        signature = make_signature(request, *args, **options)
        if lineage := getattr(request or task.request, _LINEAGE, None):
            signature.options["headers"] = {**(signature.options.get("headers") or {}), **lineage}
        return signature

    return signature_from_request


def _claiming_first(on_replace: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The replacement takes over the chain, so a zombie must not send one."""

    @wraps(on_replace)
    def claim_and_replace(sig: Any) -> Any:
        claim_current()
        return on_replace(sig)

    return claim_and_replace
