"""The Elasticsearch query DSL, evaluated in process against one document at a time."""

from collections.abc import Callable
from typing import Any

from rules_engine.matching.query.errors import QueryError

__all__ = ["QueryError", "QuerySet", "SearchDocument", "query_warnings"]


class SearchDocument:
    def __init__(self, source: dict[str, Any]) -> None:
        self.source = source


class QuerySet:
    def add(self, query: dict[str, Any]) -> Callable[[SearchDocument], bool]:
        match query:
            case {"match_all": {}}:
                return lambda document: True
            case {"term": {"status": str(status)}}:
                return lambda document: document.source.get("status") == status
        raise QueryError("only match_all and a term on status are supported so far")

    def prepare(self, document: dict[str, Any]) -> SearchDocument:
        return SearchDocument(document)


def query_warnings(query: dict[str, Any]) -> list[str]:
    return []
