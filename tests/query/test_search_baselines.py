"""The benchmark's baselines do the same work as the engine, so their rates can be compared."""

import pytest

from benchmarks import search_baselines
from benchmarks.hysds_failures import documents
from benchmarks.search_baselines import MultiSearch, Percolator, generic_queries, multi_search_rate, percolator_rate
from rules_engine.matching.query import QuerySet
from tests.support.opensearch import hysds_index

pytestmark = pytest.mark.xdist_group("opensearch")


@pytest.mark.parametrize("baseline", [Percolator, MultiSearch])
def test_a_baseline_finds_the_same_rules(opensearch_url, baseline):
    sources, queries = list(documents(30, seed=2)), QuerySet()
    tests = [queries.add(query) for query in generic_queries()]
    ours = [{number for number, test in enumerate(tests) if test(queries.prepare(source))} for source in sources]

    with hysds_index(opensearch_url, sources) as index:
        assert baseline(f"{opensearch_url}/{index}").match(sources) == ours
    assert len(set().union(*ours)) > 4


@pytest.mark.parametrize("rate", [percolator_rate, multi_search_rate])
def test_a_baseline_reports_a_rate(opensearch_url, monkeypatch, rate):
    monkeypatch.setattr(search_baselines, "WARM_UP_SECONDS", 0)
    assert rate(opensearch_url, documents(3, seed=2)) > 0
