"""Processors that put a HySDS job's dataset publishing behind the engine's claim. In the job spec:

"pre": ["rules_engine.hysds.start"],
"post": ["rules_engine.hysds.publish"],
"disable_post_builtins": true
"""

import os
from typing import Any

from rules_engine.errors import RulesEngineError
from rules_engine.worker import Execution, Refused
from rules_engine.worker.transport import log

__all__ = ["publish", "publish_idempotent", "start"]

Job = dict[str, Any]

_PUBLISHERS = {"rules_engine.hysds.publish", "rules_engine.hysds.publish_idempotent"}
_running: dict[str, Execution] = {}  # by Celery task id


def start(job: Job, context: Job) -> bool:
    """The pre-processor: take the lease and keep it alive. A job that must not run ends as `job-deduped`."""
    _check_spec(job)
    try:
        _begin(job)
    except Refused as refusal:
        from hysds.job_worker import JobDedupedError

        # Returning False would make it `job-completed`.
        raise JobDedupedError(str(refusal)) from None
    return True


def publish(job: Job, context: Job) -> bool:
    """The post-processor: claim, publish the datasets, and report completion. False if the claim is another's."""
    return _publish(job, context, idempotent=False)


def publish_idempotent(job: Job, context: Job) -> bool:
    """As `publish`, for datasets that are safe to publish again: after a failure in mid-publish, the rules apply."""
    return _publish(job, context, idempotent=True)


def _publish(job: Job, context: Job, *, idempotent: bool) -> bool:
    info = job["job_info"]
    if info.get("status") != 0 or not info.get("pid"):
        return True  # It failed or never ran, and HySDS's own status document will say so.
    _check_spec(job)
    from hysds.dataset_ingest_bulk import publish_datasets

    try:
        execution = _running.get(job["task_id"]) or _begin(job)
        execution.claim(idempotent=idempotent)
    except Refused as refusal:
        _end(task_id=job["task_id"])
        info["rules_engine"]["refused"] = True
        log.warning("Not publishing: %s", refusal)
        return False
    published = publish_datasets(job, context)  # If it raises, HySDS reports the failure.
    execution.complete(status="job-completed")
    return bool(published)


def _check_spec(job: Job) -> None:
    spec = job.get("params", {}).get("job_specification", {})
    if _PUBLISHERS.intersection(spec.get("post", ())) and not spec.get("disable_post_builtins"):
        raise RulesEngineError(
            'set "disable_post_builtins": true in the job spec, or HySDS publishes before rules_engine.hysds can claim'
        )


def _begin(job: Job) -> Execution:
    from celery.signals import task_postrun

    info, task_id = job["job_info"], job["task_id"]
    payload_id = info["job_payload"]["payload_task_id"]
    # HySDS copies `job_info` into its status documents, which is how the engine knows whose they are.
    note = info["rules_engine"] = {"task_id": task_id, "execution": os.urandom(12).hex()}
    # If the lease runs out, this is what the rules see and what the retry is built from.
    document = {
        "resource": "job",
        "status": "job-started",
        "payload_id": payload_id,
        "payload_hash": info.get("payload_hash"),
        "uuid": task_id,
        "type": job.get("type"),
        "tags": [job["tag"]] if "tag" in job else None,
        "job": job,
    }
    attempt = int(job.get("retry_count") or 0) + 1
    execution = Execution(job_id=payload_id, attempt=attempt, execution=note["execution"], extra=document)
    _end(task_id=task_id)
    # The lease lasts until the task ends: other post-processors, such as triage, run before a failure is logged.
    task_postrun.connect(_end)
    try:
        _running[task_id] = execution.begin()
    except Refused:
        note["refused"] = True
        raise
    return execution


def _end(*, task_id: str, **_: object) -> None:
    if execution := _running.pop(task_id, None):
        execution.close()
