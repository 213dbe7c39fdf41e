"""The jobs of a run, and the rules that govern them. Both follow from the seed alone."""

import random

JOBS_QUEUE, EVENTS_QUEUE = "chaos.jobs", "chaos.events"
CAP = 5
LEASE = "3s"
PASSING, PERMANENT, UNKNOWN = "try again", "never again", "no rule knows this"

_RETRY = {"action": "retry", "max_retries": CAP, "backoff": {"initial": "50ms", "max": "400ms"}}
# No rule covers an "unwatched" job that goes silent: the broker's redelivery must, or the retry owed in its place.
RULES = [
    {"name": "permanent", "when": {"field": "text", "contains": PERMANENT}, "then": {"action": "give_up"}},
    {"name": "passing", "when": {"field": "text", "contains": PASSING}, "then": _RETRY},
    {"name": "silent", "on": ["job-offline"], "when": {"field": "type", "equals": "watched"}, "then": _RETRY},
]

_ALWAYS = 1000
# How many attempts fail and with which error, by weight.
_FATES = {
    (0, None): 880,
    (1, PASSING): 70,
    (2, PASSING): 20,
    (CAP, PASSING): 5,
    (_ALWAYS, PASSING): 5,
    (_ALWAYS, PERMANENT): 10,
    (_ALWAYS, UNKNOWN): 10,
}
# "http" and "queue" run in an Execution, and report that way. "bare" only claims, and reports through the queue.
_STYLES = {"http": 25, "queue": 15, "bare": 60}


def _pick(chance, weights):
    return chance.choices(list(weights), weights.values())[0]


def make_jobs(seed, count):
    """First attempts, by job id."""
    chance, jobs = random.Random(f"jobs {seed}"), {}
    for number in range(count):
        (fails, error), style = _pick(chance, _FATES), _pick(chance, _STYLES)
        payload = {
            "fails": fails,
            "error": error,
            "style": style,
            "idempotent": style != "bare" and chance.random() < 0.25,
            "seconds": 0.5 if chance.random() < 0.04 else 0,
            "data": [chance.getrandbits(63), chance.random(), "scène"],
        }
        job_id, kind = f"job-{number}", chance.choice(["watched", "unwatched"])
        jobs[job_id] = {"job_id": job_id, "attempt": 1, "queue": JOBS_QUEUE, "type": kind, "payload": payload}
    return jobs
