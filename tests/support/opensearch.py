"""A real OpenSearch for tests and benchmarks, and indices laid out as HySDS lays them out."""

import json
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from rules_engine.matching.query import mapping

IMAGE = "opensearchproject/opensearch:2.19.1"
JAVA_OPTIONS = "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1"
START_SECONDS = 150


class NoOpenSearch(Exception):
    """Nothing on this machine can provide a server."""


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


def _installed_home():
    prefix = Path(os.environ.get("OPENSEARCH_HOME") or Path.home() / ".cache/rules-engine/opensearch")
    return next((home for home in (prefix / "libexec/opensearch", prefix) if (home / "lib").is_dir()), None)


def _docker_answers():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _wait_until_ready(url, has_exited=lambda: False):
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and not has_exited():
        try:
            call(f"{url}/_cluster/health?wait_for_status=yellow")
        except (OSError, ServerError):
            time.sleep(0.2)
        else:
            return True
    return False


@contextmanager
def _container():
    from testcontainers.core.container import DockerContainer

    settings = {
        "discovery.type": "single-node",
        "DISABLE_SECURITY_PLUGIN": "true",
        "OPENSEARCH_JAVA_OPTS": JAVA_OPTIONS,
    }
    with DockerContainer(IMAGE, env=settings, ports=[9200]) as container:
        url = f"http://{container.get_container_host_ip()}:{container.get_exposed_port(9200)}"
        if not _wait_until_ready(url):
            raise RuntimeError(f"OpenSearch did not start: {container.get_logs()}")
        yield url


@contextmanager
def local_opensearch(installed):
    """A private server on loopback, as its URL and its process."""
    with tempfile.TemporaryDirectory(prefix="opensearch-") as folder:
        # A copy, because the server refuses to run as root and another user may not reach the installed one.
        home = Path(shutil.copytree(installed, Path(folder, "home")))
        for name in ("plugins", "logs", "tmp"):
            (home / name).mkdir(exist_ok=True)
        http_port, transport_port = _free_ports(2)
        settings = {
            "network.host": "127.0.0.1",
            "discovery.type": "single-node",
            "http.port": http_port,
            "transport.port": transport_port,
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (home / "config/opensearch.yml").write_text(json.dumps(settings, indent=1))
        account = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (Path(folder), *Path(folder).rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        environment = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_OPTS": JAVA_OPTIONS,
            "OPENSEARCH_TMPDIR": str(home / "tmp"),
        }
        if java := shutil.which("java"):
            environment["OPENSEARCH_JAVA_HOME"] = os.environ.get("JAVA_HOME") or str(Path(java).resolve().parents[1])
        url, log = f"http://127.0.0.1:{http_port}", home / "logs/console.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [home / "bin/opensearch"], cwd=home, env=environment, stdout=output, stderr=output, **account
            )
        try:
            if not _wait_until_ready(url, lambda: process.poll() is not None):
                raise RuntimeError(f"OpenSearch did not start:\n{log.read_text()[-4000:]}")
            yield url, process
        finally:
            process.kill()
            process.wait()


@contextmanager
def opensearch():
    """The URL of a server: the one named in the environment, a container, or a local install."""
    if url := os.environ.get("RULES_ENGINE_TEST_OPENSEARCH"):
        yield url.rstrip("/")
    elif _docker_answers():
        with _container() as url:
            yield url
    elif installed := _installed_home():
        with local_opensearch(installed) as (url, _):
            yield url
    else:
        raise NoOpenSearch("no OpenSearch: set RULES_ENGINE_TEST_OPENSEARCH or OPENSEARCH_HOME, or start Docker")


@pytest.fixture(scope="session")
def opensearch_url():
    try:
        with opensearch() as url:
            yield url
    except NoOpenSearch as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
