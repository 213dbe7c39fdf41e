"""Guarded kombu workers, as threads."""

import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import kombu

from rules_engine.demo.jobs import SCENES, ZOMBIE
from rules_engine.worker import Client, EngineUnavailable, Execution
from rules_engine.worker.transport import Answer

BROKER = "memory://"
_WORK = {scene.job_id: scene.work for scene in SCENES}


class _Cable(Client):
    """A client whose network can be unplugged."""

    plugged_in = True

    def call(self, *arguments: Any, **options: Any) -> Answer:
        if not self.plugged_in:
            raise EngineUnavailable("the network is down")
        return super().call(*arguments, **options)


class Workers:
    """`products` counts what was really published, apart from anything that the ledger says."""

    def __init__(self, queue: kombu.Queue, url: str, token: str, spool: Path) -> None:
        self.products: Counter[str] = Counter()
        self.zombie_is_done = threading.Event()
        self._queue, self._url, self._token, self._spool = queue, url, token, spool
        self._zombie_is_replaced, self._stopping = threading.Event(), threading.Event()
        self._threads = [threading.Thread(target=self._consume, args=(f"node-{n}",), daemon=True) for n in (1, 2)]

    def __enter__(self) -> "Workers":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._zombie_is_replaced.set()
        for thread in self._threads:
            thread.join(2)

    def _consume(self, name: str) -> None:
        client = _Cable(self._url, token=self._token, spool=self._spool, linger=0)
        with kombu.Connection(BROKER) as connection:
            queue = self._queue(connection)
            while not self._stopping.wait(0.02):
                if message := queue.get():
                    self._run(Execution(message.body, client=client, worker=name), client)
                    message.ack()
        client.close()

    def _run(self, execution: Execution, cable: _Cable) -> None:
        loses_network = execution.job_id == ZOMBIE and execution.attempt == 1
        with suppress(Exception), execution as job:  # The failure or refusal is in the job's story.
            if loses_network:
                cable.plugged_in = False
                self._zombie_is_replaced.wait()
                cable.plugged_in = True
            _WORK[job.job_id](job)
            job.claim()
            self.products[job.job_id] += 1
        if loses_network:
            self.zombie_is_done.set()
        elif self.products[ZOMBIE]:
            self._zombie_is_replaced.set()
