import json

import pytest

from tests.hysds.cluster import Cluster
from tests.support.daemon import JobQueue
from tests.support.servers import RabbitMQ
from tests.support.services import unique_name


@pytest.fixture(scope="session")
def mozart_broker():
    """Private, because a revocation goes in msgpack to every Celery worker on the broker."""
    with RabbitMQ() as broker:
        yield broker.url


@pytest.fixture
def cluster(opensearch_url, redis_url):
    with Cluster(opensearch_url, redis_url) as made:
        yield made


@pytest.fixture
def jobs(mozart_broker):
    with JobQueue(mozart_broker, unique_name("jobs"), max_priority=10) as queue:
        yield queue


@pytest.fixture
def engine_for(cluster, daemon, mozart_broker, tmp_path):
    """A daemon joined to `cluster`, on an export whose two rules overlap."""
    kwargs = {"retry_count_max": "2", "job_priority_increment": "1", "soft_time_limit": "7200", "time_limit": "7500"}
    rule = {"enabled": True, "job_type": "hysds-io-lw-mozart-retry:v1", "kwargs": json.dumps(kwargs)}
    queries = {
        "retry-lost": {"query_string": {"query": 'status:"job-offline" OR "exit code: 137" OR "Server Error"'}},
        "retry-killed": {"match_phrase": {"error": "exit code: 137"}},
    }
    rules = [rule | {"rule_name": name, "query_string": json.dumps(query)} for name, query in queries.items()]
    export = tmp_path / "user_rules.json"
    export.write_text(json.dumps({"mozart": rules, "grq": []}))
    joined = ("--rules", export, "--hysds-search", cluster.url, "--hysds-redis", cluster.redis_url)
    return lambda *more, **options: daemon(mozart_broker, *joined, *more, **options)
