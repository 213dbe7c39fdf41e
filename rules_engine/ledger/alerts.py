"""Alerts, committed with what caused them. Those of one kind and cause become one."""

from collections import Counter
from collections.abc import Sequence

from rules_engine.decisions import Alert
from rules_engine.ledger.database import Transaction, storable

QUIET = 3600  # after this long without one, the next is news again
REMINDER = 86400  # and so is one that has gone on this long

_IS_NEWS = f"(alerts.last_at < excluded.last_at - {QUIET} OR alerts.first_at < excluded.last_at - {REMINDER})"


def raise_alerts(tx: Transaction, alerts: Sequence[Alert]) -> None:
    latest = {(alert.kind, alert.cause): alert for alert in alerts}
    counts = Counter((alert.kind, alert.cause) for alert in alerts)
    tx.insert(
        "alerts (kind, cause, message, job_id, count, first_at, last_at, ready_at)",
        [
            (*key, storable(latest[key].message), latest[key].job_id, counts[key], tx.now, tx.now, tx.now)
            for key in sorted(latest)
        ],
        f"""ON CONFLICT (kind, cause) DO UPDATE SET
            message = excluded.message, job_id = excluded.job_id, last_at = excluded.last_at,
            count = excluded.count + CASE WHEN {_IS_NEWS} THEN 0 ELSE alerts.count END,
            first_at = CASE WHEN {_IS_NEWS} THEN excluded.first_at ELSE alerts.first_at END,
            ready_at = CASE WHEN {_IS_NEWS} THEN excluded.ready_at ELSE alerts.ready_at END""",
    )
