"""Dates, date formats and date math, as milliseconds since 1970."""

import calendar
import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from rules_engine.matching.query.errors import BadValue, QueryError, Unsupported, shown
from rules_engine.matching.query.mapping import Kind

ISO_FORMAT = "strict_date_optional_time"
SLASH_FORMAT = "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd"
DEFAULT_FORMATS = {Kind.DATE: f"{ISO_FORMAT}||epoch_millis", Kind.SLASH_DATE: f"{SLASH_FORMAT}||epoch_millis"}

_OFFSET = r"Z|[+-]\d\d(?::?\d\d)?"
_ISO = (
    r"(?P<year>\d{4})(?:-(?P<month>\d\d)(?:-(?P<day>\d\d))?)?"
    r"(?:T(?:(?P<hour>\d\d)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    rf"(?P<zone>{_OFFSET}|UTC|GMT|[A-Z][a-z]+/[\w/+-]+)?)?)?"
)
_LETTERS = {
    "yyyy": r"(?P<year>\d{4})",
    "uuuu": r"(?P<year>\d{4})",
    "MM": r"(?P<month>\d\d)",
    "dd": r"(?P<day>\d\d)",
    "HH": r"(?P<hour>\d\d)",
    "mm": r"(?P<minute>\d\d)",
    "ss": r"(?P<second>\d\d)",
    "SSS": r"(?P<fraction>\d{3})",
    "SSSSSS": r"(?P<fraction>\d{6})",
    "XXX": r"(?P<zone>Z|[+-]\d\d:\d\d)",
    "Z": r"(?P<zone>[+-]\d{4})",
}
_NAMED_PATTERNS = {
    "strict_date": "yyyy-MM-dd",
    "strict_year_month_day": "yyyy-MM-dd",
    "strict_date_hour_minute": "yyyy-MM-dd'T'HH:mm",
    "strict_date_hour_minute_second": "yyyy-MM-dd'T'HH:mm:ss",
}
_NAMED_SHAPES = {
    ISO_FORMAT: _ISO,
    "epoch_millis": r"(?P<millis>-?\d{1,19}(?:\.\d{1,6})?)",
    "epoch_second": r"(?P<seconds>-?\d{1,15}(?:\.\d{1,9})?)",
}
# These also take looser spellings, which are refused.
_LOOSE_NAMES = {
    "date": "strict_date",
    "year_month_day": "strict_date",
    "date_optional_time": ISO_FORMAT,
}
# A time with a zone that only the server knows.
_RARE_SPELLING = re.compile(r"\d{4}[\d-]*T\d\d[\d:.,]*(?:[A-Z][A-Za-z]|[+-]\d\d:\d\d:)")
_PARTS = ("year", "month", "day", "hour", "minute", "second")
_PATTERN_PIECE = re.compile(r"([A-Za-z])\1*|'[^']+'|.", re.DOTALL)
_STEP = r"(?:([+-])(\d{0,9})|/1?)([yMwdhHms])"
_STEPS = re.compile(f"(?:{_STEP})*", re.ASCII)
_SECONDS = {"h": 3600, "H": 3600, "m": 60, "s": 1}
_KEPT_PARTS = {"y": 1, "M": 2, "w": 3, "d": 3, "h": 4, "H": 4, "m": 5, "s": 6}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_3000 = 32_503_680_000_000
_MILLISECOND = timedelta(milliseconds=1)


def parse_zone(name: str) -> tzinfo:
    try:
        if name == "Z":
            return UTC
        if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?([0-5]\d))?", name, re.ASCII):
            minutes = int(offset[2]) * 60 + int(offset[3] or 0)
            if minutes <= 18 * 60:
                return timezone(timedelta(minutes=minutes if offset[1] == "+" else -minutes))
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise QueryError(f"{shown(name)} is not a time zone; write it like '+01:00' or 'Europe/London'") from None


def _shape(name: str) -> re.Pattern[str]:
    name = _LOOSE_NAMES.get(name, name)
    if name in _NAMED_SHAPES:
        return re.compile(_NAMED_SHAPES[name], re.ASCII)
    pieces = [found[0] for found in _PATTERN_PIECE.finditer(_NAMED_PATTERNS.get(name, name))]
    source = "".join(_LETTERS.get(piece) or re.escape(piece.strip("'")) for piece in pieces)
    parts = re.findall(r"\(\?P<(\w+)>", source)
    leading = (*_PARTS, "fraction")[: len(set(parts) - {"zone"})]
    is_plain = all(piece in _LETTERS or piece in "-/:., _" or len(piece.split("'")) == 3 for piece in pieces)
    if not is_plain or not leading or sorted(part for part in parts if part != "zone") != sorted(leading):
        raise Unsupported(f"the date format {shown(name)} is not supported")
    if "zone" in parts and ("minute" not in parts or parts.count("zone") > 1):
        raise Unsupported(f"the date format {shown(name)} is not supported")
    return re.compile(source, re.ASCII)


@lru_cache(maxsize=64)
def shapes(formats: str) -> tuple[re.Pattern[str], ...]:
    return tuple(_shape(name) for name in formats.split("||"))


def _millis(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def _from_parts(parts: dict[str, str | None], zone: tzinfo, round_up: bool) -> int:
    if count := parts.get("millis") or parts.get("seconds"):
        millis = math.floor(Decimal(count) * (1 if "millis" in parts else 1000))
        millis += 999 * (round_up and "seconds" in parts and "." not in count)
        # The server reads even a count since 1970 as a time on the query's local clock.
        is_local = zone is not UTC and abs(millis) < _YEAR_3000
        return _millis((_EPOCH + millis * _MILLISECOND).replace(tzinfo=zone)) if is_local else millis
    missing = (1, 1, 1, 23, 59, 59) if round_up else (1, 1, 1, 0, 0, 0)
    year, month, day, hour, minute, second = (int(parts.get(p) or m) for p, m in zip(_PARTS, missing, strict=True))
    if year == 0:
        return _millis(datetime.min.replace(tzinfo=UTC)) - 1  # Before every date that a document can have.
    if round_up and day <= 31:
        day = min(day, calendar.monthrange(year, month)[1])  # Only here does the server take February 30.
    fraction = parts.get("fraction") or ("999" if round_up else "0")
    own_zone = parts.get("zone")
    moment = datetime(year, month, day, hour, minute, second, tzinfo=parse_zone(own_zone) if own_zone else zone)
    return _millis(moment) + int(fraction.ljust(3, "0")[:3])


def read_date(text: str, formats: str, zone: tzinfo = UTC, round_up: bool = False) -> int | None:
    """With `round_up`, a missing time of day is the last one; a missing month or day is still the first."""
    for shape in shapes(formats):
        if found := shape.fullmatch(text):
            try:
                return _from_parts(found.groupdict(), zone, round_up)
            except (ValueError, OverflowError, QueryError):
                return None
    return None


def _add(moment: datetime, count: int, unit: str) -> datetime:
    if unit in _SECONDS:
        return (moment.astimezone(UTC) + timedelta(seconds=count * _SECONDS[unit])).astimezone(moment.tzinfo)
    if unit in "dw":
        moved = moment + timedelta(days=count * (7 if unit == "w" else 1))
    else:
        year, month = divmod(moment.year * 12 + moment.month - 1 + count * (12 if unit == "y" else 1), 12)
        moved = moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))
    # Of the two readings of an hour that the clocks repeat, the one that keeps the offset.
    earlier, later = moved.replace(fold=0), moved.replace(fold=1)
    keeps_offset = later.utcoffset() == moment.utcoffset() and later.timestamp() > earlier.timestamp()
    return (later if keeps_offset else earlier).astimezone(UTC).astimezone(moment.tzinfo)


def _round(moment: datetime, unit: str, round_up: bool) -> datetime:
    kept = _KEPT_PARTS[unit]
    year, month, day, hour, minute, second = (*moment.timetuple()[:kept], *(1, 1, 1, 0, 0, 0)[kept:])
    start = moment.replace(year, month, day, hour, minute, second, 0)
    if unit == "w":
        start -= timedelta(days=start.weekday())
    if not round_up:
        return start
    return (_add(start, 1, unit).astimezone(UTC) - _MILLISECOND).astimezone(moment.tzinfo)


@dataclass(frozen=True)
class DateStyle:
    """A query's `format` and `time_zone`."""

    formats: str | None = None
    zone: tzinfo | None = None

    def parse(self, text: str, kind: Kind, *, round_up: bool) -> int:
        if text.startswith("now") and _STEPS.fullmatch(text[3:]):
            raise Unsupported(
                f"the date {shown(text)} is not supported: with 'now', a dry run and the daemon would disagree"
            )
        formats, zone = self.formats or DEFAULT_FORMATS[kind], self.zone or UTC
        anchor, has_math, steps = text.partition("||")
        millis = read_date(anchor, formats, zone, round_up and not has_math)
        is_loose = not _LOOSE_NAMES.keys().isdisjoint(formats.split("||"))
        if millis is None and (is_loose or _RARE_SPELLING.match(anchor)):
            raise Unsupported(f"the date {shown(text)} is not supported; write it like 2025-02-03T04:05:06+01:00")
        if millis is None or not _STEPS.fullmatch(steps):
            raise BadValue(f"{shown(text)} is not a date in the format {shown(formats)}")
        if not steps:
            return millis
        if len(steps) > 100:
            raise Unsupported("date math of over 100 characters is not supported")
        try:
            moment = (_EPOCH + millis * _MILLISECOND).astimezone(zone)
            for sign, count, unit in re.findall(_STEP, steps):
                moment = _add(moment, int(sign + (count or "1")), unit) if sign else _round(moment, unit, round_up)
            return _millis(moment)
        except (ValueError, OverflowError):
            raise Unsupported(f"the date {shown(text)} is outside the years 1 to 9999") from None
