"""Forgetting old stories and payloads. A tombstone stays for each job, so that a late zombie is still refused."""

import msgspec

from rules_engine.ledger import engines
from rules_engine.ledger.database import Ledger, Transaction
from rules_engine.ledger.jobs import read_job
from rules_engine.ledger.records import RECORD_BITS, story_range
from rules_engine.policy.job import STATES

_BATCH = 200
# "retrying" and "started" are here because many workers never report completion.
_PRUNABLE = [state for state in STATES if state not in ("running", "publishing", "uncertain")]


def prune(ledger: Ledger, keep: float) -> int:
    """Prune one batch of the jobs untouched for `keep` seconds, and return how many. Call again until it is 0."""
    with ledger.read() as tx:
        numbers = [number for state in _PRUNABLE for (number,) in _candidates(tx, state, tx.now - keep)]
    return ledger.write(lambda tx: _prune(tx, numbers, tx.now - keep))


def _candidates(tx: Transaction, state: str, before: float) -> list[tuple[int]]:
    # A retry that was held for long needs its payload for as long again, once it has gone out.
    return tx.rows(
        f"""SELECT number FROM jobs WHERE state = ? AND touched_at < ? AND NOT EXISTS (
                SELECT 1 FROM outbox WHERE id BETWEEN number << {RECORD_BITS} AND ((number + 1) << {RECORD_BITS}) - 1
                AND (ready_at IS NOT NULL OR sent_at >= ?))
            LIMIT {_BATCH}""",
        *(state, before, before),
    )


def _prune(tx: Transaction, numbers: list[int], before: float) -> int:
    query = f"""SELECT number, detail FROM jobs WHERE touched_at < ? AND number IN ({{keys}})
                ORDER BY job_id {tx.ledger.for_update}"""
    rows = tx.rows_in(query, numbers, before)
    for number, detail in rows:
        tombstone = msgspec.json.encode(read_job(detail).tombstone())
        tx.rows("UPDATE jobs SET touched_at = NULL, detail = ? WHERE number = ?", tombstone, number)
        for table in ("records", "outbox"):
            tx.rows(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", *story_range(number))
    if not rows:
        tx.rows("DELETE FROM tallies WHERE hour < ?", int(before) - 3600)
        tx.rows("DELETE FROM rejects WHERE at < ?", before)
        tx.rows("DELETE FROM holds WHERE until < ?", before)
        tx.rows("DELETE FROM alerts WHERE last_at < ?", before)
        engines.forget_old(tx)
    return len(rows)
