"""Straight lines through nightly figures, unmoved by the odd bad night."""

from collections.abc import Sequence
from datetime import date
from math import ceil
from statistics import median
from typing import NamedTuple

FEWEST_NIGHTS = 6
_AGREEMENT = 0.75
_HORIZON = 3653  # days


class Trend(NamedTuple):
    night: date  # the latest
    level: float  # on that night
    per_day: float

    def crosses(self, limit: float) -> date | None:
        """The first night at or above `limit`: the latest if it is already there, None if not within ten years."""
        if self.level >= limit:
            return self.night
        if self.per_day * _HORIZON < limit - self.level:
            return None
        day = self.night.toordinal() + ceil(round((limit - self.level) / self.per_day, 6))
        return date.fromordinal(min(day, date.max.toordinal()))


def trend(points: Sequence[tuple[date, float]]) -> Trend | None:
    """Pairs each night of the older half with one of the newer, and takes the median slope. Oldest first."""
    pairs = zip(points, points[(len(points) + 1) // 2 :], strict=False)
    slopes = [(new - old) / (later - night).days for (night, old), (later, new) in pairs if later > night]
    if len(slopes) < FEWEST_NIGHTS // 2:
        return None
    slope, latest = median(slopes), points[-1][0]
    if sum(each * slope > 0 for each in slopes) < _AGREEMENT * len(slopes):
        slope = 0.0  # Noise must not name a date.
    newer = points[len(points) // 2 :]
    return Trend(latest, median(value + slope * (latest - night).days for night, value in newer), slope)
