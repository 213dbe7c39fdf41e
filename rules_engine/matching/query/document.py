"""One document as the index would hold it. Nothing is worked out until a query asks, and then only once."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from rules_engine.matching.query.analysis import lowercase
from rules_engine.matching.query.dates import DEFAULT_FORMATS, ISO_FORMAT, SLASH_FORMAT, read_date
from rules_engine.matching.query.errors import BadValue
from rules_engine.matching.query.literals import LiteralScanner
from rules_engine.matching.query.mapping import (
    COPIED,
    COPY_FIELD,
    ID_SOURCE,
    KINDS,
    NOT_INDEXED,
    SOURCE_KINDS,
    WITH_KEYWORD,
    Field,
    Kind,
    is_indexed,
)
from rules_engine.matching.query.scalars import Scalar, document_text, fits_keyword, parse_number
from rules_engine.matching.query.scope import name_matcher

_SHAPES = frozenset(name for name, kind in KINDS.items() if kind is Kind.SHAPE)
_CLOSED = _SHAPES | frozenset(NOT_INDEXED)
_SCALAR_KINDS = {bool: Kind.BOOLEAN, int: Kind.LONG, float: Kind.FLOAT}
_BOOLEANS = {"true": True, "false": False, "": False}
_LONGEST_NAME = 1000


def _inferred_kind(value: Scalar) -> Kind | None:
    if not isinstance(value, str):
        return _SCALAR_KINDS.get(type(value))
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
    except (BadValue, ValueError):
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
        if isinstance(value := holder.get(rest), Scalar):
            found.append(value)
        elif value is not None:
            found += [item for item in _flattened(value) if isinstance(item, Scalar)]
        for key, deeper in _steps(rest):
            if isinstance(value := holder.get(key), dict):
                waiting.append((value, deeper))
            elif value is not None:
                waiting += [(item, deeper) for item in _flattened(value) if isinstance(item, dict)]
    return found


def _walk(source: dict[str, Any]) -> dict[str, list[Scalar]]:
    """Every indexed value, by dotted name."""
    found: dict[str, list[Scalar]] = {}
    waiting: list[tuple[str, Any]] = [("", source.items())]
    while waiting:
        prefix, items = waiting.pop()
        for key, value in items:
            name = f"{prefix}{key}"
            if name in _CLOSED:
                if name in _SHAPES and value:
                    found[name] = [True]
            elif isinstance(value, Scalar):
                found.setdefault(name, []).append(value)
            elif isinstance(value, dict) and len(name) < _LONGEST_NAME:
                waiting.append((f"{name}.", value.items()))
            elif isinstance(value, list | tuple):
                waiting.append((prefix, [(key, item) for item in _flattened(value)]))
    return found


class SearchDocument:
    """Text values are held in lowercase, to be split on demand."""

    __slots__ = ("_by_kind", "_literals", "_pooled", "_scanner", "_values", "_walked", "source")

    def __init__(self, source: dict[str, Any], scanner: LiteralScanner) -> None:
        self.source = source
        self._scanner = scanner
        self._literals: Collection[bytes] | None = None
        self._walked: dict[str, list[Scalar]] | None = None
        self._by_kind: dict[Kind, list[Field]] | None = None
        self._values: dict[Field, list[Any]] = {}
        self._pooled: dict[tuple[str, Kind], list[Any]] = {}

    def literals(self) -> Collection[bytes]:
        if self._literals is None:
            self._literals = self._scanner.scan(self.source)
        return self._literals

    def _everything(self) -> dict[str, list[Scalar]]:
        if self._walked is None:
            self._walked = _walk(self.source)
        return self._walked

    def _given(self, name: str) -> list[Scalar]:
        if name == COPY_FIELD:
            everything = self._everything()
            return [value for copied in everything.keys() & {COPY_FIELD, *COPIED} for value in everything[copied]]
        if self._walked is None and name not in _SHAPES:
            return _look_up(self.source, name)
        return self._everything().get(name, [])

    def values(self, field: Field) -> list[Any]:
        if (found := self._values.get(field)) is None:
            name, kind = field
            origin = ID_SOURCE if kind is Kind.ID else name.removesuffix(".keyword") if kind is Kind.KEYWORD else name
            if name in KINDS:
                given = self._given(origin)
            elif origin in KINDS:
                given = []
            else:
                inferred = Kind.TEXT if kind is Kind.KEYWORD else kind
                given = [value for value in self._given(origin) if _inferred_kind(value) is inferred]
            found = self._values[field] = [term for value in given if (term := _indexed(value, kind)) is not None]
        return found

    def fields(self, pattern: str, kind: Kind) -> list[Field]:
        if self._by_kind is None:
            self._by_kind = {Kind.TEXT: [Field(COPY_FIELD, Kind.TEXT)]}
            for name, given in self._everything().items():
                if name in SOURCE_KINDS:
                    kinds, has_keyword = {SOURCE_KINDS[name]}, name in WITH_KEYWORD
                else:
                    kinds = set(filter(None, map(_inferred_kind, given))) if is_indexed(name) else set()
                    has_keyword = Kind.TEXT in kinds
                for one in kinds:
                    self._by_kind.setdefault(one, []).append(Field(name, one))
                if has_keyword:
                    self._by_kind.setdefault(Kind.KEYWORD, []).append(Field(f"{name}.keyword", Kind.KEYWORD))
        fits = name_matcher(pattern)
        return [field for field in self._by_kind.get(kind, ()) if fits(field.name)]

    def pooled_values(self, pattern: str, kind: Kind) -> list[Any]:
        """The values of all those fields together, each once."""
        if (found := self._pooled.get((pattern, kind))) is None:
            pool = {value for field in self.fields(pattern, kind) for value in self.values(field)}
            found = self._pooled[pattern, kind] = list(pool)
        return found
