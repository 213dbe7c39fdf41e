"""Traps are reported with their remedy, and sound queries are left alone."""

import pytest

from rules_engine.matching.query import query_warnings


@pytest.mark.parametrize(
    ("query", "trap", "remedy"),
    [
        ({"term": {"short_error.keyword": "Failed to load image.....on device\n"}}, "shortened error", "match_phrase"),
        ({"term": {"short_error.keyword": "Could not connect to the endpoint URL"}}, "longer than", "match_phrase"),
        ({"query_string": {"query": "job-offline"}}, "'job OR offline'", "double quotes"),
        ({"simple_query_string": {"query": "complex64"}}, "'complex OR 64'", "double quotes"),
        ({"term": {"error": "Forbidden"}}, "can never match", "'error.keyword'"),
        ({"bool": {"must_not": {"wildcard": {"traceback": "*client error*"}}}}, "can never match", "match_phrase"),
        ({"query_string": {"query": "error:non-zer*"}}, "can never match", "match_phrase"),
        ({"wildcard": {"error.keyword": "*Client Error*"}}, "over 256 characters", "match_phrase"),
        ({"term": {"msg": "x" * 257}}, "over 256 characters", "match_phrase"),
        ({"exists": {"field": "job.params.tile"}}, "not indexed", "'$.job.params.tile'"),
        ({"query_string": {"query": "job.context.tile:7"}}, "not indexed", "'$.job.context.tile'"),
        ({"term": {"status.keyword": "job-failed"}}, "no field", "search 'status'"),
        ({"match": {"tracebak": "timeout"}}, "not in the mapping", "did you mean 'traceback'?"),
        ({"match_phrase_prefix": {"error": "exit code 1"}}, "first 50", "more of the word"),
    ],
)
def test_a_trap_comes_with_its_remedy(query, trap, remedy):
    (warning,) = query_warnings(query)
    assert trap in warning
    assert remedy in warning


@pytest.mark.parametrize(
    "query",
    [
        {"query_string": {"query": '"job-offline" OR credentials'}},
        {"query_string": {"query": "status:job-offline"}},
        {"query_string": {"query": "non-zero", "default_operator": "AND"}},
        {"query_string": {"query": "error:Connect* AND job.job_info.duration:1.5"}},
        {"term": {"short_error.keyword": "SoftTimeLimitExceeded()"}},
        {"term": {"error": {"value": "Forbidden", "case_insensitive": True}}},
        {"wildcard": {"error": "time*out"}},
        {"term": {"payload.tier.keyword": "Gold"}},
        {"range": {"job.retry_count": {"gte": 1}}},
    ],
)
def test_a_sound_query_has_no_warning(query):
    assert query_warnings(query) == []
