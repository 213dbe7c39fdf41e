"""Whatever the query, only QueryError escapes from loading it. Whatever the document, nothing escapes."""

import copy
from collections import Counter

import pytest

from rules_engine.matching.query import QueryError, QuerySet, query_warnings
from tests.query.generated import Queries, corpus

ODD_VALUES = [
    *(None, True, 0, -1, 2**70, 10**5000, 1.5, -0.0, 1e308, 5e-324, float("nan"), float("inf")),
    *("", " ", "*", ".", "a..b", "\\", "\0", "\ud800", "^", "^x", "||", "'", "<", "1<", "%", "9" * 5000, "1e999999999"),
    *("0000-00-00", "9999-12-31||+1y", "0001-01-01||/w", "-1||/y", "2025-13-01", "2025-01-01T00:00+99", "\u0663"),
    *("yyyy'", "yyyyyyyy", "yyyy-yyyy", "yyyy'(?P<x>'", "America", "\0/", "+25:00", "_id", ".keyword", "_id.keyword"),
    *([], [[]], [None], [{}], {}, {"": {}}, {"value": None}, {"query": []}, {1: 2}, b"bytes", ("tuple",)),
]
ODD_KEYS = ["value", "query", "fields", "format", "time_zone", "flags", "boost", "slop", "minimum_should_match", "type"]


def places(value):
    """Every container and key inside a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutated(generator, original, changes):
    value = copy.deepcopy(original)
    for _ in range(changes):
        holder, key = generator.pick(list(places(value)))
        odd = copy.deepcopy(generator.pick(ODD_VALUES))
        if isinstance(holder, dict) and generator.chance(0.15):
            holder[generator.pick(ODD_KEYS)] = odd
        elif isinstance(holder, dict) and isinstance(odd, str) and generator.chance(0.3):
            holder[odd] = holder.pop(key)
        elif isinstance(holder[key], str) and generator.chance(0.5):
            holder[key] = generator.damaged(holder[key])
        else:
            holder[key] = odd
    return value


@pytest.mark.parametrize(("count", "seed"), [(3000, 1), pytest.param(100_000, 2, marks=pytest.mark.soak)])
def test_odd_queries_on_odd_documents(count, seed):
    sources = corpus(40, seed)
    generator, outcomes = Queries(sources, seed), Counter()
    odd_sources = [mutated(generator, source, 25) for source in sources]
    for _ in range(count):
        query = generator.soup() if generator.chance(0.3) else mutated(generator, generator.query(), 1)
        queries = QuerySet()
        try:
            matches = queries.add(query)
        except QueryError:
            outcomes["refused"] += 1
        else:
            outcomes[matches(queries.prepare(generator.pick(odd_sources)))] += 1
            assert all(warning.isprintable() for warning in query_warnings(query))
    assert set(outcomes) == {True, False, "refused"}
    assert min(outcomes.values()) > count / 30


@pytest.mark.parametrize("odd", ODD_VALUES, ids=range(len(ODD_VALUES)))
def test_an_odd_value_does_not_hide_the_rest_of_a_document(odd):
    source = dict.fromkeys(["error", "status", "@timestamp", "dedup", "signum", "job", "payload_id", "other"], odd)
    queries = QuerySet()
    searches = ["gateway", "502", '"bad gateway" AND NOT "2025-06-07"']
    tests = [queries.add({"query_string": {"query": search}}) for search in searches]
    document = queries.prepare(source | {"payload": {"why": "502 Bad Gateway"}})
    assert [matches(document) for matches in tests] == [True] * 3


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"a": inner}], ids=["lists", "objects"])
def test_a_deeply_nested_document_is_searched(wrap):
    deep = "deep"
    for _ in range(5000):
        deep = wrap(deep)
    queries = QuerySet()
    matches = queries.add({"query_string": {"query": "gateway"}})
    assert matches(queries.prepare({"payload": deep, "msg": "Bad Gateway"}))
