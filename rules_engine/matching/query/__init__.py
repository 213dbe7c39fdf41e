"""The Elasticsearch query DSL, evaluated in process against one document at a time.

dsl.py reads a query into nodes, compiler.py turns those into a function, and document.py is what that function reads.
"""

from collections.abc import Callable
from typing import Any

from rules_engine.matching.query.compiler import compile_query, simplified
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
        self._scanner: LiteralScanner | None = None

    def add(self, query: dict[str, Any]) -> Callable[[SearchDocument], bool]:
        """The query's test, for documents that this set prepares from now on. Raises QueryError."""
        test = compile_query(simplified(parse(query, Reading())), self._literals)
        self._scanner = None
        return test

    def prepare(self, document: dict[str, Any]) -> SearchDocument:
        if self._scanner is None:
            self._scanner = LiteralScanner(self._literals)
        return SearchDocument(document, self._scanner)


def query_warnings(query: dict[str, Any]) -> list[str]:
    """The traps that a query falls into, each with its remedy. Raises QueryError."""
    reading = Reading()
    return list(dict.fromkeys(traps(parse(query, reading), reading)))
