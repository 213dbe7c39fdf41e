"""A guarded worker with several threads: python -m tests.chaos.worker BROKER_URL JOURNAL

Publishing is a line in the journal. The engine's addresses, token and spool come from the environment.
"""

import json
import os
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress

import amqp
import kombu
from amqp.exceptions import MessageNacked
from kombu.exceptions import KombuError

from rules_engine.worker import Client, EngineUnavailable, Execution, Refused
from tests.chaos.journal import Journal
from tests.chaos.workload import EVENTS_QUEUE, JOBS_QUEUE

THREADS = 5
BROKER_ERRORS = (OSError, amqp.AMQPError, MessageNacked, KombuError)
_PAUSE = 0.25


class JobFailed(Exception):
    pass


class Link:
    """One thread's connection to the broker, made again whenever it breaks."""

    def __init__(self, url):
        self._url, self._connection, self._arrived = url, None, deque()

    def take(self):
        while not self._arrived:
            self._persist(lambda: self._arrived or self._connection.drain_events())
        return self._arrived.popleft()

    def acknowledge(self, message):
        # After a reconnection the broker has already taken the message back.
        if self._connection and message.channel is self._channel:
            with suppress(*BROKER_ERRORS):
                self._channel.basic_ack(message.delivery_tag)

    def report(self, body):
        """Returns once the broker has confirmed it."""
        message = amqp.Message(body, delivery_mode=2, content_type="application/json")
        self._persist(lambda: self._channel.basic_publish_confirm(message, routing_key=EVENTS_QUEUE))

    def _persist(self, action):
        while True:
            try:
                if not self._connection:
                    self._connection = kombu.Connection(self._url, transport_options={"max_retries": 0})
                    self._channel = self._connection.channel()
                    self._channel.basic_qos(0, 2, False)
                    self._channel.basic_consume(JOBS_QUEUE, callback=self._arrived.append)
                return action()
            except BROKER_ERRORS:
                with suppress(*BROKER_ERRORS):
                    self._connection.collect()
                self._connection = None
                self._arrived.clear()
                time.sleep(_PAUSE)


class Reporter:
    """The real client, except that a report may go through the events queue, and is noted once it is safe."""

    def __init__(self, journal, link=None):
        self._journal, self._link, self._client = journal, link, Client.default()

    def __getattr__(self, name):
        return getattr(self._client, name)

    def report(self, body, job_id=""):
        if self._link:
            self._link.report(body)
        else:
            self._client.report(body, job_id)
        if (event := json.loads(body))["event"] == "job-failed":
            self._journal.write("reported", event["job_id"], event["attempt"])


def work(job, journal):
    payload = job["payload"]
    time.sleep(payload["seconds"])
    if job["attempt"] <= payload["fails"]:
        journal.write("failed", job["job_id"], job["attempt"], payload["error"])
        raise JobFailed(payload["error"])


def run_in_execution(job, journal, reporter):
    with suppress(JobFailed), Execution(job, client=reporter, idempotent=job["payload"]["idempotent"]) as execution:
        work(job, journal)
        journal.write("published", job["job_id"], job["attempt"], execution.claim())


def run_bare(job, journal, reporter):
    """As a worker in another language might. It holds no lease before its claim, so nothing covers a lost report."""
    identity = {"job_id": job["job_id"], "attempt": job["attempt"], "execution": os.urandom(8).hex()}
    try:
        work(job, journal)
    except JobFailed as error:
        reporter.report(json.dumps(job | identity | {"event": "job-failed", "error": str(error)}).encode())
        return
    while True:
        try:
            answer = reporter.call("/v1/claim", json.dumps(identity).encode())
            break
        except EngineUnavailable:
            time.sleep(_PAUSE)
    if answer.status != 200:
        raise Refused(answer.reason)
    journal.write("published", job["job_id"], job["attempt"], answer.body["token"])
    reporter.report(json.dumps(identity | {"event": "job-completed"}).encode())


def consume(url, journal):
    link = Link(url)
    while True:
        message = link.take()
        job = json.loads(message.body)
        identity, style = (job["job_id"], job["attempt"]), job["payload"]["style"]
        journal.write("took", *identity, message.body if isinstance(message.body, str) else message.body.decode())
        try:
            run = run_bare if style == "bare" else run_in_execution
            run(job, journal, Reporter(journal, None if style == "http" else link))
        except Refused:
            journal.write("refused", *identity)
        link.acknowledge(message)
        journal.write("left", *identity)


def _die(failure):
    """A worker short of a thread would go on unnoticed."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = _die
    broker_url, shared_journal = sys.argv[1], Journal(sys.argv[2])
    Client.default().deliver_in_background()
    for _ in range(THREADS):
        threading.Thread(target=consume, args=(broker_url, shared_journal)).start()
    threading.Event().wait()
