import pytest

from tests.support.rig import Rig


@pytest.fixture
def rigs(ledger_url, clock):
    """Makes engines on one ledger, as restarts or replicas would. Every test that uses it runs on both ledgers."""
    made = []

    def make(*rules, **options):
        made.append(Rig(ledger_url, clock, rules, **options))
        return made[-1]

    yield make
    for each in made:
        each.ledger.close()


@pytest.fixture
def rig(rigs):
    return rigs()
