"""The parts of a query that must each hold."""

from typing import Any


def required_clauses(query: Any) -> list[Any]:
    """Clauses that together mean `query`, with the nested `bool.must` wrappers that query builders add taken off."""
    inner = query.get("bool") if isinstance(query, dict) and len(query) == 1 else None
    if not isinstance(inner, dict) or not inner or not inner.keys() <= {"must", "filter"}:
        return [query]
    parts = [part for listed in inner.values() for part in (listed if isinstance(listed, list) else [listed])]
    return [clause for part in parts for clause in required_clauses(part)] or [query]
