"""Mozart's indices and Redis, with stand-ins for what its workers, Logstash and Figaro do to them."""

import copy
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgpack
import redis

from benchmarks.hysds_failures import documents
from tests.support.opensearch import ServerError, call, create_hysds_index

_TEMPLATE = next(each for each in documents(200, 1) if each["error"] == "Got non-zero exit code: 137")
GUARDED = {"pre": ["rules_engine.hysds.start"], "post": ["rules_engine.hysds.publish"], "disable_post_builtins": True}
OLD_INDEX = "job_status-2027.01.01"
STAND_IN = Path(__file__).with_name("stand_in")


def stamp(moment=None):
    return datetime.fromtimestamp(time.time() if moment is None else moment, UTC).isoformat().replace("+00:00", "Z")


def new_job(queue="jobs", *, spec=None, **changes):
    job = copy.deepcopy(_TEMPLATE["job"])
    job.pop("retry_count", None)
    payload_id, name = str(uuid.uuid4()), f"job-ingest-{uuid.uuid4().hex}"
    job |= {"job_id": name, "task_id": str(uuid.uuid4()), "priority": 3, "tag": "nightly", **changes}
    job["params"] |= {"scale": 1.0, "count": 2**62, "site": "Zürich \U0001f6f0", "job_specification": spec or {}}
    job["job_info"] |= {"id": name, "job_queue": queue, "index": OLD_INDEX, "time_limit": 900, "soft_time_limit": 600}
    job["job_info"]["job_payload"]["payload_task_id"] = payload_id
    return job


def payload_id(job):
    return job["job_info"]["job_payload"]["payload_task_id"]


def status_of(job, status, *, at=None, **more):
    document = {"resource": "job", "status": status, "uuid": job["task_id"], "payload_id": payload_id(job)}
    if status == "job-failed":
        document |= {key: _TEMPLATE[key] for key in ("error", "short_error", "traceback")}
    if status == "job-offline":
        document["short_error"] = "worker-offline"
    return document | {"type": job["type"], "job": copy.deepcopy(job), "@timestamp": stamp(at), **more}


def filtered(document):
    """As Logstash's filters leave it."""
    document = copy.deepcopy(document)
    if document["status"] == "job-failed":
        info = document["job"]["job_info"]
        document["original_index"], info["index"] = info["index"], "job_failed"
    return document


class Cluster:
    """Index names get a prefix, so that tests can share a server. Nothing is searchable until `refresh`."""

    def __init__(self, server_url, redis_url):
        self.server_url, self.redis_url = server_url, redis_url
        self.prefix = f"test-{uuid.uuid4().hex[:12]}-"
        self.alias = f"{self.prefix}current"
        self.url = f"{server_url}/{self.alias}"
        self.redis = redis.Redis.from_url(redis_url)
        self._indices = set()
        for name in ("job_failed", OLD_INDEX):
            self.index_url(name)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        call(f"{self.server_url}/{','.join(self.prefix + name for name in self._indices)}", "DELETE")
        self.redis.close()

    def index_url(self, name):
        if name not in self._indices:
            create_hysds_index(self.server_url, self.prefix + name, aliases=[self.alias])
            call(f"{self.server_url}/{self.prefix}{name}/_settings", "PUT", {"refresh_interval": -1})
            self._indices.add(name)
        return f"{self.server_url}/{self.prefix}{name}"

    def log(self, job, status, **more):
        """What a worker does. Returns the document as Logstash would push it."""
        document = status_of(job, status, **more)
        self.redis.set(f"hysds-job-status-{job['task_id']}", status)
        self.redis.rpush("logstash", msgpack.dumps(document))
        return filtered(document)

    def backlog(self):
        return [msgpack.loads(packed) for packed in self.redis.lrange("logstash", 0, -1)]

    def run_logstash(self, *, refresh=True):
        while packed := self.redis.lpop("logstash"):
            document = filtered(msgpack.loads(packed))
            self.put(document)
            if "original_index" in document:
                self.remove(document["payload_id"], document["original_index"])
        if refresh:
            self.refresh()

    def put(self, document):
        call(f"{self.index_url(document['job']['job_info']['index'])}/_doc/{document['payload_id']}", "PUT", document)

    def remove(self, document_id, *names):
        for name in names or self._indices:
            with suppress(ServerError):
                call(f"{self.index_url(name)}/_doc/{document_id}", "DELETE")

    def refresh(self):
        call(f"{self.url}/_refresh?ignore_unavailable=true", "POST")

    def happen(self, job, *statuses, **more):
        """Log and index each status, and return the last document."""
        logged = [self.log(job, status, **more) for status in statuses]
        self.run_logstash()
        return logged[-1]

    def retry_in_figaro(self, job):
        self.redis.set(f"hysds-revoked-task-{job['task_id']}", "FAILURE")
        self.remove(payload_id(job))
        retried = job | {"task_id": str(uuid.uuid4()), "retry_count": job.get("retry_count", 0) + 1}
        self.log(retried, "job-queued")
        return retried

    def figaro(self, job):
        """The status and retry count of each document that the page shows for this job."""
        self.run_logstash()
        found = call(f"{self.url}/_search?ignore_unavailable=true&q=payload_id:%22{payload_id(job)}%22")["hits"]["hits"]
        return sorted((hit["_source"]["status"], hit["_source"]["job"].get("retry_count", 0)) for hit in found)


class Memory(dict):
    """Where a follower keeps its position."""

    recall = dict.get
    keep = dict.__setitem__
