import pytest

from tests.windows.nights import Watched, at


@pytest.fixture
def ledger_url(request, tmp_path):
    """SQLite, unless the test asks for both with `on_both_ledgers`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path / 'ledger.db'}"
    return request.getfixturevalue("postgres_url")


def pytest_generate_tests(metafunc):
    if "on_both_ledgers" in metafunc.fixturenames:
        metafunc.parametrize("ledger_url", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def on_both_ledgers(ledger_url):
    return ledger_url


@pytest.fixture
def rigs(ledger_url, clock):
    """Makes engines on one ledger, as restarts or replicas would. The clock starts at the opening on 4 January."""
    clock.now, made = at("2027-01-04 22:00"), []

    def make(*rules, **options):
        made.append(Watched(ledger_url, clock, rules, **options))
        return made[-1]

    yield make
    for each in made:
        each.ledger.close()


@pytest.fixture
def rig(rigs):
    return rigs()
