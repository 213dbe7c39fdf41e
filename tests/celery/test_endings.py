"""No caller waits for ever, and none hears twice."""

import time
from datetime import UTC, datetime

import pytest
from celery.exceptions import NotRegistered, TaskRevokedError
from kombu import Exchange, Queue

from tests.celery.cluster import SLOTS, Site, chiefly_on, new_key, outcome
from tests.support.daemon import JobQueue
from tests.support.proxy import Proxy

pytestmark = pytest.mark.xdist_group("celery")  # so that its workers start once


@pytest.fixture
def shared(cluster):
    return cluster.shared("threads", "new") if cluster.on_redis else cluster.shared("prefork", "new")


def ends_once(site, result, key, error):
    assert repr(outcome(result)) == repr(error)
    site.wait_for(f"{key}-errback")
    assert (len(site.entries(key)), site.errbacks(key)) == (1, [type(error).__name__])


def test_a_task_that_would_expire_during_its_backoff_fails_at_once(shared):
    key = new_key()
    result = shared.watched("flaky.early", key, 1, "wait 600").apply_async(expires=300)
    ends_once(shared, result, key, RuntimeError("wait 600"))
    shared.cluster.reaches(result.id, "expired")


def test_a_cancelled_retry_fails_its_task_even_during_a_pause(shared):
    cluster, key = shared.cluster, new_key()
    result = shared.watched("flaky.late", key, 1, "wait 600").delay()
    cluster.reaches(result.id, "retrying")
    assert cluster.daemon.cli("pause").returncode == 0
    try:
        assert cluster.daemon.cli("cancel", result.id).returncode == 0
        ends_once(shared, result, key, RuntimeError("wait 600"))
    finally:
        cluster.daemon.cli("resume")


@pytest.mark.parametrize("name", ["flaky.early", "guarded.early"])
def test_another_task_under_a_known_id_fails_rather_than_waits(shared, name):
    first, key = shared.task(name, new_key(), 1, "raise").delay(), new_key()
    outcome(first)
    shared.cluster.reaches(first.id, "completed")
    first.forget()
    shared.watched(name, key, 1, "unmatched").apply_async(task_id=first.id)
    shared.wait_for(f"{key}-errback")
    assert shared.errbacks(key) == ["KeyError" if name == "flaky.early" else "TaskEnded"]
    assert "conflict" in shared.cluster.reaches(first.id, "completed")


@pytest.mark.parametrize(("name", "error"), [("flaky.early", "FlakyError"), ("guarded.early", "TaskEnded")])
def test_the_same_task_sent_again_after_it_completed_fails_rather_than_waits(shared, name, error):
    key = new_key()
    task = shared.watched(name, key, 1, "raise")
    first = task.delay()
    outcome(first)
    shared.cluster.reaches(first.id, "completed")
    first.forget()
    (shared.cluster.journal / key).unlink()
    task.apply_async(task_id=first.id)
    shared.wait_for(f"{key}-errback")
    assert shared.errbacks(key) == [error]


def test_a_task_too_large_to_report_fails_as_it_would_without_us(cluster_on):
    site, key = cluster_on("rabbitmq").shared("prefork", "new"), new_key()
    result = site.watched("flaky.early", key, 1, "wait 5", ballast="x" * 13_000_000).delay()
    ends_once(site, result, key, RuntimeError("wait 5"))


@chiefly_on("rabbitmq")
def test_a_task_fails_as_it_would_without_us_if_the_report_cannot_be_published(cluster):
    site, key, killed = Site(cluster, cluster.new_queue()), new_key(), new_key()
    with Proxy(cluster.broker_url) as proxy:
        cluster.ready(cluster.worker(site.queue, broker_write_url=proxy.url))
        assert outcome(site.task("flaky.early", new_key(), 1).delay()) == 21
        proxy.cut()
        assert outcome(site.task("flaky.early", new_key(), 1).delay()) == 21
        proxy.refuse()
        proxy.cut()
        ends_once(site, site.watched("flaky.late", key, 1, "wait 5").delay(), key, RuntimeError("wait 5"))
        assert type(outcome(site.task("flaky.late", killed, 1, "kill").delay())).__name__ == "WorkerLostError"
        assert len(site.entries(killed)) == 1


@chiefly_on("redis")
def test_a_worker_without_the_plugin_cannot_run_an_ending(cluster):
    site, key = Site(cluster, cluster.new_queue()), new_key()
    with_plugin = cluster.ready(cluster.worker(site.queue, "solo"))
    result = site.task("flaky.early", key, 1, "wait 600").delay()
    cluster.reaches(result.id, "retrying")
    with_plugin.terminate()
    cluster.worker(site.queue, "solo", plugin=False)
    assert cluster.daemon.cli("cancel", result.id).returncode == 0
    assert isinstance(outcome(result), NotRegistered)
    assert len(site.entries(key)) == 1


@chiefly_on("rabbitmq")
def test_a_retry_that_expires_on_its_way_fails_with_its_own_error(shared):
    """Every slot is taken while the retry waits."""
    cluster, key, blockers = shared.cluster, new_key(), [new_key() for _ in range(SLOTS)]
    expiry = time.time() + 4
    result = shared.watched("flaky.early", key, 1, "wait 2").apply_async(expires=datetime.fromtimestamp(expiry, UTC))
    shared.wait_for(key)
    for blocker in blockers:
        shared.task("flaky.late", blocker, 1, "hang").delay()
    time.sleep(max(expiry + 0.1 - time.time(), 0))
    for blocker in blockers:
        cluster.release(blocker, 1)
    ends_once(shared, result, key, RuntimeError("wait 2"))


@pytest.mark.parametrize("name", ["flaky.late", "guarded.early"])
def test_a_task_that_is_revoked_while_it_runs_is_not_retried(prefork, name):
    cluster, key = prefork.cluster, new_key()
    result = prefork.task(name, key, 9, "hang").delay()
    prefork.wait_for(key)
    result.revoke(terminate=True, signal="SIGKILL")
    assert isinstance(outcome(result), TaskRevokedError)
    assert "retry" not in cluster.reaches(result.id, "cancelled" if name.startswith("guarded") else "unknown")
    assert outcome(prefork.task("flaky.early", new_key(), 1, "kill").delay()) == 21
    assert (len(prefork.entries(key)), cluster.story(result.id).attempt) == (1, name.startswith("guarded"))


@pytest.mark.soak
def test_a_retry_goes_only_to_the_queue_that_it_came_from(cluster):
    name, ours, theirs, key = cluster.new_queue(), cluster.new_queue(), cluster.new_queue(), new_key()
    exchange = Exchange(name, "topic")
    other = Queue(theirs, exchange, "orders.#")
    cluster.ready(cluster.worker(ours, "solo", env={"SAMPLE_TOPIC": f"{name} orders.*"}))
    route = {"exchange": exchange, "routing_key": "orders.new", "declare": [other]}
    assert outcome(cluster.app.send_task("flaky.early", (key, 1), queue=other, **route)) == 21
    with cluster.app.connection() as connection:
        assert other(connection).queue_declare().message_count == 1


@pytest.mark.soak
def test_monitors_and_the_dead_letter_exchange_see_one_failure(cluster_on):
    cluster, seen = cluster_on("rabbitmq"), []
    site, dead, events = (
        Site(cluster, cluster.new_queue()),
        JobQueue(cluster.broker_url, cluster.new_queue()),
        new_key(),
    )
    cluster.queues.append(events)
    cluster.app.conf.event_exchange = events
    variables = {"SAMPLE_DEAD_LETTERS": dead.name}
    cluster.ready(cluster.worker(site.queue, env=variables, worker_send_task_events=True, event_exchange=events))
    with cluster.app.connection() as connection:
        receiver = cluster.app.events.Receiver(connection, {"*": lambda event: seen.append(event["type"])})
        with receiver.consumer_context(wakeup=False) as (listening, _, _):
            result = cluster.app.send_task(
                "flaky.dead", (new_key(), 9), exchange="", queue=Queue(site.queue, no_declare=True)
            )
            assert dead.get_message().headers["id"] == result.id
            while "task-failed" not in seen:
                listening.drain_events(timeout=30)
    assert [kind for kind in seen if kind in ("task-retried", "task-failed")] == [*["task-retried"] * 3, "task-failed"]
    assert len(dead) == 0
