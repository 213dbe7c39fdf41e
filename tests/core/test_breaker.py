"""Outages in simulated time, through the real engine, ledger and dispatcher."""

import heapq
import random
from collections import Counter

import pytest

from tests.support.rig import Rig, event

RULE = {"name": "server error", "then": {"action": "retry"}}  # all defaults
HOUR = 3600


def simulate(rig, arrivals, fails, *, runtime=lambda: 4, completions=True, tick=2, until=6 * HOUR):
    """Run jobs that arrive at the given times. Returns failed executions and successes, by job, and send times."""
    running = sorted((at + runtime(), f"job-{number}", 1) for number, at in enumerate(arrivals))
    failed, succeeded, sent_at = Counter(), Counter(), []
    for now in range(0, until, tick):
        events = []
        while running and running[0][0] <= now:
            _, job_id, attempt = heapq.heappop(running)
            if fails(job_id, now):
                failed[job_id] += 1
                events.append(event(job_id, attempt))
            else:
                succeeded[job_id] += 1
                events += [event(job_id, attempt, "job-completed")] * completions
        rig.report(*events)
        for retry in rig.send():
            sent_at.append(now)
            heapq.heappush(running, (now + runtime(), retry["job_id"], retry["attempt"]))
        rig.clock.advance(tick)
        if not running and not rig.status().pending:
            break
    return failed, succeeded, sent_at


def two_hour_outage(tmp_path, clock, *, breaker, completions=True):
    rig = Rig(f"sqlite:///{tmp_path}/ledger.db", clock, [RULE], breaker=breaker)
    arrivals = [number * (2 * HOUR - 10) / 10_000 for number in range(10_000)]
    result = simulate(rig, arrivals, lambda job, now: now < 2 * HOUR, completions=completions, tick=4)
    print(f"completed {len(result[1])}, failed executions {result[0].total()}, last retry {result[2][-1]} s")
    with rig.ledger:
        return rig.status(), *result


@pytest.mark.parametrize("completions", [True, False])
def test_the_breaker_carries_10000_jobs_through_a_two_hour_outage(tmp_path, clock, completions):
    status, failed, succeeded, _ = two_hour_outage(tmp_path, clock, breaker=True, completions=completions)
    assert (len(failed), len(succeeded), succeeded.total()) == (10_000, 10_000, 10_000)
    assert failed.total() < 12_000
    ((kind, span),) = [(alert.kind, alert.last_at - alert.first_at) for alert in status.alerts]
    assert kind == "breaker-open"
    assert span > 1.8 * HOUR  # one episode, so one notification


def test_without_it_most_are_exhausted(tmp_path, clock):
    status, *_ = two_hour_outage(tmp_path, clock, breaker=False)
    assert status.jobs["exhausted"] > 9_500


def test_the_backlog_drains_at_a_rising_rate_and_probes_rotate(rigs):
    rig = rigs(RULE)
    failed, succeeded, sent_at = simulate(rig, [number / 4 for number in range(600)], lambda job, now: now < 300)
    assert len(succeeded) == 600
    assert max(count for job, count in failed.items() if int(job[4:]) > 200) <= 2
    drain = [at for at in sent_at if at >= 300]
    spans = [drain[end] - drain[end - 150] for end in (150, 300, 450)]
    assert spans[0] > spans[1] >= spans[2] > 0


@pytest.mark.parametrize("hopeless", [0, 10])
def test_silence_and_a_few_hopeless_jobs_do_not_open_it(rigs, hopeless):
    rig, seen = rigs(RULE), set()

    def fails(job, now):
        first = job not in seen
        seen.add(job)
        return first or int(job[4:]) < hopeless

    _, succeeded, _ = simulate(rig, [number / 2 for number in range(200)], fails, completions=False)
    assert len(succeeded) == 200 - hopeless
    assert "breaker-open" not in [alert.kind for alert in rig.status().alerts]


def test_hopeless_jobs_at_the_front_cannot_hold_the_others(rigs):
    rig = rigs(RULE)
    _, succeeded, sent_at = simulate(
        rig, [number / 2 for number in range(200)], lambda job, now: now < 150 or int(job[4:]) < 10, tick=4
    )
    assert len(succeeded) == 190
    assert sent_at[-1] < 900
    assert {alert.kind for alert in rig.status().alerts} == {"breaker-open", "exhausted"}


def test_one_replica_opens_it_for_all_and_other_queues_go_on(rigs):
    first, second = rigs(RULE), rigs(RULE)
    simulate(first, range(40), lambda job, now: True, until=60)
    first.report(*(event(f"new-{n}") for n in range(30)), event("elsewhere", queue="other"))
    first.clock.advance(5)
    sent = [retry["job_id"] for retry in second.send()]
    assert "elsewhere" in sent
    assert len(sent) <= 3
    assert "breaker" in second.story("new-29").summary


@pytest.fixture
def alone(tmp_path, clock):
    rig = Rig(f"sqlite:///{tmp_path}/ledger.db", clock, [RULE])
    with rig.ledger:
        yield rig


def test_it_opens_when_some_failures_take_much_longer_than_others(alone):
    rng = random.Random(1)
    arrivals = [number * 0.72 for number in range(800)]
    failed, *_ = simulate(alone, arrivals, lambda job, now: True, runtime=lambda: rng.uniform(1, 120), until=800)
    assert alone.status().jobs == {"retrying": 800}
    assert failed.total() < 1.5 * 800


def test_a_dependency_that_fails_half_the_time_does_not_open_it(alone):
    rng = random.Random(1)
    simulate(alone, range(600), lambda job, now: rng.random() < 0.5, runtime=lambda: rng.uniform(1, 60))
    assert "breaker-open" not in [alert.kind for alert in alone.status().alerts]


def test_two_hours_of_probes_do_not_exhaust_30_jobs(alone):
    _, succeeded, _ = simulate(alone, range(30), lambda job, now: now < 2 * HOUR, tick=5)
    assert len(succeeded) == 30


@pytest.mark.parametrize("hopeless", [lambda n: n < 150, lambda n: n % 5], ids=["in front", "four in five"])
def test_many_hopeless_jobs_do_not_starve_the_rest(alone, hopeless):
    seen = set()

    def fails(job, now):
        first = job not in seen
        seen.add(job)
        return first or hopeless(int(job[4:]))

    _, succeeded, _ = simulate(alone, range(0, 1000, 5), fails, until=1800, tick=3)
    assert len(succeeded) == sum(not hopeless(number) for number in range(200))
