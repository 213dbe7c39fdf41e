"""A real OpenSearch for tests and benchmarks, and indices laid out as HySDS lays them out."""

import json
import os
import shutil
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from rules_engine.matching.query import mapping
from tests.support.processes import free_port
from tests.support.servers import NotInstalledError, Server, find_program
from tests.support.services import _service

HEAP = "-Xms512m -Xmx512m"


class ServerError(Exception):
    def __init__(self, status, body):
        super().__init__(f"HTTP {status}: {body[:2000]}")
        self.status = status


def call(url, method="GET", body=None):
    """The server's JSON answer. A list is sent as one JSON value per line, and bytes as they are."""
    kind = "application/json" if isinstance(body, dict) else "application/x-ndjson"
    if isinstance(body, dict | list):
        body = "".join(json.dumps(line) + "\n" for line in (body if isinstance(body, list) else [body])).encode()
    request = urllib.request.Request(url, body, {"Content-Type": kind}, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
            return json.load(answer)
    except urllib.error.HTTPError as error:
        raise ServerError(error.code, error.read().decode()) from None


def hysds_index_body(shards=1):
    """The settings and mappings of a job status index."""
    keyword = {"type": "keyword", "ignore_above": mapping.KEYWORD_LIMIT}
    fields = {name: {"type": "object", "enabled": False} for name in mapping.NOT_INDEXED}
    for name, kind in mapping.DECLARED.items():
        fields[name] = dict(keyword) if kind == "keyword" else {"type": kind.value}
        if kind == "geo_shape":
            fields[name]["strategy"] = "recursive"
        if name in mapping.WITH_KEYWORD:
            fields[name]["fields"] = {"keyword": keyword}
        if name in mapping.COPIED:
            fields[name]["copy_to"] = [mapping.COPY_FIELD]
    mappings = {}
    for name, definition in fields.items():
        place = mappings
        for part in name.split("."):
            place = place.setdefault("properties", {}).setdefault(part, {})
        place.update(definition)
    analyzer = {"filter": ["lowercase", "word_delimiter"], "tokenizer": "keyword"}
    settings = {
        "number_of_shards": shards,
        "index": {"refresh_interval": "5s"},
        "analysis": {"analyzer": {"default": analyzer}},
    }
    return {"mappings": mappings, "settings": settings}


def create_hysds_index(url, name, *, shards=1, aliases=()):
    call(f"{url}/{name}", "PUT", hysds_index_body(shards) | {"aliases": {alias: {} for alias in aliases}})


def index_documents(url, name, documents):
    """Index status documents under their payload ids, and make them searchable."""
    lines = [line for document in documents for line in ({"index": {"_id": document["payload_id"]}}, document)]
    for start in range(0, len(lines), 2000):
        answer = call(f"{url}/{name}/_bulk", "POST", lines[start : start + 2000])
        if answer["errors"]:
            raise ServerError(400, str(next(item for item in answer["items"] if "error" in item["index"])))
    call(f"{url}/{name}/_refresh", "POST")


@contextmanager
def hysds_index(url, documents=(), *, shards=1):
    """The name of a new index that holds `documents`. It is deleted afterwards."""
    name = f"test-{uuid.uuid4().hex}"
    create_hysds_index(url, name, shards=shards)
    try:
        index_documents(url, name, documents)
        yield name
    finally:
        call(f"{url}/{name}", "DELETE")


class OpenSearch(Server):
    """A private server from a local install: OPENSEARCH_HOME, or the one that `.ci/run` makes."""

    def __init__(self):
        prefix = Path(os.environ.get("OPENSEARCH_HOME") or Path.home() / ".cache/rules-engine/opensearch")
        installed = next((home for home in (prefix / "libexec/opensearch", prefix) if (home / "lib").is_dir()), None)
        if not installed:
            raise NotInstalledError("OpenSearch was not found: set OPENSEARCH_HOME or RULES_ENGINE_TEST_OPENSEARCH")
        java_home = os.environ.get("JAVA_HOME") or find_program("java", "default-jre-headless").resolve().parents[1]
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        # A copy, because the server refuses to run as root and another user may not reach the installed one.
        self.home = shutil.copytree(installed, self.folder / "home")
        for name in ("plugins", "logs"):
            (self.home / name).mkdir(exist_ok=True)
        settings = {
            "network.host": "127.0.0.1",
            "discovery.type": "single-node",
            "http.port": self.port,
            "transport.port": free_port(),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (self.home / "config/opensearch.yml").write_text(json.dumps(settings, indent=1))
        for path in self.folder.rglob("*"):
            self._hand_over(path)
        self.env |= {
            "OPENSEARCH_HOME": self.home,
            "OPENSEARCH_PATH_CONF": self.home / "config",
            "OPENSEARCH_JAVA_HOME": java_home,
            "OPENSEARCH_JAVA_OPTS": os.environ.get("OPENSEARCH_JAVA_OPTS", HEAP),
            "OPENSEARCH_TMPDIR": self.folder,
        }

    def _launch(self):
        return self._spawn(self.home / "bin/opensearch")

    def _ready(self):
        try:
            return call(f"{self.url}/_cluster/health?wait_for_status=yellow")
        except (OSError, ServerError):
            return False


def opensearch():
    """A context manager for a server's URL: the one named in the environment, a container, or a local install."""
    container = ("opensearchproject/opensearch:2.19.1", 9200, "http://{}", "] started")
    settings = {"discovery.type": "single-node", "DISABLE_SECURITY_PLUGIN": "true", "OPENSEARCH_JAVA_OPTS": HEAP}
    return _service("RULES_ENGINE_TEST_OPENSEARCH", OpenSearch, *container, **settings)


@pytest.fixture(scope="session")
def opensearch_url():
    with opensearch() as url:
        yield url
