"""Two races in the prefork pool that let a task run again uncounted, and so pass its cap.

The pool hands a dead child's task to another child unless it has read that the task began.
"""

from functools import cache
from typing import Any

from billiard.pool import TERMINATE
from celery.concurrency.asynpool import AsynPool


@cache
def stop_silent_reruns() -> None:
    on_process_down, flush = AsynPool.on_job_process_down, AsynPool.process_flush_queues

    def once_it_has_been_read(pool: Any, job: Any, pid: int) -> None:
        """A child that dies while the pool deals with another's death is left for the next pass, which reads it."""
        child = job._write_to
        if job._accepted or child not in pool._pool or child._is_alive():
            on_process_down(pool, job, pid)

    def read_last_words(pool: Any, child: Any) -> None:
        """Celery 5.3 means to, but polls the pipe for errors alone."""
        while pool._state != TERMINATE and (message := _waiting_in(child.outq._reader)):
            pool._result_handler.on_state_change(message)
        flush(pool, child)

    AsynPool.on_job_process_down, AsynPool.process_flush_queues = once_it_has_been_read, read_last_words


def _waiting_in(pipe: Any) -> Any:
    try:
        return pipe.recv() if pipe.poll(0) else None
    except Exception:
        return None  # It is closed, or the child died in mid-message.
