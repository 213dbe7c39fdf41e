"""One document as the index would hold it. Nothing is worked out until a query asks, and then only once."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from rules_engine.matching.query.analysis import lowercase
from rules_engine.matching.query.dates import DEFAULT_FORMATS, ISO_FORMAT, SLASH_FORMAT, read_date
from rules_engine.matching.query.errors import QueryError
from rules_engine.matching.query.literals import LiteralScanner
from rules_engine.matching.query.mapping import (
    COPIED,
    COPY_FIELD,
    ID_SOURCE,
    KEYWORD_LIMIT,
    KINDS,
    NOT_INDEXED,
    SOURCE_KINDS,
    WITH_KEYWORD,
    Field,
    Kind,
    is_indexed,
)
from rules_engine.matching.query.scalars import Scalar, document_text, fits_keyword, parse_number
from rules_engine.matching.query.scope import MAX_NAME_LENGTH, name_matcher

_SHAPES = frozenset(name for name, kind in KINDS.items() if kind is Kind.SHAPE)
_CLOSED = _SHAPES | frozenset(NOT_INDEXED)
_FEEDS_COPY_FIELD = COPIED | {COPY_FIELD}
_SCALARS = (str, int, float)
_BOOLEANS = {"true": True, "false": False, "": False}

Groups = dict[Kind, dict[str, list[Scalar]]]


def _inferred_kind(value: Scalar) -> Kind:
    if not isinstance(value, str):
        return Kind.BOOLEAN if isinstance(value, bool) else Kind.LONG if isinstance(value, int) else Kind.FLOAT
    if value[4:5] in ("-", "T") and read_date(value, ISO_FORMAT) is not None:
        return Kind.DATE
    return Kind.SLASH_DATE if value[4:5] == "/" and read_date(value, SLASH_FORMAT) is not None else Kind.TEXT


def _indexed(value: Scalar, kind: Kind) -> Any:
    """None for a value that is left out, or for which the server would refuse the whole document."""
    try:
        text = value if isinstance(value, str) else document_text(value)
        match kind:
            case Kind.TEXT:
                return lowercase(text)
            case Kind.KEYWORD:
                return text if fits_keyword(text) else None
            case Kind.BOOLEAN:
                return _BOOLEANS.get(text)
            case Kind.DATE | Kind.SLASH_DATE:
                return read_date(text, DEFAULT_FORMATS[kind])
            case Kind.INTEGER | Kind.LONG:
                return int(parse_number(text, kind))
            case Kind.DOUBLE | Kind.FLOAT:
                return parse_number(text, kind)
        return text
    except (QueryError, ValueError):
        return None


def _flattened(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), list | tuple):
            waiting += value
        else:
            yield value


@lru_cache(maxsize=4096)
def _steps(name: str) -> tuple[tuple[str, str], ...]:
    """The first key of a dotted name and the rest, in every way: a key may itself have dots."""
    return tuple((name[:place], name[place + 1 :]) for place, character in enumerate(name) if character == ".")


def _look_up(source: dict[str, Any], name: str) -> list[Scalar]:
    found: list[Scalar] = []
    waiting = [(source, name)]
    while waiting:
        holder, rest = waiting.pop()
        if isinstance(value := holder.get(rest), _SCALARS):
            found.append(value)
        elif value is not None:
            found += [item for item in _flattened(value) if isinstance(item, _SCALARS)]
        for key, deeper in _steps(rest):
            if isinstance(value := holder.get(key), dict):
                waiting.append((value, deeper))
            elif value is not None:
                waiting += [(item, deeper) for item in _flattened(value) if isinstance(item, dict)]
    return found


def _walk(source: dict[str, Any]) -> dict[str, list[Scalar]]:
    """Every indexed value, by dotted name."""
    found: dict[str, list[Scalar]] = {}
    waiting = [("", source)]
    while waiting:
        prefix, holder = waiting.pop()
        for key, value in holder.items():
            name = f"{prefix}{key}"
            if name in _CLOSED:
                if name in _SHAPES and value:
                    found[name] = [True]
            elif isinstance(value, _SCALARS):
                found.setdefault(name, []).append(value)
            elif len(name) <= MAX_NAME_LENGTH:
                for item in _flattened(value):
                    if isinstance(item, dict):
                        waiting.append((f"{name}.", item))
                    elif isinstance(item, _SCALARS):
                        found.setdefault(name, []).append(item)
    return found


def _grouped(everything: dict[str, list[Scalar]]) -> Groups:
    groups: Groups = {kind: {} for kind in Kind}
    copied: list[Scalar] = []
    for name, given in everything.items():
        if kind := SOURCE_KINDS.get(name):
            groups[kind][name] = given
            if name in _FEEDS_COPY_FIELD:
                copied += given
            if name in WITH_KEYWORD:
                groups[Kind.KEYWORD][f"{name}.keyword"] = given
        elif is_indexed(name):
            for value in given:
                kind = _inferred_kind(value)
                groups[kind].setdefault(name, []).append(value)
                if kind is Kind.TEXT:
                    groups[Kind.KEYWORD].setdefault(f"{name}.keyword", []).append(value)
    groups[Kind.TEXT][COPY_FIELD] = copied
    return groups


def _terms(given: list[Scalar], kind: Kind) -> list[Any]:
    if kind is Kind.TEXT:
        return [v.lower() if type(v) is str and v.isascii() else _indexed(v, kind) or "" for v in given]
    plain = KEYWORD_LIMIT // 2 if kind is Kind.KEYWORD else -1  # A keyword this short fits, whatever it holds.
    terms = [v if type(v) is str and len(v) <= plain else _indexed(v, kind) for v in given]
    return [term for term in terms if term is not None]


class SearchDocument:
    """Text values are held in lowercase, to be split on demand."""

    __slots__ = ("_cache", "_groups", "_scanner", "scanned", "source")

    def __init__(self, source: dict[str, Any], scanner: LiteralScanner) -> None:
        self.source = source
        self.scanned: Collection[bytes] | None = None
        self._scanner = scanner
        self._groups: Groups | None = None
        self._cache: dict[Any, Any] = {}

    def literals(self) -> Collection[bytes]:
        if self.scanned is None:
            self.scanned = self._scanner.scan(self.source)
        return self.scanned

    def literals_outside(self, keys: frozenset[str]) -> Collection[bytes]:
        """The literals that are left once the strings under these keys are taken out."""
        found: Collection[bytes] | None = self._cache.get(keys)
        if found is None:
            rest = self.source | {key: None for key in keys if type(self.source.get(key)) is str}
            found = self._cache[keys] = self._scanner.scan(rest)
        return found

    def _group(self, kind: Kind) -> dict[str, list[Scalar]]:
        if self._groups is None:
            self._groups = _grouped(_walk(self.source))
        return self._groups[kind]

    def _given(self, name: str, kind: Kind) -> list[Scalar]:
        if kind is Kind.ID:
            return _look_up(self.source, ID_SOURCE)
        if self._groups or name == COPY_FIELD or kind is Kind.SHAPE:
            return self._group(kind).get(name, [])
        given = _look_up(self.source, name.removesuffix(".keyword"))
        inferred = Kind.TEXT if kind is Kind.KEYWORD else kind
        return given if name in KINDS else [value for value in given if _inferred_kind(value) is inferred]

    def values(self, field: Field) -> list[Any]:
        found: list[Any] | None = self._cache.get(field)
        if found is None:
            found = self._cache[field] = _terms(self._given(*field), field.kind)
        return found

    def values_by_field(self, pattern: str, kind: Kind) -> list[list[Any]]:
        """The values of each field of this kind whose name fits the pattern."""
        found: list[list[Any]] | None = self._cache.get(key := (pattern, kind, "by field"))
        if found is None:
            fits = name_matcher(pattern)
            found = self._cache[key] = [_terms(given, kind) for name, given in self._group(kind).items() if fits(name)]
        return found

    def pooled_values(self, pattern: str, kind: Kind) -> list[Any]:
        """The values of all those fields together."""
        found: list[Any] | None = self._cache.get(key := (pattern, kind, "pooled"))
        if found is None:
            fits = name_matcher(pattern)
            pool = [value for name, given in self._group(kind).items() if fits(name) for value in given]
            found = self._cache[key] = list(set(_terms(pool, kind)))
        return found
