"""A batch window, once its file has been checked."""

from datetime import time

from msgspec import Struct

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY = 86400


class Window(Struct, frozen=True, kw_only=True):
    name: str
    owner: str | None = None
    timezone: str
    opens: time
    closes: time
    due: time
    warn_at: float = 0.8
    weekdays: tuple[int, ...] = tuple(range(7))  # on which it opens; Monday is 0
    jobs: dict[str, tuple[str, ...]]  # each type with those it waits for, which come before it

    def after_opening(self, moment: time) -> int:
        """Seconds on the wall clock from `opens` to the next `moment`, which is a whole day if they are the same."""
        return (_seconds(moment) - _seconds(self.opens)) % DAY or DAY


def _seconds(moment: time) -> int:
    return moment.hour * 3600 + moment.minute * 60 + moment.second
