"""Write synthetic HySDS job status documents, one JSON object per line.

    python -m benchmarks.hysds_failures COUNT --seed N > failures.jsonl

The same COUNT and seed give the same documents. Every host, id and account is invented.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

Doc = dict[str, Any]


class Family(NamedTuple):
    """One way a job ends. `weight` is its number of documents in every 200."""

    weight: int
    exception: str
    error: str
    exit_code: int | None = 1  # None: the worker never reported one
    status: str = "job-failed"
    cause: str = ""  # appears in the traceback only
    note: str = ""  # appears in job.params and job.context only, which are not indexed

    @property
    def label(self) -> str:
        """A name that no other family has."""
        exception = self.exception.rpartition(".")[2]
        return " | ".join(part for part in (exception or self.status, self.error, self.cause, self.note) if part)


F = Family
HTTP = "requests.exceptions.HTTPError"
BOTO = "botocore.exceptions.ClientError"
NOTEBOOK = "papermill.exceptions.PapermillExecutionError"
CELL = "\n" + "-" * 75 + '\nException encountered at "In [{n}]":\nCell In[{n}], line {n}\n----> run("{granule}")\n\n'
EXIT_WEIGHTS = {1: 9, 2: 2, 12: 2, 125: 4, 127: 2, 137: 4, 139: 2, 143: 5, 255: 3, -9: 1, -1: 1}

FAMILIES = [
    # Exit codes, some with the real reason in the traceback or in the parameters.
    *(F(w, "RuntimeError", f"Got non-zero exit code: {code}", code) for code, w in EXIT_WEIGHTS.items()),
    F(2, "RuntimeError", "Got non-zero exit code: 1", cause="OSError: [Errno 28] No space left on device: '{path}'"),
    F(2, "RuntimeError", "Got non-zero exit code: 2", 2, cause=HTTP + ": 502 Server Error: Bad Gateway for url: {url}"),
    F(2, "RuntimeError", "Got non-zero exit code: 3", 3, note="resubmitted after Client Error and expired credentials"),
    F(
        2,
        "ValueError",
        "Unknown polarization for {granule}",
        note="SoftTimeLimitExceeded, Failed to download, zeppelin",
    ),
    F(2, "RuntimeError", "PGE {granule} finished with exit code 1 after {n} steps"),
    F(2, "subprocess.CalledProcessError", "Command '['gdal_translate', '{path}']' returned non-zero exit status 1."),
    F(2, "subprocess.CalledProcessError", "Command 'unzip {path}' died with <Signals.SIGKILL: 9>.", 137),
    F(2, "RuntimeError", "The called process error log is at {path}"),
    # HTTP.
    F(2, HTTP, "401 Client Error: Unauthorized for url: {url}"),
    F(2, HTTP, "403 Client Error: Forbidden for url: {url}"),
    F(3, HTTP, "404 Client Error: Not Found for url: {url}"),
    F(5, HTTP, "429 Client Error: Too Many Requests for url: {url}"),
    F(2, HTTP, "500 Server Error: Internal Server Error for url: {url}"),
    F(4, HTTP, "503 Server Error: Service Unavailable for url: {url}"),
    F(2, HTTP, "504 Server Error: Gateway Time-out for url: {url}"),
    F(2, "urllib.error.HTTPError", "HTTP Error 429: Too Many Requests ({host})"),
    F(2, "RuntimeError", "Catalog reported an error: client {hex} has too many open requests"),
    F(1, "RuntimeError", "Reply from {host} was not understood by the client.\nError code {big}"),
    # Object storage and credentials.
    F(
        3,
        BOTO,
        "An error occurred (SlowDown) when calling the PutObject operation "
        "(reached max retries: {n}): Please reduce your request rate.",
    ),
    F(2, BOTO, "An error occurred (AccessDenied) when calling the GetObject operation: Access Denied: {s3}"),
    F(2, BOTO, "An error occurred (404) when calling the HeadObject operation: Not Found: {s3}"),
    F(1, BOTO, "An error occurred (InternalServerError) when calling the Query operation: request {hex}"),
    F(4, "botocore.exceptions.EndpointConnectionError", 'Could not connect to the endpoint URL: "{url}"'),
    F(1, "botocore.exceptions.ConnectTimeoutError", 'Connect timeout on endpoint URL: "{url}"'),
    F(2, "botocore.exceptions.NoCredentialsError", "Unable to locate credentials"),
    F(1, "KeyError", "'s3_credentials_{n}'"),
    F(2, "RuntimeError", "Credential {hex} for {host} has expired: NoCredentialsError"),
    # Network.
    F(
        2,
        "requests.exceptions.ConnectionError",
        "HTTPSConnectionPool(host='{host}', port=443): Max retries exceeded "
        "with url: /search/granules.umm_json?id={granule} (Caused by NewConnectionError('<urllib3.connection."
        "HTTPSConnection object at 0x7f{hex}>: Failed to establish a new connection: [Errno 111] Connection refused'))",
    ),
    F(
        2,
        "requests.exceptions.ReadTimeout",
        "HTTPSConnectionPool(host='{host}', port=443): Read timed out. (read timeout={n})",
    ),
    F(2, "ConnectionResetError", "[Errno 104] Connection reset by peer: {ip}:{big}"),
    F(1, "ssl.SSLError", "[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed for {host} (_ssl.c:{n})"),
    F(1, "OSError", "Could not connect to database at {host}:5432"),
    # Downloads and container images.
    F(5, "RuntimeError", "Failed to download {s3}: Connection broken: IncompleteRead({big} bytes read)\n{frames}"),
    F(2, "RuntimeError", "Failed to download {url}: 404 Client Error: Not Found"),
    F(2, "RuntimeError", "Failed to download image {s3}:\n[Errno 11] Resource temporarily unavailable"),
    F(1, "RuntimeError", "Failed to download image {s3}:\n[Errno 11] Resource temporarily unavailable\n"),
    F(2, "RuntimeError", "Download failed to complete for {granule}"),
    F(1, "RuntimeError", "Step failed_to_download_orbit stopped at file {n}"),
    F(2, "RuntimeError", "Failed to upload {path} to {s3}"),
    F(
        2,
        "RuntimeError",
        "Failed to load image /data/work/cache/{hex}.tar.gz (pge:v{n}): write /blobs/{hex}: no space left on device\n",
    ),
    F(1, "RuntimeError", "Failed to load image /data/work/cache/{hex}.tar.gz (pge:v{n}): unexpected EOF\n"),
    # Time limits and lost workers.
    F(5, "billiard.exceptions.SoftTimeLimitExceeded", "SoftTimeLimitExceeded()", 143),
    F(3, "billiard.exceptions.TimeLimitExceeded", "TimeLimitExceeded({big},)", None),
    F(
        2,
        "billiard.exceptions.WorkerLostError",
        "WorkerLostError('Worker exited prematurely: signal 9 (SIGKILL) Job: {n}.')",
        None,
    ),
    F(2, "RuntimeError", "Soft time limit ({big}s) exceeded for {granule}"),
    # Notebooks and science code.
    F(2, NOTEBOOK, CELL + "KeyError: 'result'\n\n"),
    F(1, NOTEBOOK, CELL + "KeyError: 'results'\n\n"),
    F(2, NOTEBOOK, CELL + "TypeError: 'NoneType' object is not subscriptable\n\n"),
    F(2, "RuntimeError", "Kernel died before replying to kernel_info\n"),
    F(1, "RuntimeError", "Kernel didn't respond in {n} seconds"),
    F(2, "SystemError", "<built-in function wrapper_GDALWarpDestName> returned NULL while staging {path}"),
    F(1, "TypeError", "in method 'wrapper_GDALWarpDestDS', argument {n} of type 'GDALDatasetShadow *'"),
    F(
        2,
        "MemoryError",
        "Unable to allocate {n}.{n} GiB for an array with shape ({big}, {big}) and data type complex64",
    ),
    F(1, "RuntimeError", "CUDA out of memory on GPU0: tried to allocate {n}MiB"),
    F(2, "OSError", "[Errno 28] No space left on device: '{path}'"),
    # Permanent errors.
    F(2, "FileNotFoundError", "[Errno 2] No such file or directory: '{path}'"),
    F(2, "PermissionError", "[Errno 13] Permission denied: '{path}'"),
    F(1, "ModuleNotFoundError", "No module named 'isce3.v{n}'"),
    F(1, "ZeroDivisionError", "float division by zero"),
    F(2, "json.decoder.JSONDecodeError", "Expecting value: line {n} column {n} (char {big})"),
    F(2, "ValueError", "Invalid bounding box [-{n}.5, {n}.25] for tile T{n}SLT in EPSG:4326"),
    F(2, "hysds.dataset_ingest.NoClobberException", "Destination, {s3}, already exists and no-clobber is set"),
    F(2, "RuntimeError", "md5sum mismatch for {granule}.h5: expected {hex}, got {hex}"),
    F(
        2,
        "yamale.YamaleError",
        "Error validating RunConfig.yaml\n\tinput_file_path: Required field missing\n"
        "\tmax_workers: '{n}x' is not a int.\r\n",
    ),
    # Possessives, letter-digit runs and non-ASCII text.
    F(2, "RuntimeError", "The worker's scratch disk can't hold the granule's {n} bursts"),
    F(1, "RuntimeError", "The workers' queue isn't draining; PGE'S lock is {n}s old"),
    F(1, "RuntimeError", "The worker’s cache “{granule}” is stale — rebuild it"),  # noqa: RUF001
    F(2, "UnicodeDecodeError", "'utf-8' codec can't decode byte 0xe9 in position {big}: invalid continuation byte"),
    F(2, "RuntimeError", "Échec du téléchargement de {granule}: délai dépassé (Größe {n} µm, 45°N)"),
    F(1, "RuntimeError", "下载失败: 连接超时 {host} 🚀 ошибка Сервера {n}"),
    F(1, "RuntimeError", "No DEM tile for İZMİR or ΒΟΛΟΣ within {n}km²"),
    # Long errors: on either side of 256 characters, and 30 KB or more.
    F(1, "RuntimeError", "Missing ancillary inputs: {fill230}"),
    F(1, "RuntimeError", "Missing ancillary inputs:  {fill230}"),
    F(2, "RuntimeError", "SciFlo step run_pge failed:\n{log}"),
    F(2, "RuntimeError", "Got non-zero exit code: 1", cause="{log}\nFATAL: phase unwrapping did not converge"),
    # Not failures.
    F(14, "", "Received worker-offline event during job execution.", None, "job-offline"),
    F(6, "", "", 0, "job-completed"),
]

JOB_TYPES = [
    "SCIFLO_L2_RTC_S1",
    "SCIFLO_L2_CSLC_S1",
    "SCIFLO_L3_DSWx_HLS",
    "SCIFLO_L3_DISP_S1",
    "SCIFLO_L3_DISP_S1_hist",
    "slc_download",
    "hls_query",
    "send_notify_msg",
    "notebook-pge",
]
QUEUES = [
    "job_worker-small",
    "job_worker-large",
    "job_worker-gpu",
    "sciflo-l2_rtc_s1",
    "sciflo-l3_disp_s1",
    "data_download",
    "system-jobs-queue",
]
INSTANCES = [("t3.medium", 2), ("c5.2xlarge", 8), ("c6i.4xlarge", 16), ("r5.4xlarge", 16), ("g4dn.xlarge", 4)]
MODULES = [
    "hysds/job_worker",
    "hysds/localize",
    "osaka/main",
    "sciflo/grid/executor",
    "pcm/stage_inputs",
    "pcm/run_pge",
]
CALLS = ["run_job", "stage_file", "execute", "get_metadata", "publish_dataset", "_make_api_call", "main"]
LOG_LINES = ["INFO geocoding burst", "DEBUG wrote block", "WARNING low coherence in tile", "INFO resampled swath"]
EPOCH = datetime(2025, 1, 1)


class Parts(dict[str, str]):
    """The variable parts of an error text; each use draws a new value."""

    def __init__(self, rng: random.Random) -> None:
        num, pick = rng.randrange, rng.choice
        self.makers: dict[str, Callable[[], str]] = {
            "n": lambda: str(num(1, 100)),
            "big": lambda: str(num(1000, 65000)),
            "hex": lambda: f"{rng.getrandbits(40):010x}",
            "ip": lambda: f"{pick(['192.0.2', '198.51.100', '203.0.113'])}.{num(1, 255)}",
            "host": lambda: f"{pick(['cmr', 'daac', 'orbits', 'auth', 'data-pool'])}{num(1, 5)}.example.org",
            "granule": lambda: (
                f"{pick(['S1A_IW_SLC', 'S1B_IW_SLC', 'HLS.L30', 'NISAR_L0B'])}_2024{num(1, 13):02}"
                f"{num(1, 29):02}T{num(24):02}{num(60):02}_{num(65536):04X}"
            ),
            "url": lambda: f"https://{self['host']}/granules/{self['granule']}.zip",
            "s3": lambda: f"s3://s3.example.org:80/{pick(['staging', 'products', 'ancillary'])}/{self['granule']}",
            "path": lambda: f"/data/work/{self['hex']}/{self['granule']}.{pick(['tif', 'h5', 'zip'])}",
            "fill230": lambda: " ".join(self["granule"] for _ in range(12))[:230],
            "frames": lambda: (
                "Traceback (most recent call last):\n"
                + "".join(
                    f'  File "/home/ops/verdi/ops/{pick(MODULES)}.py", line {num(20, 1600)}, in {pick(CALLS)}\n'
                    f"    out = {pick(CALLS)}(*args, **kwargs)\n"
                    for _ in range(num(2, 18))
                )
            ),
            "log": lambda: "\n".join(
                f"[step {i}] {pick(LOG_LINES)} {rng.getrandbits(32):08x} ({num(9000)} ms)" for i in range(num(600, 900))
            ),
        }

    def __missing__(self, key: str) -> str:
        return self.makers[key]()


def short_error(family: Family, error: str) -> str:
    """HySDS keeps both ends of a long error; lost and offline workers get a fixed label."""
    if family.status == "job-offline":
        return "worker-offline"
    if family.exit_code is None:
        return family.exception.rpartition(".")[2]
    return f"{error[:20]}.....{error[-10:]}" if len(error) > 35 else error


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds") + "Z"


def new_uuid(rng: random.Random) -> str:
    h = f"{rng.getrandbits(128):032x}"
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-a{h[17:20]}-{h[20:]}"


def document(rng: random.Random, parts: Parts, family: Family) -> Doc:
    """One job status document that ends the way `family` describes."""
    pick, chance = rng.choice, rng.random
    task_id, payload_id, payload_hash = new_uuid(rng), new_uuid(rng), f"{rng.getrandbits(128):032x}"
    kind, release, queue = pick(JOB_TYPES), pick(["3.1.0", "3.1.2", "3.2.0-rc.1", "develop"]), pick(QUEUES)
    job_type, granule, source = f"job-{kind}:{release}", parts["granule"], parts["s3"]
    queued = EPOCH + timedelta(seconds=chance() * 90 * 86400)
    start = queued + timedelta(seconds=chance() * 900)
    soft_limit = pick([1800, 3600, 7200, 86400])
    duration = round(soft_limit + 1.5 if "TimeLimit" in family.exception else soft_limit * chance() ** 3, 3)
    end = start + timedelta(seconds=duration)
    subject = "-".join(parts["granule"] for _ in range(9)) if chance() < 0.03 else granule  # ids over 256 characters
    job_id = f"job-{kind}__{release}-{subject}-{queued:%Y%m%dT%H%M%S.%f}Z"
    job_dir = f"/data/work/jobs/{start:%Y/%m/%d/%H/%M}/{job_id}"
    node, ip, (instance, cpus) = f"worker-{rng.randrange(1, 41)}.example.org", parts["ip"], pick(INSTANCES)
    priority, dedup, index = rng.randrange(10), chance() < 0.6, f"job_status-{queued:%Y.%m.%d}"
    failed, image = family.status == "job-failed", f"container-{pick(['pcm', 'pge', 'lightweight-jobs'])}:{release}"

    params: Doc = {"product_id": granule, "input_url": source, "_disk_usage": pick(["10GB", "100GB"])}
    if family.note:
        params["comment"] = family.note
    metrics: Doc = {"inputs_localized": [], "products_staged": [], "job_dir_size": 0, "usage_stats": []}
    info: Doc = {
        "id": job_id,
        "job_queue": queue,
        "index": "job_failed" if failed else index,
        "time_queued": iso(queued),
        "time_start": iso(start),
        "time_end": iso(end),
        "time_limit": soft_limit + 300,
        "soft_time_limit": soft_limit,
        "payload_hash": payload_hash,
        "dedup": dedup,
        "job_payload": {"job_type": f"job:{job_type}", "payload_task_id": payload_id},
        "job_dir": job_dir,
        "job_url": f"http://{node}:8085{job_dir.removeprefix('/data/work')}",
        "execute_node": node,
        "public_ip": ip,
        "metrics": metrics,
        "facts": {
            "architecture": "x86_64",
            "ec2_instance_type": instance,
            "processorcount": cpus,
            "is_virtual": True,
            "ec2_placement_availability_zone": f"us-west-2{pick('abc')}",
            "ec2_instance_id": f"i-0{parts['hex']}",
            "memorytotal": f"{cpus * 4}.00 GB",
            "hysds_execute_node": node,
            "hysds_public_ip": ip,
        },
    }
    if family.exit_code is not None:
        info.update(
            status=family.exit_code,
            pid=rng.randrange(300, 65000),
            stdout="",
            stderr="",
            duration=duration,
            cmd_start=iso(start),
            cmd_end=iso(end),
            cmd_duration=duration,
        )
        metrics["job_dir_size"] = rng.getrandbits(33)
        metrics["inputs_localized"] = [
            {
                "url": parts["s3"],
                "path": parts["path"],
                "disk_usage": rng.getrandbits(30),
                "time_start": iso(start),
                "duration": round(chance() * 90, 3),
                "transfer_rate": round(chance() * 9e7, 1),
            }
            for _ in range(rng.randrange(4))
        ]
    job: Doc = {
        "job_id": job_id,
        "name": job_id,
        "task_id": task_id,
        "type": job_type,
        "priority": priority,
        "container_image_name": image,
        "container_image_url": f"s3://s3.example.org:80/code/{image}.tar.gz",
        "delivery_info": {"exchange": "", "routing_key": queue, "priority": priority, "redelivered": chance() < 0.1},
        "command": {"path": f"/home/ops/verdi/ops/pcm/{kind}.sh", "options": [], "arguments": [granule], "env": []},
        "params": params,
        "context": {**params, "job_priority": priority},
        "localize_urls": [{"url": source}],
        "job_info": info,
    }
    doc: Doc = {
        "resource": "job",
        "type": job_type,
        "status": family.status,
        "id": task_id,
        "uuid": task_id,
        "payload_id": payload_id,
        "payload_hash": payload_hash,
        "job_id": job_id,
        "dedup": dedup,
        "celery_hostname": f"celery@{queue}.{node}",
        "@version": "1",
        "@timestamp": iso(end),
        "delete_document": "true" if failed else "false",
        "job": job,
    }
    if failed:
        doc["original_index"] = index
    if chance() < 0.35:
        job["retry_count"] = pick([1, 1, 1, 2, 2, 3, 4, 5, 9, 10])
    if chance() < 0.8:
        job["username"] = pick(["hysdsops", "ops", "pcm_scheduler", "Reprocessing-Team"])
    if chance() < 0.9:
        job["tag"] = pick([f"trigger-{kind}"] * 4 + ["on-demand", "Bulk Reprocessing 2025", subject])
        doc["tags"] = ["timedout"] * (family.exit_code is None and chance() < 0.4) + [job["tag"]]
    if chance() < 0.1:
        doc["user_tags"] = rng.sample(["triaged", "do-not-retry", "needs review", "known_issue"], rng.randrange(3))
    if family.exit_code is not None and chance() < 0.15:
        doc["msg"] = rng.sample(["Staging inputs", "Running PGE", "No new granules", "Partial coverage"], 2)
        doc["msg_details"] = "Skipped bursts: " + ", ".join(parts["granule"] for _ in range(rng.randrange(1, 14)))
    if family.error:
        doc["error"] = error = family.error.format_map(parts)
        doc["short_error"] = short_error(family, error)
    if failed:
        cause = family.cause and f"{family.cause.format_map(parts)}\n\nDuring handling, another exception occurred:\n\n"
        doc["traceback"] = f"{cause}{parts['frames']}{family.exception}: {doc['error']}\n"
    return doc


def labelled_documents(count: int, seed: int) -> Iterator[tuple[Family, Doc]]:
    """`count` documents with their families; each run of 200 holds every family, in a shuffled order."""
    rng = random.Random(seed)
    parts = Parts(rng)
    deck = [family for family in FAMILIES for _ in range(family.weight)]
    for i in range(count):
        if i % len(deck) == 0:
            rng.shuffle(deck)
        family = deck[i % len(deck)]
        yield family, document(rng, parts, family)


def documents(count: int, seed: int) -> Iterator[Doc]:
    return (doc for _, doc in labelled_documents(count, seed))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write synthetic HySDS job status documents as JSON lines.")
    parser.add_argument("count", type=int, metavar="COUNT")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for doc in documents(args.count, args.seed):
        sys.stdout.buffer.write(json.dumps(doc, ensure_ascii=False).encode() + b"\n")


if __name__ == "__main__":
    main()
