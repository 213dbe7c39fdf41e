"""The field types of the job status index, which decide what a query means."""

from enum import StrEnum
from typing import NamedTuple

KEYWORD_LIMIT = 256  # A longer keyword is not indexed.
COPY_FIELD = "text_fields"
ID_SOURCE = "payload_id"


class Kind(StrEnum):
    TEXT = "text"
    KEYWORD = "keyword"
    INTEGER = "integer"
    LONG = "long"
    DOUBLE = "double"
    FLOAT = "float"
    DATE = "date"
    SLASH_DATE = "yyyy/MM/dd date"
    BOOLEAN = "boolean"
    SHAPE = "geo_shape"
    ID = "id"


class Field(NamedTuple):
    name: str
    kind: Kind


# The kinds that the server gives to a field that the mapping leaves out.
DYNAMIC_KINDS = (Kind.TEXT, Kind.KEYWORD, Kind.LONG, Kind.FLOAT, Kind.DATE, Kind.SLASH_DATE, Kind.BOOLEAN)

_INFO = "job.job_info."
_METRICS = _INFO + "metrics."
_LAYOUT: dict[str, dict[Kind, str]] = {
    "": {
        Kind.KEYWORD: "resource type status msg msg_details uuid job_id payload_id payload_hash dedup_job "
        "celery_hostname",
        Kind.TEXT: "error short_error traceback id dedup_msg tags user_tags text_fields",
        Kind.DATE: "timestamp celery_timestamp",
        Kind.INTEGER: "signum celery_pid",
        Kind.DOUBLE: "celery_runtime",
        Kind.BOOLEAN: "dedup",
    },
    "job.": {
        Kind.KEYWORD: "container_image_name container_image_url type name job_id task_id tag username job_hash",
        Kind.INTEGER: "priority",
    },
    "job.delivery_info.": {Kind.KEYWORD: "routing_key exchange", Kind.INTEGER: "priority", Kind.BOOLEAN: "redelivered"},
    _INFO: {
        Kind.KEYWORD: "payload_hash dedup_job job_queue error_queue completed_queue execute_node index "
        "job_status_exchange job_dir public_ip host job_url id job_payload.job_type job_payload.payload_task_id",
        Kind.DATE: "time_start time_queued time_end cmd_start cmd_end",
        Kind.INTEGER: "status",
        Kind.DOUBLE: "cmd_duration duration",
        Kind.BOOLEAN: "dedup",
    },
    _INFO + "facts.": {
        Kind.KEYWORD: "swapsize ec2_instance_type is_virtual architecture ec2_placement_availability_zone memorytotal "
        "virtual physicalprocessorcount ec2_ami_id processorcount",
    },
    _METRICS: {Kind.KEYWORD: "job_dir_size"},
    _METRICS + "inputs_localized.": {
        Kind.KEYWORD: "disk_usage url path",
        Kind.DATE: "time_start time_end",
        Kind.DOUBLE: "duration transfer_rate",
    },
    _METRICS + "products_staged.": {
        Kind.KEYWORD: "path disk_usage id urls browse_urls dataset ipath system_version dataset_level dataset_type",
        Kind.DATE: "time_start time_end",
        Kind.DOUBLE: "duration transfer_rate",
    },
    _METRICS + "product_provenance.": {
        Kind.KEYWORD: "product_type",
        Kind.DATE: "acquisition_start_time source_production_time availability_time processing_start_time",
        Kind.DOUBLE: "ground_system_latency access_latency processing_latency total_latency",
        Kind.SHAPE: "location",
    },
}

DECLARED = {
    prefix + name: kind for prefix, kinds in _LAYOUT.items() for kind, names in kinds.items() for name in names.split()
}
WITH_KEYWORD = frozenset({"id", "error", "short_error", "tags", "user_tags"})
COPIED = frozenset(name for name, kind in DECLARED.items() if kind in (Kind.TEXT, Kind.KEYWORD)) - {"id", COPY_FIELD}
NOT_INDEXED = (
    "context",
    "job.command",
    "job.context",
    "job.localize_urls",
    "job.params",
    _INFO + "context",
    _INFO + "payload",
)

# The mapping leaves these out, but every cluster infers the same type for them.
_INFERRED = {
    "@timestamp": Kind.DATE,
    "job.retry_count": Kind.LONG,
    _INFO + "time_limit": Kind.LONG,
    _INFO + "soft_time_limit": Kind.LONG,
}
SOURCE_KINDS = DECLARED | _INFERRED
KINDS = SOURCE_KINDS | {f"{name}.keyword": Kind.KEYWORD for name in sorted(WITH_KEYWORD)} | {"_id": Kind.ID}
_HIDDEN = tuple(f"{name}." for name in NOT_INDEXED)


def is_indexed(name: str) -> bool:
    return not f"{name}.".startswith(_HIDDEN)
