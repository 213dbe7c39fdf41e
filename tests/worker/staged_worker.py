"""A guarded worker for one job, which leaves a mark at each stage and halts at the one that it is told to.

staged_worker.py FOLDER MESSAGE HALT [idempotent]
"""

import sys
import time
from pathlib import Path

import destination

from rules_engine.worker import Execution, Refused

folder, message, halt, *idempotent = Path(sys.argv[1]), *sys.argv[2:]
job = Execution(message, idempotent=bool(idempotent), worker=folder.name)


def reach(stage):
    (folder / stage).touch()
    while stage == halt and not (folder / "go").exists():
        time.sleep(0.01)


try:
    with job:
        reach("working")
        token = job.claim()
        reach("claimed")
        destination.publish(folder.parent / "products.db", job.idempotency_key, token, job.execution)
        reach("written")
except Refused:
    reach("refused")
except destination.StaleToken:
    reach("stale")
