"""What queries mean, by example. Each case runs here, and also on a real server where there is one."""

import pytest

from rules_engine.matching.query import QuerySet
from tests.support.opensearch import call, hysds_index

DOCUMENTS = {
    "exit": {
        "status": "job-failed",
        "error": "Got non-zero exit code: 1",
        "tags": ["timedout", "on-demand"],
        "@timestamp": "2025-02-28T23:30:00.000123Z",
        "job": {"priority": 5, "retry_count": 2, "params": {"note": "Client Error"}},
    },
    "killed": {
        "status": "job-failed",
        "error": "Got non-zero exit code: 143 from the worker's \u0130ZM\u0130R \u212aernel",
        "@timestamp": "2025-03-09T10:00:00Z",
        "job.priority": "7",
        "job": {"job_info": {"metrics": {"job_dir_size": 6831506134}, "facts": {"is_virtual": True}}},
    },
    "http": {
        "status": "job-failed",
        "error": "404 Client\nError: Not Found for url: https://example.org/a",
        "msg": "x" * 257,
        "payload": {"tier": "Gold Plus", "size": 2.5, "items": [{"name": "first"}, {"name": "second"}]},
    },
    "camel": {
        "status": "job-offline",
        "error": "ClientError: see urllib",
        "job": {"tag": "server-error", "username": ""},
    },
}


def text(query, **options):
    return {"query_string": {"query": query, **options}}


def dates(**bounds):
    return {"range": {"@timestamp": bounds}}


CASES = [
    (text('"exit code: 1"'), "exit"),
    (text('"Client Error"'), "http"),
    (text('"server error"'), "camel"),
    (text('"the worker izmir kernel"'), "killed"),
    (text('"timedout on"'), ""),
    (text("6831506134"), "killed"),
    (text("true"), "killed"),
    (text("job-offline"), "exit killed http camel"),
    (text("timedout exit", default_operator="AND"), "exit"),
    (text("error:143 OR error:404 AND error:found"), "http"),
    (text("error:got OR NOT error:143"), "exit"),
    (text("NOT status:job-failed"), "camel"),
    (text("job.priority:>5"), "killed"),
    (text("payload.\\*:gold"), "http"),
    (text('error:"code exit"~2'), "exit killed"),
    (text('error:"code exit"~1'), ""),
    (text("error:non-zer*", analyze_wildcard=True), "exit killed"),
    (text("error:non-zer*"), ""),
    (text("exit 143 404", default_field="error", minimum_should_match=2), "killed"),
    ({"simple_query_string": {"query": "got -143", "fields": ["error"]}}, "exit killed http camel"),
    ({"simple_query_string": {"query": "got + -143", "fields": ["error"]}}, "exit"),
    ({"match_bool_prefix": {"error": "url"}}, "http camel"),
    ({"match_bool_prefix": {"error": "url:"}}, "http"),
    ({"match_phrase_prefix": {"error": "exit code 14"}}, "killed"),
    ({"term": {"payload.tier.keyword": "Gold Plus"}}, "http"),
    ({"term": {"payload.items.name": "second"}}, "http"),
    ({"term": {"status": {"value": "JOB-OFFLINE", "case_insensitive": True}}}, "camel"),
    ({"range": {"payload.size": {"gt": 2}}}, "http"),
    ({"range": {"job.retry_count": {"lt": 3}}}, "exit"),
    ({"exists": {"field": "payload"}}, "http"),
    ({"range": {"payload": {}}}, ""),
    ({"term": {"job.username": ""}}, "camel"),
    ({"term": {"job.username": {"value": "", "case_insensitive": True}}}, ""),
    ({"prefix": {"job.username": {"value": "", "case_insensitive": True}}}, "camel"),
    ({"wildcard": {"job.username": ""}}, ""),
    ({"regexp": {"job.username": ""}}, "camel"),
    ({"exists": {"field": "msg"}}, ""),
    ({"exists": {"field": "job.params"}}, ""),
    ({"ids": {"values": ["http"]}}, "http"),
    ({"wildcard": {"error.keyword": "*Client?Error*"}}, "http"),
    ({"regexp": {"error.keyword": ".*code: <100-200>.*&~(.*404.*)"}}, "killed"),
    ({"regexp": {"error": "^got$"}}, ""),
    (dates(lte="2025-02-28"), "exit"),
    (dates(lte="2025-02-30"), "exit"),
    (dates(gte="2025-03-01", time_zone="+01:00"), "exit killed"),
    (dates(gt="2025-02-10||/M"), "killed"),
    (dates(gte="2025-03-08T03:00||+1d", time_zone="America/Los_Angeles"), "killed"),
    (dates(gte="2025-03-08T03:00||+24h", time_zone="America/Los_Angeles"), ""),
    (dates(lt="01/03/2025", format="dd/MM/yyyy"), "exit"),
    (dates(gte=1740787200000, time_zone="+01:00"), "exit killed"),
    (dates(gte="0000"), "exit killed"),
]
SOURCES = [{"payload_id": name, **source} for name, source in DOCUMENTS.items()]


@pytest.mark.parametrize(("query", "expected"), CASES, ids=str)
def test_a_query_alone(query, expected):
    queries = QuerySet()
    matches = queries.add(query)
    assert [source["payload_id"] for source in SOURCES if matches(queries.prepare(source))] == expected.split()


@pytest.mark.parametrize("order", [list, reversed])
def test_queries_that_share_a_document_do_not_disturb_each_other(order):
    queries = QuerySet()
    tests = [(queries.add(query), expected) for query, expected in order(CASES)]
    for source in SOURCES:
        document = queries.prepare(source)
        for matches, expected in tests:
            assert matches(document) is (source["payload_id"] in expected.split())
            if matches(document) and (clues := queries.clues(matches)):
                assert not clues.isdisjoint(document.literals())


@pytest.mark.xdist_group("opensearch")
def test_a_server_gives_these_answers(opensearch_url):
    with hysds_index(opensearch_url, SOURCES) as index:
        for query, expected in CASES:
            hits = call(f"{opensearch_url}/{index}/_search", "POST", {"query": query})["hits"]["hits"]
            assert {hit["_id"] for hit in hits} == set(expected.split()), query


def test_phrases_that_overlap_are_all_found():
    queries = QuerySet()
    tests = [queries.add(text(f'"{phrase}"')) for phrase in ("read error", "error code", "read error code red", "red")]
    document = queries.prepare({"error": "Read error, code red"})
    assert [matches(document) for matches in tests] == [True] * 4


def test_text_is_not_split_unless_a_match_is_possible(monkeypatch):
    queries, split = QuerySet(), []
    matches = queries.add(text('"Client Error"'))
    monkeypatch.setattr("rules_engine.matching.query.value_tests.split", lambda text: split.append(text) or [])

    matches(queries.prepare({"error": "an error in the client"}))
    assert split == []
    matches(queries.prepare({"error": "a long way before the client error and after it"}))
    assert set(split) == {"client error"}


def test_a_query_added_after_others_have_run_is_scanned_for():
    queries = QuerySet()
    assert queries.add(text("gateway"))(queries.prepare({"error": "Bad Gateway"}))
    assert queries.add(text("timeout"))(queries.prepare({"error": "Timeout"}))
