"""Other tests prove nothing unless these faults are real and these fixtures are clean."""

import os
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import kombu
import psycopg
import pytest
import redis

from tests.support import services
from tests.support.certificates import Certificates
from tests.support.daemon import JobQueue
from tests.support.processes import Process, environment, free_port, listening, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import PostgreSQL, RabbitMQ, Redis

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


def test_a_process_that_dies_early_shows_its_log(tmp_path):
    with (
        Process(["sh", "-c", "echo no such flag; exit 3"], tmp_path / "log") as process,
        pytest.raises(RuntimeError, match=r"(?s)status 3.*no such flag"),
    ):
        process.wait_until(lambda: False)


def test_a_frozen_process_answers_only_once_thawed():
    with Redis() as server, socket.create_connection(("127.0.0.1", server.port), timeout=0.2) as client:
        server.process.freeze()
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        client.sendall(b"PING\r\n")
        with pytest.raises(TimeoutError):
            client.recv(7)
        server.process.thaw()
        client.settimeout(30)
        assert client.recv(7) == b"+PONG\r\n"


@pytest.mark.parametrize("frozen", [False, True])
def test_grandchildren_die_with_a_test_run_that_is_killed(tmp_path, frozen):
    port = free_port()
    script = f"""
import os, sys
from tests.support.processes import Process, listening
child = Process(["sh", "-c", '"$0" -m http.server -b 127.0.0.1 {port} & wait', sys.executable], "log")
child.wait_until(lambda: listening({port}))
if {frozen}:
    child.freeze()
os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment({"PYTHONPATH": ROOT}))
    assert done.returncode == -signal.SIGKILL
    wait_until(lambda: not listening(port), what="the grandchild to die")


def test_proxy_cuts_refuses_swallows_and_heals(redis_url):
    def connect():
        return socket.create_connection(("127.0.0.1", proxy.port), timeout=30)

    def ping(client):
        client.sendall(b"PING\r\n")
        return client.recv(7)

    with Proxy(redis_url) as proxy:
        with connect() as client:
            assert ping(client) == b"+PONG\r\n"
            proxy.black_hole()
            client.settimeout(0.2)
            with pytest.raises(TimeoutError):
                ping(client)
            proxy.heal()
            client.settimeout(30)
            assert client.recv(7) == b"+PONG\r\n"
            proxy.cut()
            assert client.recv(7) == b""
        proxy.refuse()
        with pytest.raises(ConnectionRefusedError):
            connect()
        proxy.heal()
        assert redis.Redis.from_url(proxy.url).ping()


def test_job_queue_keeps_bodies_and_priorities(broker_url, unique):
    with Proxy(broker_url) as proxy, JobQueue(proxy.url, unique()) as jobs:
        assert jobs.get(timeout=0) is None
        jobs.put({"priority": 0}, 0)
        jobs.put_many([{"priority": 9}] * 2, 9)
        assert len(jobs) == 3
        taken = [body["priority"] for body in [jobs.get(), *jobs.drain()]]
    assert taken == ([0, 9, 9] if broker_url.startswith("redis") else [9, 9, 0])


def test_a_named_redis_lends_only_empty_databases(monkeypatch):
    with Redis(durable=False) as server:
        monkeypatch.setenv("RULES_ENGINE_TEST_REDIS", server.url)
        theirs = redis.Redis(host="127.0.0.1", port=server.port, db=1)
        theirs.set("precious", 1)
        with services.empty_redis() as first, services.empty_redis() as second:
            assert (first[-2:], second[-2:]) == ("/2", "/3")
            redis.Redis.from_url(first).set("litter", 1)
        assert list(theirs.info("keyspace")) == ["db1"]


def test_a_fresh_database_is_dropped_even_while_in_use(postgres_server_url):
    with services.fresh_database(postgres_server_url) as url:
        connection = psycopg.connect(url)
    connection.close()
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(url)


def test_redis_keeps_data_through_a_kill(certificates):
    with Redis(tls=certificates) as server:
        redis.Redis.from_url(server.url, ssl_ca_certs=certificates.ca).set("kept", "yes")
        server.kill()
        assert not listening(server.port)
        server.start().restart()
        assert redis.Redis.from_url(server.url, ssl_ca_certs=certificates.ca).get("kept") == b"yes"
    assert not server.folder.exists()


def test_postgresql_keeps_data_through_a_kill(certificates):
    with PostgreSQL(tls=certificates) as server:
        url = f"{server.url}?sslmode=verify-full&sslrootcert={certificates.ca}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 42")
            server.kill()
            with pytest.raises(psycopg.OperationalError):
                connection.execute("SELECT 1")
        server.start().restart()
        assert "automatic recovery" in server.log
        with psycopg.connect(url) as connection:
            assert connection.execute("SELECT * FROM kept").fetchall() == [(42,)]


def test_rabbitmq_blocks_publishers_and_keeps_data_through_a_kill(certificates):
    trust = {"ca_certs": str(certificates.ca), "cert_reqs": ssl.CERT_REQUIRED, "server_hostname": "localhost"}
    with RabbitMQ(tls=certificates) as server:
        with kombu.Connection(server.url, ssl=trust, transport_options={"confirm_publish": True}) as connection:
            queue = connection.SimpleQueue("kept")
            server.raise_alarm()
            with pytest.raises(TimeoutError):
                queue.put("held up", timeout=1)
            server.clear_alarm()
            connection.drain_events(timeout=30)
        with kombu.Connection(server.url, ssl=trust, transport_options={"confirm_publish": True}) as connection:
            connection.SimpleQueue("kept").put("confirmed")
        server.kill()
        server.start().restart()
        with kombu.Connection(server.url, ssl=trust) as connection:
            queue = connection.SimpleQueue("kept")
            assert [queue.get(timeout=30).payload for _ in range(2)] == ["held up", "confirmed"]


@pytest.mark.parametrize(("ci", "outcome"), [(None, "2 skipped"), ("true", "1 failed, 1 error")])
def test_a_missing_program_skips_except_in_ci(tmp_path, ci, outcome):
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "from tests.support.servers import find_program\n"
        "@pytest.fixture\n"
        "def server(): find_program('absent-server', 'its-package')\n"
        "def test_fixture(server): pass\n"
        "def test_body(): find_program('absent-server', 'its-package')\n"
        "@pytest.mark.soak\n"
        "def test_long(): pass\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-ra"],
        cwd=tmp_path,
        env=environment({"CI": ci, "PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}),
        capture_output=True,
        text=True,
    )
    assert outcome in done.stdout.replace("1 deselected, ", "")
    assert "1 deselected" in done.stdout
    assert "install its-package" in done.stdout
