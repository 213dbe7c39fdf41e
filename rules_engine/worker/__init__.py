"""What runs inside users' workers. It needs only the standard library.

with Execution(message) as job:
    product = work(job.payload)
    job.claim()
    publish(product)
"""

from rules_engine.worker.client import Client
from rules_engine.worker.errors import EngineUnavailable, Refused, Rejected
from rules_engine.worker.execution import Execution

__all__ = ["Client", "EngineUnavailable", "Execution", "Refused", "Rejected"]
