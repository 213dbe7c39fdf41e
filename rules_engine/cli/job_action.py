"""What the commands that change one job share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rules_engine.cli.output import print_json, say

if TYPE_CHECKING:
    from rules_engine.policy.step import Step


def act_on_job(ledger_url: str, job_id: str, action: Callable[[Step], None], output: str) -> None:
    """Apply the action, and say where the job stands now."""
    from rules_engine.ledger import open_ledger
    from rules_engine.ledger.jobs import change_job
    from rules_engine.ledger.story import story
    from rules_engine.queues.plain import MOST_JOB_ID_BYTES, checked_name

    with open_ledger(ledger_url) as ledger:
        change_job(ledger, checked_name("job_id", job_id, MOST_JOB_ID_BYTES) or "", action)
        told = story(ledger, job_id)
    if output == "json":
        print_json(told)
    else:
        say(f"{job_id}: {told.summary}")
