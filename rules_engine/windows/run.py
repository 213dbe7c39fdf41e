"""One run of a window, and where each of its job types stands. Stored as JSON, so a new field needs a default."""

from datetime import date
from typing import Literal

from msgspec import Struct

from rules_engine.policy.job import FAILED_FOR_GOOD, State
from rules_engine.windows.calendar import Hours
from rules_engine.windows.schema import Window

Standing = Literal[
    "pending", "waiting", "running", "retrying", "uncertain", "completed", "skipped", "failed", "upstream_failed"
]
DONE: tuple[Standing, ...] = ("completed", "skipped")
BROKEN: tuple[Standing, ...] = ("failed", "upstream_failed")
LEASED: tuple[State, ...] = ("running", "publishing")
FAILED: tuple[State, ...] = (*FAILED_FOR_GOOD, "cancelled")

# Of several jobs of one type, the first of these that any is in speaks for them all.
_STANDINGS: tuple[tuple[Standing, tuple[State, ...]], ...] = (
    ("running", (*LEASED, "started")),
    ("retrying", ("retrying",)),
    ("uncertain", ("uncertain",)),
    ("waiting", ("new",)),
    ("failed", FAILED),
    ("pending", ("upstream_failed",)),  # whether it still is depends on its predecessors
    ("skipped", ("skipped",)),
    ("completed", ("completed",)),
)
_RANKED = {state: (rank, standing) for rank, (standing, states) in enumerate(_STANDINGS) for state in states}


class Mark(Struct, frozen=True):
    """What a person did to a run."""

    author: str
    reason: str
    at: float

    def __str__(self) -> str:
        return f"by {self.author}" + (f" ({self.reason})" if self.reason else "")


class Slot(Struct, omit_defaults=True):
    """The jobs of one type in one run. Most often there is one."""

    counts: dict[State, int] = {}
    job_id: str | None = None  # the one to look at
    started: float | None = None
    start_is: Literal["granted", "reported", "worked out", "unknown"] = "unknown"  # unknown: it was no later
    finished: float | None = None
    check_order_at: float | None = None
    skipped: Mark | None = None  # also holds for jobs that come later

    @property
    def standing(self) -> Standing:
        return min([_RANKED[state] for state in self.counts])[1] if self.counts else "pending"

    @property
    def runtime(self) -> float | None:
        if self.started is None or self.finished is None or self.start_is == "unknown" or "skipped" in self.counts:
            return None
        return max(self.finished - self.started, 0)


class Run(Struct, omit_defaults=True):
    name: str
    night: date
    hours: Hours
    watched: bool = True  # False for a backfill, whose hours had passed before it was heard of
    replaced: bool = False  # a run with a name of its own took this night
    slots: dict[str, Slot] = {}
    changed_at: float = 0
    finished: float | None = None  # when the last job was completed or skipped
    partial: bool = False  # and some were skipped

    active_since: float | None = None
    lapsed: bool = False  # a later run has come and gone
    queued_until: float = 0  # a job of it has lately asked for its turn
    beside: tuple[str, ...] = ()  # the runs that were active when it started
    beside_since: float = 0
    check_overlap_at: float | None = None

    released: Mark | None = None
    abandoned: Mark | None = None
    stopped_by: float = 0  # when its abandoned jobs have all heard, or lost their leases
    raised: dict[str, float] = {}  # each alert with its time

    @property
    def met(self) -> bool:
        return self.finished is not None and self.finished <= self.hours.due and not self.partial

    def holds_others(self, now: float) -> bool:
        if self.released:
            return False
        if self.abandoned:
            return now < self.stopped_by
        return self.active_since is not None and (not self.lapsed or self._has_leases())

    def standings(self, window: Window) -> dict[str, Standing]:
        found: dict[str, Standing] = {}
        for job, awaited in window.jobs.items():
            standing = self.slots[job].standing if job in self.slots else "pending"
            if standing in ("pending", "waiting") and any(found[each] in BROKEN for each in awaited):
                standing = "upstream_failed"
            found[job] = standing
        return found

    def _has_leases(self) -> bool:
        return any(state in slot.counts for slot in self.slots.values() for state in LEASED)
