import pytest

from tests.windows.nights import Watched, at


@pytest.fixture
def ledger_url(request, empty_ledger):
    """SQLite, unless the test asks for both with `on_both_ledgers`."""
    return empty_ledger(getattr(request, "param", "sqlite"))


def pytest_generate_tests(metafunc):
    if "on_both_ledgers" in metafunc.fixturenames:
        metafunc.parametrize("ledger_url", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def on_both_ledgers(ledger_url):
    return ledger_url


@pytest.fixture
def rig_class(clock):
    """An engine with a window, on a clock that starts at the opening on 4 January."""
    clock.now = at("2027-01-04 22:00")
    return Watched
