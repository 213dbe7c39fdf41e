import os

import pytest

from rules_engine.worker import Client
from tests.worker.scripted_engine import ScriptedEngine


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("RULES_ENGINE_") and "_TEST_" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RULES_ENGINE_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("RULES_ENGINE_LINGER", "0")


@pytest.fixture
def engine(monkeypatch):
    with ScriptedEngine() as scripted:
        monkeypatch.setenv("RULES_ENGINE_URL", scripted.url)
        yield scripted


@pytest.fixture
def make_client():
    made = []

    def make(*arguments, **options):
        made.append(Client(*arguments, **options))
        return made[-1]

    yield make
    for client in made:
        client.close()


@pytest.fixture
def client(engine, make_client):
    return make_client(token="secret")
