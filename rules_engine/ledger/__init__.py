"""The SQL database of jobs, decisions and pending retries."""

from rules_engine.ledger.database import Ledger, Transaction
from rules_engine.ledger.opening import open_ledger

__all__ = ["Ledger", "Transaction", "open_ledger"]
