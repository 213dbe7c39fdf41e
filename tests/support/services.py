"""Where a test's broker or database comes from: a variable, else a container, else a private server."""

import functools
import os
import uuid
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import kombu
import redis

from tests.support.processes import wait_until
from tests.support.servers import PostgreSQL, RabbitMQ, Redis


def unique_name(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


@functools.cache
def docker_answers():
    try:
        import docker
    except ImportError:
        return False
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def _container(image, port, url, ready, **env):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image, env=env, ports=[port]).waiting_for(LogMessageWaitStrategy(ready))
    with container:
        yield url.format(f"{container.get_container_host_ip()}:{container.get_exposed_port(port)}")


@contextmanager
def _service(variable, private, *container, **container_env):
    if url := os.environ.get(variable):
        yield url
    elif docker_answers():
        with _container(*container, **container_env) as url:
            yield url
    else:
        with private() as server:
            yield server.url


def rabbitmq():
    """A context manager for the URL of a RabbitMQ that others may be using too."""
    container = ("rabbitmq:3.13", 5672, "amqp://guest:guest@{}//", "Server startup complete")
    return _service("RULES_ENGINE_TEST_RABBITMQ", RabbitMQ, *container)


def postgresql():
    """A context manager for the URL of a PostgreSQL server. Give it to `fresh_database`."""
    container = (
        "postgres:15",
        5432,
        "postgresql://postgres@{}/postgres",
        r"(?s)init process complete.*ready to accept",
    )
    return _service("RULES_ENGINE_TEST_POSTGRESQL", PostgreSQL, *container, POSTGRES_HOST_AUTH_METHOD="trust")


@contextmanager
def empty_redis():
    """The URL of an empty Redis database that nobody else is using."""
    container = ("redis:7", 6379, "redis://{}/0", "Ready to accept connections")
    variable = "RULES_ENGINE_TEST_REDIS"
    with _service(variable, lambda: Redis(durable=False), *container) as url:
        if os.environ.get(variable):
            with _borrowed_database(url) as borrowed:
                yield borrowed
        else:
            yield url


@contextmanager
def _borrowed_database(server_url):
    """Lock one of databases 1 to 15. One that holds keys is someone's, and is never taken or flushed."""

    def database(number):
        return urlsplit(server_url)._replace(path=f"/{number}").geturl()

    def borrow():
        for number in range(1, 16):
            lock = locks.lock(f"rules-engine-test:{number}", timeout=3600)
            if lock.acquire(blocking=False):
                if f"db{number}" not in locks.info("keyspace"):
                    return database(number), lock
                lock.release()
        return None

    with redis.Redis.from_url(database(0)) as locks:
        url, lock = wait_until(borrow, what="an empty Redis database among 1 to 15")
        try:
            yield url
        finally:
            with redis.Redis.from_url(url) as client:
                client.flushdb()
            lock.release()


@contextmanager
def fresh_database(server_url):
    """The URL of a new PostgreSQL database, dropped afterwards."""
    import psycopg

    def execute(statement):
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(statement)

    name = unique_name("rules-engine-test")
    execute(f'CREATE DATABASE "{name}"')
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')


def delete_queues(rabbitmq_url, names):
    """Also deletes exchanges of those names, which Celery declares beside its queues."""
    with kombu.Connection(rabbitmq_url) as connection:
        for name in names:
            connection.default_channel.queue_delete(name)
            connection.default_channel.exchange_delete(name)
