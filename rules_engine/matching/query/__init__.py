"""The Elasticsearch query DSL, evaluated in process against one document at a time.

dsl.py reads a query into nodes, compiler.py turns those into a function, and document.py is what that function reads.
"""

from collections.abc import Callable
from typing import Any

from rules_engine.matching.query.compiler import clues_for, compile_query, simplified
from rules_engine.matching.query.document import SearchDocument
from rules_engine.matching.query.dsl import parse
from rules_engine.matching.query.errors import QueryError
from rules_engine.matching.query.literals import LiteralScanner
from rules_engine.matching.query.scope import Reading
from rules_engine.matching.query.traps import traps

__all__ = ["QueryError", "QuerySet", "SearchDocument", "query_warnings"]


class QuerySet:
    """Queries that share the work done on each document."""

    def __init__(self) -> None:
        self._literals: set[bytes] = set()
        self._clues: dict[Callable[[SearchDocument], bool], frozenset[bytes] | None] = {}
        self._scanner: LiteralScanner | None = None

    def add(self, query: dict[str, Any]) -> Callable[[SearchDocument], bool]:
        """The query's test, for documents that this set prepares from now on. Raises QueryError."""
        node = simplified(parse(query, Reading()))
        test = compile_query(node, self._literals)
        self._clues[test] = clues_for(node)
        self._scanner = None
        return test

    def clues(self, test: Callable[[SearchDocument], bool]) -> frozenset[bytes] | None:
        """`test` can pass only if the document's `literals()` has one of these, so tests can be indexed by them."""
        return self._clues[test]

    def prepare(self, document: dict[str, Any]) -> SearchDocument:
        if self._scanner is None:
            self._scanner = LiteralScanner(self._literals)
        return SearchDocument(document, self._scanner)


def query_warnings(query: dict[str, Any]) -> list[str]:
    """The traps that a query falls into, each with its remedy. Raises QueryError."""
    reading = Reading()
    return list(dict.fromkeys(traps(parse(query, reading), reading)))
