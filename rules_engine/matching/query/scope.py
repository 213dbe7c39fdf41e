"""The fields that a query searches, and the query on each of them."""

import fnmatch
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from rules_engine.matching.query.errors import BadValue, QueryError, Unsupported, shown
from rules_engine.matching.query.mapping import DYNAMIC_KINDS, KINDS, Field, Kind, is_indexed
from rules_engine.matching.query.nodes import (
    EVERYTHING,
    NOTHING,
    Accepted,
    Across,
    AnyOf,
    Bool,
    Boosted,
    Exists,
    Node,
    children,
)

MAX_CLAUSES = 50_000
MAX_NAME_LENGTH = 1000
_METADATA = ("_index", "_type", "_routing", "_source", "_version", "_seq_no", "_ignored", "_field_names", "_doc_count")

Builder = Callable[[Field], Node | None]


@dataclass
class Reading:
    """What is gathered while one query is parsed."""

    clauses: int = 0
    names: set[str] = field(default_factory=set)
    split_words: list[str] = field(default_factory=list)

    def spend(self, clauses: int) -> None:
        self.clauses += clauses
        if self.clauses > MAX_CLAUSES:
            raise Unsupported(f"the query is too large: it takes the work of more than {MAX_CLAUSES:,} clauses")


@lru_cache(maxsize=1024)
def name_matcher(pattern: str) -> Callable[[str], object]:
    """Only * is special in a field pattern. Alone, it leaves out names that start with an underscore."""
    if pattern == "*":
        return lambda name: not name.startswith("_")
    return re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern))).match


@lru_cache(maxsize=1024)
def _mapped_kinds(pattern: str) -> tuple[Kind, ...]:
    fits = name_matcher(pattern)
    return tuple(kind for name, kind in KINDS.items() if fits(name) and kind not in (Kind.SHAPE, Kind.ID))


def _check_name(name: str, reading: Reading) -> None:
    if not name or len(name) > MAX_NAME_LENGTH:
        raise QueryError(f"a field name must have from 1 to {MAX_NAME_LENGTH:,} characters")
    is_pattern = "*" in name and name != "*"
    if name in _METADATA or (is_pattern and (name.startswith("_") or name_matcher(name)("_index"))):
        raise Unsupported(f"the field {shown(name)} is not supported: it takes in fields of the index itself")
    reading.names.add(name)


def _unmapped_fields(name: str) -> list[Field]:
    """The ways in which the server could type a field that the mapping leaves out."""
    if not is_indexed(name):
        return []
    if name.endswith(".keyword"):
        return [] if name.removesuffix(".keyword") in KINDS else [Field(name, Kind.KEYWORD)]
    return [Field(name, kind) for kind in DYNAMIC_KINDS if kind is not Kind.KEYWORD]


def exists(name: str, reading: Reading, *, looks_inside: bool = True) -> Node:
    _check_name(name, reading)
    if name == "*":
        raise QueryError("the field cannot be '*'; use match_all")
    reading.spend(len(Kind))
    if name in KINDS:
        return EVERYTHING if name == "_id" else Exists(Field(name, KINDS[name]))
    present = tuple((kind, Exists(Field("", kind))) for kind in Kind)
    if "*" in name:
        return Across(name, present)
    inside = Across(f"{name}.*", present) if looks_inside else NOTHING
    return AnyOf((*map(Exists, _unmapped_fields(name)), inside))


@dataclass(frozen=True)
class Scope:
    reading: Reading
    names: tuple[str, ...]
    lenient: bool = False
    expands_patterns: bool = True
    boosted: frozenset[str] = frozenset()
    counts_clauses: bool = False  # minimum_should_match will be applied to the result

    def preferring(self, suffix: str) -> "Scope":
        """Each field gives way to the one with this suffix, where there is such a field."""
        if any(name not in KINDS for name in self.names):
            raise Unsupported("'quote_field_suffix' is supported only on mapped fields that are named in full")
        return replace(self, names=tuple(name + suffix if name + suffix in KINDS else name for name in self.names))

    def _build(self, build: Builder, target: Field, label: str, *, is_certain: bool) -> Node | None:
        try:
            query = build(target)
        except BadValue as error:
            if is_certain and not self.lenient:
                raise BadValue(f"field {shown(label)}: {error}") from None
            query = NOTHING
        self.reading.spend(1 + (query.weight if isinstance(query, Accepted) else len(children(query or NOTHING))))
        return query

    def search(self, build: Builder, *, without_tokens: Node | None = NOTHING) -> Node | None:
        """The query on every field. `build` gives None for text with no tokens, which means `without_tokens`."""
        mapped: list[Node | None] = []  # One entry for each field that every index has.
        choices: list[Node] = []
        possible: list[Node | None] = []  # The queries on text fields that only some indices have.
        for name in self.names:
            _check_name(name, self.reading)
            if "*" in name and self.expands_patterns:
                kinds = _mapped_kinds(name)
                by_kind = {
                    kind: self._build(build, Field("", kind), name, is_certain=kind in kinds)
                    for kind in dict.fromkeys((*DYNAMIC_KINDS, *kinds))
                }
                mapped += [by_kind[kind] for kind in kinds]
                possible.append(by_kind[Kind.TEXT])
                choices.append(Across(name, tuple((kind, query) for kind, query in by_kind.items() if query)))
            elif name in KINDS:
                if KINDS[name] is Kind.SHAPE:
                    raise Unsupported(f"the geo_shape field {name!r} is not supported, except by exists")
                mapped.append(query := self._build(build, Field(name, KINDS[name]), name, is_certain=True))
                if query:
                    choices.append(Boosted(query) if name in self.boosted else query)
            elif targets := _unmapped_fields(name):
                queries = [self._build(build, one, name, is_certain=one is targets[0]) for one in targets]
                possible.append(queries[0])
                choices.append(AnyOf(tuple(filter(None, queries))))

        if without_tokens == EVERYTHING and None in mapped:
            return EVERYTHING
        is_dropped = without_tokens is None and None in mapped + possible and not any(mapped)
        if possible and (is_dropped or (without_tokens == EVERYTHING and None in possible)):
            unmapped = next(name for name in self.names if name not in KINDS)
            raise Unsupported(f"text with no words on the unmapped field {shown(unmapped)} is not supported")
        if is_dropped:
            return None
        is_lone = sum(map(bool, mapped)) < 2
        if self.counts_clauses and possible and is_lone and any(isinstance(one, Bool) for one in mapped + possible):
            raise Unsupported(
                "minimum_should_match is not supported with several words on an unmapped field or a field pattern"
            )
        return choices[0] if len(choices) == 1 else AnyOf(tuple(choices))
