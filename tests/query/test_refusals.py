"""What cannot be evaluated exactly is refused when it is loaded, by name, and so is what passes a limit."""

import pytest

from rules_engine.matching.query import QueryError, QuerySet


def text(query, **options):
    return {"query_string": {"query": query, **options}}


def nested(depth):
    return {"bool": {"must_not": nested(depth - 1)}} if depth else {"term": {"status": "job-failed"}}


REFUSALS = [
    ({"fuzzy": {"error": "timout"}}, "'fuzzy' is not supported"),
    ({"script": {"script": "true"}}, "'script' is not supported"),
    ({"match": {"error": {"query": "timout", "fuzziness": "AUTO"}}}, "'fuzziness' is not supported"),
    ({"match": {"error": {"query": "a", "analyzer": "standard"}}}, "'analyzer' is not supported"),
    ({"match_phrase_prefix": {"error": {"query": "a b", "max_expansions": 5}}}, "'max_expansions'"),
    ({"match_phrase": {"error": {"query": "a b", "slop": 100}}}, "slop above 99"),
    ({"match_phrase": {"error": {"query": "a b a", "slop": 1}}}, "repeats a word"),
    ({"prefix": {"error": {"value": "a", "rewrite": "top_terms_5"}}}, "'rewrite'"),
    ({"terms": {"status": {"index": "i", "id": "1", "path": "p"}}}, "terms lookup"),
    ({"term": {"_index": "job_failed"}}, "'_index' is not supported"),
    ({"multi_match": {"query": "job_failed", "fields": ["*index"]}}, "'*index' is not supported"),
    ({"range": {"@timestamp": {"gte": "now-1h"}}}, "'now-1h' is not supported"),
    ({"range": {"unmapped": {"gte": "now/d"}}}, "'now/d' is not supported"),
    ({"range": {"@timestamp": {"gte": "Feb 2025", "format": "MMM yyyy"}}}, "format 'MMM yyyy' is not supported"),
    ({"range": {"unmapped": {"gte": "2025-2-3", "format": "date"}}}, "'2025-2-3' is not supported"),
    ({"regexp": {"error": "(a&b)*c"}}, "repeats what nothing matches"),
    ({"regexp": {"msg": {"value": "", "case_insensitive": True}}}, "empty regexp"),
    (text("timout~1"), "fuzzy term 'timout~1'"),
    ({"simple_query_string": {"query": "timout~1"}}, "fuzzy term 'timout~'"),
    (text('a AND unmapped:"--"'), "unmapped field 'unmapped'"),
    (text("!|", fields=["error", "note.keyword"]), "unmapped field 'note.keyword'"),
    (text("unmapped:(a b c)", minimum_should_match=2), "minimum_should_match"),
    # Leniency hides a value that does not suit a field. It must not hide one that only the server can read.
    (text('@timestamp:["2025-02-03T10:00:00CEST" TO *]'), "CEST' is not supported"),
    (text("job.priority:0x1p1"), "hexadecimal"),
    (text("job.priority:<Infinity"), "Infinity"),
    # Mistakes.
    ({"match_phrases": {"error": "a"}}, "did you mean 'match_phrase'?"),
    ({"query": {"match_all": {}}}, "leave out the outer 'query'"),
    (
        {"bool": {"must": [{"match_all": {}}, {"term": {"job.priority": "high"}}]}},
        "must[1]: term: field 'job.priority'",
    ),
    ({"match": {"error": {"query": "a", "operater": "and"}}}, "did you mean 'operator'?"),
    (text("SoftTimeLimitExceeded()"), "unexpected ')' at character 23"),
    (text('"Client Error'), "unclosed '\"' at character 1"),
    ({"range": {"@timestamp": {"gte": "2025", "time_zone": "../etc"}}}, "not a time zone"),
    ({"term": {"job.priority": "\x1b[2J"}}, "'\\x1b[2J' is not a number"),
    # Limits.
    (nested(50), "deeper than 100 levels"),
    (text("(" * 5000 + "a" + ")" * 5000), "deeper than 30 levels"),
    ({"simple_query_string": {"query": "(" * 5000 + "a" + ")" * 5000}}, "deeper than 30 levels"),
    ({"simple_query_string": {"query": "a+b|" * 100}}, "deeper than 30 levels"),
    ({"regexp": {"error": "(" * 400 + "a" + ")" * 400}}, "deeper than 30 levels"),
    ({"regexp": {"error": "a" * 1001}}, "longer than 1000"),
    ({"regexp": {"error": ".*a.{40}"}}, "too complex"),
    ({"regexp": {"error": "a{999999999}"}}, "too complex"),
    (text(" ".join(f"error:/.*{chr(0x4E00 + n)}.{{11}}/" for n in range(1000))), "more than 50,000 clauses"),
    ({"range": {"@timestamp": {"gte": "2025||" + "+1d" * 100}}}, "over 100 characters"),
    (text("a" * 32_001), "longer than 32,000"),
    ({"match": {"error": "a " * 1025}}, "more than 1024 clauses"),
    ({"terms": {"status": ["a"] * 65_537}}, "more than 65,536"),
    ({"terms": {"status": ["a"] * 100_000}}, "more than 100,000"),
    ({"multi_match": {"query": "a " * 1000, "fields": [f"f{n}" for n in range(1000)]}}, "more than 50,000 clauses"),
]


@pytest.mark.parametrize(("query", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_refusal_names_its_cause(query, cause):
    with pytest.raises(QueryError) as refusal:
        QuerySet().add(query)
    assert cause in str(refusal.value)


def test_the_deepest_query_allowed_still_runs():
    deepest = text("NOT (" * 30 + "error:/" + "(a|" * 30 + "b" + ")" * 30 + "/" + ")" * 30)
    for _ in range(48):
        deepest = {"bool": {"must_not": deepest}}
    queries = QuerySet()
    matches = queries.add(deepest)
    assert [matches(queries.prepare({"error": error})) for error in ("b", "c")] == [True, False]


@pytest.mark.parametrize(
    "query",
    [
        {"regexp": {"error": "(a+)+b"}},
        {"regexp": {"error": "(a|aa)*&~(.*a)"}},
        {"wildcard": {"error": "*a" * 400 + "?b*a"}},
        {"match_phrase": {"traceback": "a a a a b a"}},
        {"match_phrase": {"traceback": {"query": "a c b", "slop": 1}}},
    ],
    ids=range(5),
)
def test_patterns_that_make_other_engines_backtrack_finish(query):
    queries = QuerySet()
    matches = queries.add(query)
    source = {"error": "b " + "a" * 200_000, "traceback": "b x x x c x x x " + "a " * 100_000}
    assert matches(queries.prepare(source)) is False
