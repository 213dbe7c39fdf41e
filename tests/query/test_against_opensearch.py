"""Newly generated queries and texts get the same answers here as from a real server."""

import json
import random
import re
from collections import Counter
from datetime import timedelta

import pytest

from rules_engine.matching.query import QueryError, QuerySet
from rules_engine.matching.query.analysis import tokens
from rules_engine.matching.query.errors import Unsupported
from tests.query.generated import CLOCK_CHANGES, ZONES, Queries, awkward_text, corpus, formatted_date
from tests.support.opensearch import ServerError, call, hysds_index

pytestmark = pytest.mark.xdist_group("opensearch")

WRONG_TYPE = re.compile(
    "which is of type|For input string|empty String|multiple points|failed to parse date|not supported for date math|"
    "truncated date math|Can't parse boolean|does not support case insensitive|out of range|Character array is missing"
)


@pytest.fixture(scope="module")
def server(opensearch_url):
    sources = corpus(200, seed=7)
    with hysds_index(opensearch_url, sources) as index:
        yield Server(f"{opensearch_url}/{index}", sources)


def inner_clauses(query):
    (body,) = query.values()
    for key in ("must", "filter", "should", "must_not", "queries", "positive"):
        given = body.get(key, [])
        for clause in given if isinstance(given, list) else [given]:
            yield clause
            yield from inner_clauses(clause)


class Server:
    def __init__(self, url, sources):
        self.url, self.sources = url, sources

    def answer(self, query):
        """The ids that match, or the reason for rejecting the query."""
        body = {"query": {"bool": {"must": [query]}}, "size": len(self.sources), "_source": False}
        try:
            found = call(f"{self.url}/_search?filter_path=hits.hits._id", "POST", body)
        except ServerError as error:
            return str(error)
        return {hit["_id"] for hit in found.get("hits", {}).get("hits", ())}

    def compare(self, queries):
        """How many queries had each outcome, and the disagreements."""
        query_set, tests, outcomes, disagreements = QuerySet(), [], Counter(), []
        for query in queries:
            try:
                tests.append((query, query_set.add(query)))
            except Unsupported:
                outcomes["unsupported"] += 1
            except QueryError as error:
                tests.append((query, str(error)))
        documents = {source["payload_id"]: query_set.prepare(source) for source in self.sources}
        for query, test in tests:
            theirs = self.answer(query)
            ours = test if isinstance(test, str) else {key for key, document in documents.items() if test(document)}
            outcome = self.outcome(query, ours, theirs)
            outcomes[outcome] += 1
            if outcome == "disagree":
                sizes = [len(answer) if isinstance(answer, set) else answer[:300] for answer in (ours, theirs)]
                disagreements.append(f"{json.dumps(query, ensure_ascii=False)}\n  ours: {sizes[0]}; theirs: {sizes[1]}")
        return outcomes, disagreements

    def outcome(self, query, ours, theirs):
        if isinstance(ours, str) and isinstance(theirs, set):
            # The server does not look at a clause once the others have settled the answer.
            is_skipped = any(isinstance(self.answer(clause), str) for clause in inner_clauses(query))
            return "both reject" if is_skipped else "disagree"
        if isinstance(theirs, set):
            if ours == theirs:
                return "some match" if 0 < len(ours) < len(self.sources) else "all or none match"
            return "disagree"
        if isinstance(ours, str):
            return "both reject"
        # Two rejections depend on what else is in the index: its number of fields, and the types that it inferred.
        if "maxClauseCount" in theirs or ("extra." in json.dumps(query) and WRONG_TYPE.search(theirs)):
            return "rejected by this index"
        return "disagree"


def check_generated(server, count, seed):
    generator = Queries(server.sources, seed)
    make = [generator.query] * 5 + [generator.soup]
    outcomes, disagreements = server.compare(make[number % len(make)]() for number in range(count))

    assert not disagreements, "\n".join(disagreements[:20])
    assert outcomes["some match"] > 0.4 * count, outcomes
    assert outcomes["both reject"] > 0.03 * count, outcomes
    assert outcomes["unsupported"] + outcomes["rejected by this index"] < 0.1 * count, outcomes


def test_generated_queries_agree(server):
    check_generated(server, 1200, seed=1)


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(2, 6))
def test_many_generated_queries_agree(server, seed):
    check_generated(server, 5000, seed)


@pytest.mark.parametrize("count", [300, pytest.param(6000, marks=pytest.mark.soak)])
def test_dates_near_changes_of_the_clocks_agree(opensearch_url, count):
    rng = random.Random(count)
    moments = [
        around + timedelta(minutes=30 * step, milliseconds=rng.choice([0, 0, -1, 500]))
        for around in CLOCK_CHANGES
        for step in range(-60, 60)
    ]
    sources = [{"payload_id": str(moment), "@timestamp": moment.isoformat()} for moment in moments]
    dates = [formatted_date(rng, rng.choice(CLOCK_CHANGES)) for _ in range(count)]
    bounds = [
        {rng.choice(["gt", "gte", "lt", "lte"]): text, "format": name, "time_zone": rng.choice(ZONES)}
        for name, text in dates
    ]
    with hysds_index(opensearch_url, sources) as index:
        server = Server(f"{opensearch_url}/{index}", sources)
        outcomes, disagreements = server.compare({"range": {"@timestamp": body}} for body in bounds)

    assert not disagreements, "\n".join(disagreements[:20])
    assert outcomes["some match"] > count / 2, outcomes


def test_awkward_text_gives_the_same_tokens(server):
    rng = random.Random(1)
    for _ in range(300):
        text = awkward_text(rng, 80)
        theirs = call(f"{server.url}/_analyze", "POST", {"field": "error", "text": text})["tokens"]
        assert list(enumerate(tokens(text))) == [(token["position"], token["token"]) for token in theirs], text
