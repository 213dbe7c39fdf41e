"""Recorded answers of a real OpenSearch. They are kept beside the checkout, so these tests skip without them."""

import json
from pathlib import Path

import pytest

from rules_engine.matching.query import QueryError, QuerySet
from rules_engine.matching.query.analysis import tokens
from tests.support.opensearch import hysds_index_body

RECORDED = Path(__file__).resolve().parents[3] / "shared" / "hysds"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="the recorded answers are not here")


def lines(name):
    return [json.loads(line) for line in (RECORDED / name).read_bytes().splitlines()]


def test_every_recorded_query_agrees():
    queries, tests, expected, found = QuerySet(), {}, {}, {}
    for case in lines("queries.jsonl"):
        expected[case["name"]] = "refused" if case.get("error") else set(case["matches"])
        try:
            tests[case["name"]] = queries.add(case["query"])
        except QueryError:
            found[case["name"]] = "refused"
    documents = {source["payload_id"]: queries.prepare(source) for source in lines("failures.jsonl")}
    for name, matches in tests.items():
        found[name] = {payload_id for payload_id, document in documents.items() if matches(document)}

    assert len(expected) == 291
    assert [name for name in expected if found[name] != expected[name]] == []


def test_every_recorded_text_gives_the_same_tokens():
    for case in lines("tokens.jsonl"):
        assert [[token, position] for position, token in enumerate(tokens(case["text"]))] == case["tokens"]


def test_the_field_table_is_the_published_mapping():
    assert hysds_index_body(shards=8) == json.loads((RECORDED / "job_status_index.json").read_text())
