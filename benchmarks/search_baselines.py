"""Two ways of matching failures against trigger rules on a search server, as baselines for the dry run."""

import time
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import msgspec

from tests.support.opensearch import call, hysds_index

Json = dict[str, Any]

PERCOLATE_BATCH = 100
HYSDS_SHARDS = 8
WARM_UP_SECONDS = 3.0
PHRASES = (
    "Client Error",
    "Could not connect to the endpoint URL",
    "Failed to download",
    "Server Error",
    "SoftTimeLimitExceeded",
    "CalledProcessError",
    "Got non-zero exit code: 125",
    "Too Many Requests for url",
    "Got non-zero exit code: 143",
)
SHORT_ERRORS = ("SoftTimeLimitExceeded()", "Got non-zero exit code: 1")


def generic_queries(default_field: str = "*") -> list[Json]:
    """The 12 generic retry rules as HySDS's rule editor writes them."""

    def rule(status: str, *conditions: Json) -> Json:
        clauses = [{"term": {"status": status}}, {"term": {"resource": "job"}}, *conditions]
        return {"bool": {"must": [{"bool": {"must": clauses}}]}}

    phrases = [{"query_string": {"query": f'"{phrase}"', "default_field": default_field}} for phrase in PHRASES]
    short_errors = [{"term": {"short_error.keyword": error}} for error in SHORT_ERRORS]
    return [*(rule("job-failed", condition) for condition in phrases + short_errors), rule("job-offline")]


class Percolator:
    """The rules are stored on one shard, and documents are sent to them in batches."""

    def __init__(self, index_url: str) -> None:
        self.url = index_url
        call(f"{self.url}/_mapping", "PUT", {"properties": {"rule": {"type": "percolator"}}})
        # The one field that the others are copied to: searching every field would slow the baseline down.
        self.queries = generic_queries("text_fields")
        for number, query in enumerate(self.queries):
            call(f"{self.url}/_doc/{number}?refresh", "PUT", {"rule": query})

    def match(self, batch: Sequence[Json]) -> list[set[int]]:
        query = {"constant_score": {"filter": {"percolate": {"field": "rule", "documents": batch}}}}
        body = msgspec.json.encode({"query": query, "size": len(self.queries), "_source": False})
        matched: list[set[int]] = [set() for _ in batch]
        for hit in call(f"{self.url}/_search", "POST", body + b"\n")["hits"]["hits"]:
            for slot in hit["fields"]["_percolator_document_slot"]:
                matched[slot].add(int(hit["_id"]))
        return matched


class MultiSearch:
    """The documents are indexed, and each failure is one request that runs every rule against its id."""

    def __init__(self, index_url: str) -> None:
        self.url = index_url
        self.queries = generic_queries()

    def match(self, batch: Sequence[Json]) -> list[set[int]]:
        return [self._match_one(document["payload_id"]) for document in batch]

    def _match_one(self, payload_id: str) -> set[int]:
        lines: list[Json] = []
        for query in self.queries:
            lines += [{}, {"query": {"bool": {"must": [query, {"term": {"_id": payload_id}}]}}, "_source": False}]
        answers = call(f"{self.url}/_msearch", "POST", lines)["responses"]
        return {number for number, answer in enumerate(answers) if answer["hits"]["hits"]}


def _rate(server: Percolator | MultiSearch, documents: Sequence[Json], batch_size: int) -> float:
    """Timed after a warm-up, since a Java server starts slow."""
    batches = [documents[start : start + batch_size] for start in range(0, len(documents), batch_size)]
    warm_until = time.perf_counter() + WARM_UP_SECONDS
    for batch in cycle(batches):
        if time.perf_counter() >= warm_until:
            break
        server.match(batch)
    start = time.perf_counter()
    for batch in batches:
        server.match(batch)
    return len(documents) / (time.perf_counter() - start)


def percolator_rate(url: str, documents: Iterable[Json]) -> float:
    """Documents a second. A few thousand documents give a steady figure."""
    with hysds_index(url) as index:
        return _rate(Percolator(f"{url}/{index}"), list(documents), PERCOLATE_BATCH)


def multi_search_rate(url: str, documents: Iterable[Json]) -> float:
    """Failures a second, leaving out the time to index them. A hundred documents give a steady figure."""
    indexed = list(documents)
    with hysds_index(url, indexed, shards=HYSDS_SHARDS) as index:
        return _rate(MultiSearch(f"{url}/{index}"), indexed, 1)
