"""Checks that hold for every kind of job: the broker, the events queue and the job queues."""

from collections.abc import Iterator

from rules_engine.doctor.findings import Finding
from rules_engine.doctor.probe import Probe, QueueState


def check_broker(probe: Probe) -> Iterator[Finding]:
    yield Finding("ok", "broker", f"{probe.broker.name} answers")
    settings = probe.redis_settings() if probe.on_redis else {}
    if settings.get("appendonly") == "no":
        text = "Redis has no append-only file, so its crash would lose waiting events and jobs"
        yield Finding("warning", "broker", text, "Set `appendonly yes`.")
    policy = settings.get("maxmemory-policy", "")
    if policy.startswith("allkeys") and settings["maxmemory"] != "0":
        text = f"Redis would evict whole queues when full ({policy})"
        yield Finding("problem", "broker", text, "Set `maxmemory-policy noeviction`.")


def check_events_queue(probe: Probe, name: str) -> Finding:
    found = probe.events_queue(name)
    if found and found.consumers:
        return Finding("ok", "events", f"{name!r} is being consumed; {found.waiting:,} waiting")
    detail = f"{found.waiting:,} waiting" if found else "it does not exist"
    remedy = "Start `rules-engine run` with this --broker and --events-queue."
    return Finding("problem", "events", f"nobody consumes events on {name!r} ({detail})", remedy)


def check_job_queue(probe: Probe, name: str, *, named: bool) -> Iterator[Finding]:
    """A queue that only past jobs name may have been removed on purpose."""
    found = probe.job_queue(name)
    if found is None:
        remedy = "Start its workers, or correct the name. The engine never declares a job queue."
        text = f"{name!r} does not exist, so its retries would wait in the ledger"
        yield Finding("problem" if named else "warning", "queue", text, remedy)
        return
    if found.consumers == 0:
        yield Finding("warning", "queue", f"no worker consumes {name!r}; {found.waiting:,} waiting")
    yield _check_steps(probe, name, found) if probe.on_redis else _check_top(probe, name, found)


def _check_top(probe: Probe, name: str, found: QueueState) -> Finding:
    top, ours = found.top_priority, probe.broker.max_priority
    if ours == 0:
        return Finding("ok", "priority", f"{name!r}: bumps are off")
    if top is None:
        text = f"RabbitMQ would not say whether {name!r} has priorities"
        return Finding("warning", "priority", text, "It tells only a user who may configure the queue.")
    if top == 0:
        remedy = f"Declare it anew with x-max-priority {ours} (in Celery, task_queue_max_priority)."
        return Finding("warning", "priority", f"{name!r} is no priority queue, so bumps have no effect", remedy)
    if top < ours:
        text = f"{name!r} has x-max-priority {top}, so bumps above that have no effect"
        return Finding("warning", "priority", text, f"Run with --max-priority {top}.")
    return Finding("ok", "priority", f"{name!r} has priorities up to {top}")


def _check_steps(probe: Probe, name: str, found: QueueState) -> Finding:
    if strays := [step for step in found.steps if step not in probe.broker.priority_steps]:
        text = f"{name!r} holds messages at priority {strays[0]}, which is not among the engine's priority steps"
        return Finding("problem", "priority", text, "Give --priority-steps the workers' priority_steps.")
    return Finding("ok", "queue", f"{name!r} has {found.waiting:,} waiting")
