"""What one guarded job costs on PostgreSQL, for sizing a deployment."""

import time

import psycopg

from benchmarks.figures import Figure
from benchmarks.latency import call_times
from rules_engine.ledger import open_ledger
from rules_engine.ledger.pruning import prune
from tests.support import services
from tests.support.daemon import Daemon

JOBS = 4000


def _size(connection):
    query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    return float(connection.execute(query).fetchone()[0])


def sizing(seed, folder):
    with (
        services.empty_redis() as redis,
        services.postgresql() as server,
        services.fresh_database(server) as url,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        with Daemon(folder, redis, ledger_url=url) as daemon:
            empty = _size(connection)
            took = sum(map(sum, call_times(daemon, JOBS).values()))
        yield Figure("A guarded job's four calls in turn, PostgreSQL", took / JOBS * 1000, "ms")
        yield Figure("PostgreSQL's size for that job", (_size(connection) - empty) / JOBS / 1000, "KB", "small payload")
        with open_ledger(url, clock=lambda: time.time() + 10) as ledger:
            while prune(ledger, 1):
                pass
        connection.execute("VACUUM FULL")
        yield Figure("The same once it is pruned", (_size(connection) - empty) / JOBS / 1000, "KB")
