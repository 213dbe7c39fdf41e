"""A parsed query. It keeps the shape that Lucene would build, since `minimum_should_match` counts clauses."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from rules_engine.matching.query.errors import QueryError, Unsupported, shown
from rules_engine.matching.query.mapping import Field, Kind
from rules_engine.matching.query.scalars import single_precision, trim

MAX_BOOL_CLAUSES = 1024


@dataclass(frozen=True)
class Constant:
    matches: bool


@dataclass(frozen=True)
class Exists:
    field: Field


@dataclass(frozen=True)
class OneOf:
    """One of the field's terms is among these. The terms of a text field are its tokens."""

    field: Field
    terms: frozenset[Any]


@dataclass(frozen=True)
class Accepted:
    """One of the field's terms passes a test. Such a term contains all the `literals`, give or take their case."""

    field: Field
    accepts: Callable[[Any], object]
    literals: tuple[str, ...] = ()
    ignores_case: bool = False
    weight: int = 0  # The work of building the test, counted in clauses.


@dataclass(frozen=True)
class Phrase:
    field: Field
    tokens: tuple[str, ...]
    slop: int = 0
    ends_in_prefix: bool = False


@dataclass(frozen=True)
class Bool:
    """With no `must`, at least one `should` has to match, even where there is none."""

    must: tuple["Node", ...] = ()
    should: tuple["Node", ...] = ()
    must_not: tuple["Node", ...] = ()
    minimum: int = 0

    def __post_init__(self) -> None:
        if len(self.must) + len(self.should) + len(self.must_not) > MAX_BOOL_CLAUSES:
            raise Unsupported(f"more than {MAX_BOOL_CLAUSES} clauses stand side by side")

    @property
    def needed(self) -> int:
        return max(self.minimum, 0 if self.must else 1)


@dataclass(frozen=True)
class AnyOf:
    """Alternatives that count as one clause."""

    choices: tuple["Node", ...]


@dataclass(frozen=True)
class Boosted:
    inner: "Node"


@dataclass(frozen=True)
class Across:
    """Some field whose name fits the pattern matches the query given for its kind."""

    pattern: str
    by_kind: tuple[tuple[Kind, "Node"], ...]


Leaf = Exists | OneOf | Accepted | Phrase
Node = Constant | Leaf | Bool | AnyOf | Boosted | Across
EVERYTHING = Constant(True)
NOTHING = Constant(False)


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Bool():
            return node.must + node.should + node.must_not
        case AnyOf():
            return node.choices
        case Boosted():
            return (node.inner,)
        case Across():
            return tuple(query for _, query in node.by_kind)
    return ()


def descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from descendants(child)


def joined(clauses: Iterable[Node], *, require_all: bool) -> Node | None:
    """One clause stands alone, and none gives no query."""
    found = tuple(clauses)
    if len(found) < 2:
        return found[0] if found else None
    return Bool(must=found) if require_all else Bool(should=found)


def allowing_negation(query: Bool) -> Bool:
    """A query that only excludes matches everything else."""
    return query if query.must or query.should else Bool(must=(EVERYTHING,), must_not=query.must_not)


def _count(rule: str, optional: int) -> int:
    if not (found := re.fullmatch(r"([+-]?[0-9]{1,6})(%?)", rule)):
        raise QueryError(f"minimum_should_match cannot be {shown(rule)}; write it like 2, -1, '75%' or '3<90%'")
    amount = single_precision(optional * int(found[1]) * single_precision(0.01)) if found[2] else int(found[1])
    return int(amount) + (optional if amount < 0 else 0)


def with_minimum(query: Node, rule: str | None) -> Node:
    """Apply `minimum_should_match`, which the server ignores on anything but a bool."""
    if rule is None or not isinstance(query, Bool):
        return query
    minimum = optional = len(query.should)
    if "<" not in rule:
        return replace(query, minimum=max(_count(trim(rule), optional), 0))
    for step in "<".join(map(trim, rule.split("<"))).split(" "):
        bound, _, amount = step.partition("<")
        if not re.fullmatch(r"[0-9]{1,6}", bound):
            raise QueryError(f"minimum_should_match cannot be {shown(rule)}; write its steps like '2<-1 5<75%'")
        if optional <= int(bound):
            break
        minimum = _count(amount, optional)
    return replace(query, minimum=max(minimum, 0))
