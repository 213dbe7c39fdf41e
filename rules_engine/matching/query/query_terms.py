"""What the words, phrases, patterns and ranges inside a query string search for."""

import re
from dataclasses import dataclass, replace
from typing import Self

from rules_engine.matching.query import leaves
from rules_engine.matching.query.analysis import lowercase, tokens
from rules_engine.matching.query.dates import DateStyle
from rules_engine.matching.query.errors import QueryError, Unsupported, shown
from rules_engine.matching.query.full_text import Match
from rules_engine.matching.query.leaves import STRING_KINDS, Bounds
from rules_engine.matching.query.mapping import KINDS, Field, Kind
from rules_engine.matching.query.nodes import EVERYTHING, NOTHING, Accepted, AnyOf, Node, OneOf
from rules_engine.matching.query.options import Options
from rules_engine.matching.query.scope import Scope, exists

MAX_GROUP_DEPTH = 30

_COMPARISON = re.compile(r"([<>])(=?)(.+)", re.DOTALL)
_UNESCAPED = re.compile(r"(\\.)|[^\\]+")


def _normal(field: Field, text: str) -> str:
    return lowercase(text) if field.kind is Kind.TEXT else text


def _on_raw_terms(test: Accepted, field: Field) -> Node:
    """Where the server does not check the field's type, a boolean has the terms F and T, and a number has none."""
    if field.kind is Kind.ID:
        raise Unsupported("a pattern on _id is not supported; search payload_id")
    values = [value for value in (False, True) if field.kind is Kind.BOOLEAN and test.accepts("FT"[value])]
    return OneOf(field, frozenset(values)) if values else NOTHING


@dataclass(frozen=True)
class TermReader:
    """A `name` of None stands for the query's `fields`."""

    scope: Scope
    match: Match
    analyzes_prefixes: bool
    quote_suffix: str
    default_field: str | None = None
    dates: DateStyle = DateStyle()  # noqa: RUF009
    allows_leading_wildcard: bool = True

    @classmethod
    def from_options(cls, options: Options, scope: Scope) -> Self:
        options.skip(
            flags=["auto_generate_synonyms_phrase_query", "fuzzy_transpositions"],
            counts=["fuzzy_prefix_length", "fuzzy_max_expansions"],
        )
        match = Match(require_all=options.requires_all("default_operator"))
        return cls(scope, match, options.flag("analyze_wildcard"), options.text("quote_field_suffix") or "")

    def _scope(self, name: str | None) -> Scope:
        return self.scope if name is None else replace(self.scope, names=(name,), boosted=frozenset())

    def words(self, name: str | None, words: list[str]) -> Node | None:
        """Adjacent bare words reach each field as one string."""
        text, scope = " ".join(words), self._scope(name)
        if name == "_exists_":
            return exists(text, scope.reading)
        if name is not None and (comparison := _COMPARISON.fullmatch(text)):
            side, is_inclusive, limit = comparison[1], bool(comparison[2]), comparison[3]
            bounds = Bounds(limit, None, is_inclusive) if side == ">" else Bounds(None, limit, True, is_inclusive)
            return self.between(name, bounds)
        searches_text = any(KINDS.get(one, Kind.TEXT) is Kind.TEXT for one in scope.names)
        if searches_text and not self.match.require_all and not self.match.type.startswith("phrase"):
            scope.reading.split_words += [word for word in words if len(tokens(word)) > 1]
        if name is None or "*" in name or self.dates.zone is None or len(text) < 2:
            return self.match.search(scope, text)

        def in_zone(field: Field) -> Node | None:
            if field.kind in (Kind.DATE, Kind.SLASH_DATE):
                return leaves.between(field, Bounds(text, text), self.dates)
            return self.match.on_field(field, text, tokens(text))

        return scope.search(in_zone, without_tokens=None)

    def phrase(self, name: str | None, text: str, slop: int) -> Node | None:
        scope = self._scope(name)
        if name == "_exists_":
            return exists(text, scope.reading)
        if self.quote_suffix:
            scope = scope.preferring(self.quote_suffix)
        return Match("phrase", slop=slop).search(scope, text)

    def prefix(self, name: str | None, text: str, *, is_simple: bool = False) -> Node | None:
        def build(field: Field) -> Node | None:
            if self.analyzes_prefixes and field.kind is Kind.TEXT:
                words = tokens(text)
                return self.match.on_words(field, words, ends_in_prefix=True) if words else None
            if self.analyzes_prefixes and is_simple and field.kind is not Kind.KEYWORD:
                return _on_raw_terms(leaves.prefix(Field(field.name, Kind.KEYWORD), text), field)
            return leaves.prefix(field, _normal(field, text))

        return self._scope(name).search(build, without_tokens=None)

    def wildcard(self, name: str | None, pattern: str) -> Node | None:
        scope = self._scope(name)
        if pattern == "*":
            return AnyOf(tuple(EVERYTHING if one == "*" else exists(one, scope.reading) for one in scope.names))
        if pattern[0] in "*?" and not self.allows_leading_wildcard:
            raise QueryError(f"{shown(pattern)} starts with a wildcard, and allow_leading_wildcard is false")
        lowered = _UNESCAPED.sub(lambda piece: piece[1] or lowercase(piece[0]), pattern)
        return scope.search(lambda field: leaves.wildcard(field, lowered if field.kind is Kind.TEXT else pattern))

    def regexp(self, name: str | None, pattern: str) -> Node | None:
        def build(field: Field) -> Node:
            if field.kind in STRING_KINDS:
                return leaves.regexp(field, _normal(field, pattern))
            return _on_raw_terms(leaves.regexp(Field(field.name, Kind.KEYWORD), pattern), field)

        return self._scope(name).search(build)

    def between(self, name: str | None, bounds: Bounds) -> Node | None:
        def build(field: Field) -> Node:
            low, high = (None if end in (None, "*") else _normal(field, end or "") for end in (bounds.low, bounds.high))
            return leaves.between(field, replace(bounds, low=low, high=high), self.dates)

        return self._scope(name).search(build)
