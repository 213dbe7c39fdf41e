from contextlib import ExitStack

import pytest

from tests.celery.cluster import Cluster
from tests.support import services

# Between them, these four have each broker with each version, and every pool.
COVERING = ["rabbitmq-prefork-new", "redis-prefork-old", "redis-threads-new", "rabbitmq-solo-old"]
MATRIX = [
    f"{broker}-{pool}-{version}"
    for broker in ("rabbitmq", "redis")
    for pool in ("prefork", "threads", "solo")
    for version in ("new", "old")
]


def pytest_generate_tests(metafunc):
    """`site` runs a test on every set-up, and `prefork` on those with children. Most of them only in a soak."""
    for fixture, word in (("site", ""), ("prefork", "prefork")):
        if fixture in metafunc.fixturenames:
            chosen = [name for name in MATRIX if word in name]
            marked = [pytest.param(name, marks=() if name in COVERING else pytest.mark.soak) for name in chosen]
            metafunc.parametrize(fixture, marked, indirect=True)


@pytest.fixture(scope="session")
def clusters(rabbitmq_url, tmp_path_factory):
    started = {}
    with ExitStack() as cleanup:

        def on(broker):
            if broker not in started:
                redis_url = cleanup.enter_context(services.empty_redis())
                broker_url = redis_url if broker == "redis" else rabbitmq_url
                started[broker] = cleanup.enter_context(Cluster(tmp_path_factory.mktemp(broker), broker_url, redis_url))
            return started[broker]

        yield on


@pytest.fixture
def cluster_on(clusters):
    """Workers that a test starts for itself end with it, and a failed test shows the logs."""
    with ExitStack() as cleanup:

        def on(broker):
            cluster = clusters(broker)
            cleanup.callback(cluster.tidy)
            cleanup.callback(cluster.show_logs)
            return cluster

        yield on


@pytest.fixture(params=["rabbitmq", "redis"])
def cluster(request, cluster_on):
    return cluster_on(request.param)


@pytest.fixture
def site(request, cluster_on):
    broker, pool, version = request.param.split("-")
    return cluster_on(broker).shared(pool, version)


@pytest.fixture
def prefork(request, cluster_on):
    broker, pool, version = request.param.split("-")
    return cluster_on(broker).shared(pool, version)
