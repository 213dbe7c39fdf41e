"""What each term-level query means on a field of each kind."""

import operator
from dataclasses import dataclass
from typing import Any

from rules_engine.matching.query.dates import DEFAULT_FORMATS, DateStyle
from rules_engine.matching.query.errors import BadValue, Unsupported
from rules_engine.matching.query.mapping import Field, Kind
from rules_engine.matching.query.nodes import NOTHING, Accepted, AnyOf, Node, OneOf
from rules_engine.matching.query.patterns import REGEXP_FLAGS, regexp_matcher, wildcard_literals, wildcard_matcher
from rules_engine.matching.query.scalars import NUMERIC_KINDS, is_infinite, parse_boolean, parse_number

STRING_KINDS = (Kind.TEXT, Kind.KEYWORD)
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


@dataclass(frozen=True)
class Bounds:
    low: str | None = None
    high: str | None = None
    includes_low: bool = True
    includes_high: bool = True


def _require_strings(field: Field, what: str) -> None:
    if field.kind not in STRING_KINDS:
        raise BadValue(f"{what} needs a text or keyword field, not one of type {field.kind}")


def _comparable(field: Field, text: str, dates: DateStyle, *, round_up: bool = False) -> Any:
    if field.kind in NUMERIC_KINDS:
        return parse_number(text, field.kind)
    if field.kind in DEFAULT_FORMATS:
        return dates.parse(text, field.kind, round_up=round_up)
    return parse_boolean(text) if field.kind is Kind.BOOLEAN else text


def terms(field: Field, texts: list[str]) -> Node:
    if field.kind not in DEFAULT_FORMATS:
        return OneOf(field, frozenset(_comparable(field, text, DateStyle()) for text in texts))
    if "now" in texts:
        # Not Unsupported: in a search of every field, this is just a word.
        raise BadValue("a date equal to 'now' is not supported")
    return AnyOf(tuple(between(field, Bounds(text, text), DateStyle()) for text in texts))


def term(field: Field, text: str, *, ignore_case: bool = False) -> Node:
    if not ignore_case or field.kind is Kind.BOOLEAN:
        return terms(field, [text])
    _require_strings(field, "case_insensitive")
    if not text:
        return NOTHING  # On the server this misses even an empty keyword.
    wanted = text.translate(_ASCII_LOWER)
    return Accepted(field, lambda found: found.translate(_ASCII_LOWER) == wanted, (text,), True)


def prefix(field: Field, text: str, *, ignore_case: bool = False) -> Accepted:
    _require_strings(field, "a prefix")
    if not ignore_case:
        return Accepted(field, lambda found: found.startswith(text), (text,))
    wanted = text.translate(_ASCII_LOWER)
    return Accepted(field, lambda found: found[: len(text)].translate(_ASCII_LOWER) == wanted, (text,), True)


def wildcard(field: Field, pattern: str, *, ignore_case: bool = False) -> Node:
    _require_strings(field, "a wildcard")
    if not pattern:
        return NOTHING  # As with an empty case-insensitive term.
    accepts = wildcard_matcher(pattern, ignore_case)
    return Accepted(field, accepts, tuple(wildcard_literals(pattern)), ignore_case, weight=len(pattern) // 10)


def regexp(field: Field, pattern: str, operators: str = REGEXP_FLAGS["ALL"], *, ignore_case: bool = False) -> Accepted:
    _require_strings(field, "a regexp")
    accepts, steps = regexp_matcher(pattern, operators, ignore_case)
    return Accepted(field, accepts, weight=steps // 30)


def between(field: Field, bounds: Bounds, dates: DateStyle) -> Node:
    if field.kind is Kind.ID:
        raise BadValue("a range cannot be used on _id")
    if field.kind in NUMERIC_KINDS and (is_infinite(bounds.low or "") or is_infinite(bounds.high or "")):
        raise Unsupported("Infinity and NaN are not supported in a range; leave that end open")
    limits = []
    if bounds.low is not None:
        low = _comparable(field, bounds.low, dates, round_up=not bounds.includes_low)
        limits.append((operator.ge if bounds.includes_low else operator.gt, low))
    if bounds.high is not None:
        high = _comparable(field, bounds.high, dates, round_up=bounds.includes_high)
        limits.append((operator.le if bounds.includes_high else operator.lt, high))
    return Accepted(field, lambda found: all(holds(found, limit) for holds, limit in limits))
