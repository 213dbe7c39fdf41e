"""How long losing one of two replicas holds things up: python -m tests.chaos.stall"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click

from rules_engine.ledger import open_ledger
from rules_engine.ledger.records import RECORD_BITS
from rules_engine.worker import Client
from tests.support import services
from tests.support.daemon import Daemon, JobQueue
from tests.support.processes import wait_until

_RULES = [{"name": "at-once", "then": {"action": "retry", "backoff": {"initial": "0s"}}}]
_TOKEN = "stall-token-for-loopback"
_GAP, _BEFORE, _AFTER = 0.05, 1.0, 2.0
_TIMES = f"""SELECT job_id, at, sent_at FROM jobs JOIN outbox ON number = outbox.id >> {RECORD_BITS}
             JOIN records ON records.id = outbox.id WHERE sent_at IS NOT NULL"""


def _keep_reporting(route, report, queue):
    """When each failure happened, by job id. One that waits behind a stuck report is stalled too."""
    began = time.time()
    reported = {f"{route}-{number}": began + number * _GAP for number in range(int((_BEFORE + _AFTER) / _GAP))}
    for job_id, moment in reported.items():
        time.sleep(max(moment - time.time(), 0))
        report({"event": "job-failed", "job_id": job_id, "attempt": 1, "queue": queue, "payload": {}})
    return reported


def measure(broker_url, server_url, fault):
    """The longest waits in seconds: for a decision by each route, and from a decision to its retry."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ledger_url = stack.enter_context(services.fresh_database(server_url))
        jobs = stack.enter_context(JobQueue(broker_url, services.unique_name("jobs")))
        events = stack.enter_context(JobQueue(broker_url, services.unique_name("events"), max_priority=None))
        options = {"ledger_url": ledger_url, "events_queue": events.name, "env": {"RULES_ENGINE_TOKEN": _TOKEN}}
        lost, other = (stack.enter_context(Daemon(folder, broker_url, rules=_RULES, **options)) for _ in range(2))
        client = Client([lost.url, other.url], token=_TOKEN, spool=folder / "spool", linger=0)
        stack.callback(client.close)
        ledger = stack.enter_context(open_ledger(ledger_url))

        with ThreadPoolExecutor() as pool:
            routes = {"queue": events.put, "http": client.report}
            streams = {route: pool.submit(_keep_reporting, route, send, jobs.name) for route, send in routes.items()}
            time.sleep(_BEFORE)
            getattr(lost, fault)()
        reported = {route: stream.result() for route, stream in streams.items()}

        def all_sent():
            with ledger.read() as tx:
                rows = tx.rows(_TIMES)
            return len(rows) == sum(map(len, reported.values())) and rows

        rows = wait_until(all_sent, 120, "every failure to be retried")
    decided = {job_id: at for job_id, at, _ in rows}
    waits = {route: max(decided[job_id] - at for job_id, at in times.items()) for route, times in reported.items()}
    return waits | {"retry": max(sent_at - at for _, at, sent_at in rows)}


@click.command()
@click.option("--rounds", default=3, show_default=True)
@click.option("--fault", "faults", type=click.Choice(["kill", "freeze"]), multiple=True, default=["kill", "freeze"])
def main(rounds, faults):
    """Report failures steadily, lose a replica, and print the longest waits. The database must share our clock."""
    with services.rabbitmq() as broker_url, services.postgresql() as server_url:
        for fault in faults:
            seen = [measure(broker_url, server_url, fault) for _ in range(rounds)]
            queue, http, retry = (max(each[key] for each in seen) for key in ("queue", "http", "retry"))
            click.echo(
                f"{fault}: decided within {queue:.2f} s by queue and {http:.2f} s by HTTP; sent {retry:.2f} s later"
            )


if __name__ == "__main__":
    main()
