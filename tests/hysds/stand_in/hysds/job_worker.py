"""A Celery task of HySDS's name and settings, which writes down how it was called."""

import json
import os

from celery import Celery

app = Celery("hysds", broker=os.environ.get("STAND_IN_BROKER", "memory://"), set_as_current=False)
app.conf.update(
    task_serializer="msgpack",
    accept_content=["msgpack"],
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_queue_max_priority=10,
    worker_prefetch_multiplier=1,
)


class JobDedupedError(Exception):
    pass


@app.task(bind=True)
def run_job(self, job, queue_when_finished=True):
    request = self.request
    call = {"id": request.id, "priority": request.delivery_info["priority"], "limits": request.timelimit, "job": job}
    with open(os.environ["STAND_IN_CALLS"], "a") as calls:
        print(json.dumps(call), file=calls)
