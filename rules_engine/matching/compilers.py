"""For each key of a condition that is compiled, a function that raises ValueError if it cannot be."""

from typing import Any

from rules_engine.matching.fields import field_reader
from rules_engine.matching.regexes import compile_regex


def _check_query(query: Any) -> None:
    from rules_engine.matching.query import QueryError, QuerySet

    try:
        QuerySet().add(query)
    except QueryError as error:
        raise ValueError(str(error)) from None


COMPILERS = {"field": field_reader, "matches": compile_regex, "query": _check_query}
