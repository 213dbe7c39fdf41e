"""Fixtures over tests/support. docs/testing.md describes them."""

import itertools
import os
from contextlib import ExitStack

import pytest

from tests.support import services
from tests.support.clock import Clock
from tests.support.daemon import Daemon
from tests.support.rig import Rig
from tests.support.servers import NotInstalledError

pytest_plugins = ["tests.support.opensearch"]


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: too long for `make test`; run by `make soak`")


def pytest_collection_modifyitems(config, items):
    if "soak" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A missing program skips the test on a laptop. In CI it fails, so that green means everything ran."""
    try:
        return (yield)
    except NotInstalledError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def shared_brokers():
    """Lets `unique` tidy up on RabbitMQ without being the reason that one is started."""
    return []


@pytest.fixture(scope="session")
def rabbitmq_url(shared_brokers):
    with services.rabbitmq() as url:
        shared_brokers.append(url)
        yield url


@pytest.fixture
def redis_url():
    with services.empty_redis() as url:
        yield url


@pytest.fixture(scope="session")
def postgres_server_url():
    with services.postgresql() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server_url):
    with services.fresh_database(postgres_server_url) as url:
        yield url


@pytest.fixture(params=["rabbitmq", "redis"])
def broker_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def empty_ledger(request, tmp_path):
    """`empty_ledger("sqlite")` or `empty_ledger("postgresql")` is a URL. PostgreSQL is only needed if asked for."""
    return lambda kind: (
        f"sqlite:///{tmp_path / 'ledger.db'}" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    )


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger_url(request, empty_ledger):
    return empty_ledger(request.param)


@pytest.fixture
def rig_class():
    """A folder's conftest may give a subclass instead."""
    return Rig


@pytest.fixture
def rigs(rig_class, ledger_url, clock):
    """Makes engines on one ledger, as restarts or replicas would."""
    made = []

    def make(*rules, **options):
        made.append(rig_class(ledger_url, clock, rules, **options))
        return made[-1]

    yield make
    for each in made:
        each.ledger.close()


@pytest.fixture
def rig(rigs):
    return rigs()


@pytest.fixture
def unique(shared_brokers):
    """`unique("jobs")` is a queue name that no other test has. The queue is deleted afterwards."""
    names = []

    def name(prefix="test"):
        names.append(services.unique_name(prefix))
        return names[-1]

    yield name
    for url in shared_brokers if names else []:
        services.delete_queues(url, names)


@pytest.fixture
def daemon(tmp_path, unique):
    """`daemon(broker_url, *extra_args, **options)` is a Daemon that is ready, or with `start=False` not yet started."""
    numbers = itertools.count(1)
    with ExitStack() as cleanup:

        def make(broker_url, *extra_args, start=True, events_queue=None, **options):
            folder = tmp_path / f"daemon-{next(numbers)}"
            made = Daemon(folder, broker_url, *extra_args, events_queue=events_queue or unique("events"), **options)
            cleanup.callback(lambda: print(f"--- end of {made.log_path} ---\n{made.log[-6000:]}"))
            cleanup.callback(made.kill)
            return made.start() if start else made

        yield make


@pytest.fixture(autouse=True, scope="session")
def private_spool(tmp_path_factory):
    """No test's worker may write to the user's home, or leave a process behind to deliver its reports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("RULES_ENGINE_LINGER", "0")
        yield
