import time

import pytest

from rules_engine.ledger.holds import pause
from tests.console.served import Client, serving
from tests.support.clock import Clock
from tests.support.rig import Rig, rule


@pytest.fixture
def ledger_url(request, empty_ledger):
    """SQLite, unless the test asks for PostgreSQL by parameter."""
    return empty_ledger(getattr(request, "param", "sqlite"))


@pytest.fixture
def site(ledger_url):
    with serving(ledger_url) as daemon:
        yield daemon


@pytest.fixture
def rig(ledger_url):
    """Writes to the site's ledger, an hour in the past. Queue "q" is paused, so its retries stay to be seen."""
    made = Rig(ledger_url, Clock(time.time() - 3600), [rule("any", "boom", max_retries=1)])
    pause(made.ledger, "queue", "q", author="ops", reason="", seconds=None)
    with made.ledger:
        yield made


@pytest.fixture
def client(site):
    return Client(site.url).sign_in()
