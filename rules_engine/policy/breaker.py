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
PROBES = 2
SHORTEST_WAIT, LONGEST_WAIT = 5.0, 300.0  # between rounds of probes
FIRST_RELEASE = 8


class Sent(NamedTuple):
    job: int
    at: float
    outcome: str | None
    outcome_at: float | None


class Breaker(Struct, omit_defaults=True):
    state: Literal["closed", "open", "recovering"] = "closed"
    since: float = 0  # retries sent before this say nothing about the present state
    opened_at: float = 0
    patience: float = 0  # a retry that has not failed in this time has succeeded
    next_at: float = 0
    released: int = 0

    def judge(self, recent: Sequence[Sent], now: float) -> bool:
        """Open if most jobs failed again. `recent` is newest first, and has had time to fail."""
        latest: dict[int, Sent] = {}
        for sent in recent:
            if len(latest) < JOBS_JUDGED and sent.outcome != "cancelled":
                latest.setdefault(sent.job, sent)
        waits = [(sent.outcome_at or now) - sent.at for sent in latest.values() if sent.outcome == "failed"]
        fewest = FEWEST_JOBS if self.state == "closed" else FEWEST_JOBS_RECOVERING
        if len(waits) < fewest or len(waits) < SHARE_FAILED * len(latest):
            return False
        if self.state == "closed":
            self.opened_at = now
        self.state, self.since, self.next_at = "open", now, now + self._wait(now)
        self.patience = min(max(3 * median(waits), SHORTEST_WAIT), MEMORY)
        return True

    def hear_probes(self, probes: Sequence[Sent], now: float) -> None:
        """`probes` were sent since the last round began. One success starts the drain."""
        unanswered = [probe for probe in probes if probe.outcome in (None, "started")]
        if any(probe.outcome == "completed" for probe in probes) or any(
            now - probe.at >= self.patience for probe in unanswered
        ):
            self.state, self.since, self.next_at, self.released = "recovering", now, now, 0
        elif unanswered:
            self.next_at = max(self.next_at, min(probe.at for probe in unanswered) + self.patience)

    def allowance(self, now: float) -> int | None:
        """How many may go now; None if it sets no limit."""
        if self.state == "closed":
            return None
        if self.state == "open":
            return PROBES if now >= self.next_at else 0
        return may_go(self.next_at, self._rate(), now)

    def count_sent(self, count: int, now: float, *, backlog: bool) -> None:
        if self.state == "open" and count:
            self.since, self.next_at = now, now + self._wait(now)
        elif self.state == "recovering":
            if count:
                self.next_at = after_sending(self.next_at, self._rate(), now, count)
                self.released += count
            if not backlog and now - self.since >= self.patience:
                self.state = "closed"

    def _wait(self, now: float) -> float:
        """Each probe spends one of a job's retries, so they thin out as the outage goes on."""
        return min(max((now - self.opened_at) / 10, SHORTEST_WAIT), LONGEST_WAIT)

    def _rate(self) -> float:
        """In the time that a failure takes to show, the number released grows by about half."""
        return max(FIRST_RELEASE, self.released * 1.5) / self.patience
