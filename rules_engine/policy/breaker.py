"""The breaker of one rule and queue: hold retries while they only fail again, probe, then drain.

It judges by failures alone, because many workers never report completion: a retry that has not failed
in the time that failures take counts as a success.
"""

from collections.abc import Sequence
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

from rules_engine.policy.pace import after_sending, may_go

FEWEST_JOBS = 20  # that must fail again, to open it
FEWEST_JOBS_RECOVERING = 5
JOBS_JUDGED = 40
SHARE_FAILED = 0.75
MEMORY = 3600.0
# Retries are judged as they stood at each of these ages, since a young one may only be slow to fail.
AGES = (10, 30, 100, 300, 1000)
PROBES = 2
SHORTEST_WAIT, LONGEST_WAIT, LONGEST_SPARING_WAIT = 5.0, 300.0, 900.0  # between rounds of probes
FIRST_RELEASE = 8


class Sent(NamedTuple):
    job: int
    attempt: int
    at: float
    outcome: str | None
    outcome_at: float | None


class Breaker(Struct, omit_defaults=True):
    state: Literal["closed", "open", "recovering"] = "closed"
    since: float = 0  # retries sent before this say nothing about the present state
    opened_at: float = 0
    relapses: int = 0  # drains that failed since it was last closed
    patience: float = 0  # a retry that has not failed in this time has succeeded
    next_at: float = 0
    released: int = 0
    proven: bool = False  # the drain began with a completion, not with silence

    def judge(self, recent: Sequence[Sent], now: float) -> bool:
        """Open if most jobs failed again. `recent` is newest first."""
        # Each relapse follows a success, so the trouble lies more and more likely with the jobs. They must get out.
        if self.state == "recovering" and self.released < FIRST_RELEASE * (2**self.relapses - 1):
            return False
        latest: dict[int, Sent] = {}
        for sent in recent:
            if len(latest) < JOBS_JUDGED and sent.outcome != "cancelled":
                latest.setdefault(sent.job, sent)
        waits = [(sent.outcome_at or now) - sent.at for sent in latest.values() if sent.outcome == "failed"]
        fewest = FEWEST_JOBS if self.state == "closed" else FEWEST_JOBS_RECOVERING
        if len(waits) < fewest or len(waits) < SHARE_FAILED * len(latest):
            return False
        self.relapses, least = (0, SHORTEST_WAIT) if self.state == "closed" else (self.relapses + 1, self.patience)
        self.patience = min(max(3 * median(waits), 1.5 * max(waits), least), MEMORY)
        self.state, self.since, self.opened_at, self.next_at = "open", now, now, now + SHORTEST_WAIT
        return True

    def hear_probes(self, probes: Sequence[Sent], now: float, *, idle: bool) -> None:
        """`probes` were sent since the last round began. One success starts the drain."""
        unanswered = [probe.at for probe in probes if probe.outcome in (None, "started")]
        self.proven = any(probe.outcome == "completed" for probe in probes)
        if self.proven or any(now - at >= self.patience for at in unanswered):
            self.state, self.since, self.next_at, self.released = "recovering", now, now, 0
        elif unanswered:
            self.next_at = max(self.next_at, min(unanswered) + self.patience)
        elif idle:
            self.state, self.since = "closed", now
        elif probes:
            # Each probe spends one of its job's retries. They thin out as the outage goes on, and as those run low.
            wait = min(max((self.since - self.opened_at) / 10, SHORTEST_WAIT), LONGEST_WAIT)
            sparing = 3 ** min(max(min(probe.attempt for probe in probes) - 3, 0), 5)
            self.next_at = self.since + min(wait * sparing, LONGEST_SPARING_WAIT)

    def allowance(self, now: float) -> int | None:
        """How many may go now; None if it sets no limit."""
        if self.state == "closed":
            return None
        if self.state == "open":
            return PROBES if now >= self.next_at else 0
        return may_go(self.next_at, self._rate(), now)

    def count_sent(self, count: int, now: float, *, backlog: bool) -> None:
        if self.state == "open" and count:
            self.since, self.next_at = now, now + SHORTEST_WAIT
        elif self.state == "recovering":
            if count:
                self.next_at = after_sending(self.next_at, self._rate(), now, count)
                self.released += count
            if not backlog and now - self.since >= self.patience:
                self.state = "closed"

    def _rate(self) -> float:
        """In the time that a failure takes to show, the number released grows by about half, or if proven triples."""
        return max(FIRST_RELEASE, self.released * 1.5) / self.patience * (2.5 if self.proven else 1)
