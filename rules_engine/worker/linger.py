"""The process that a worker leaves behind when it exits with reports undelivered. It ends when none is left."""

import fcntl
import os
import sys
import time

from rules_engine.worker.client import Client


def linger(seconds: float, lease: float) -> None:
    client, deadline = Client(linger=0), time.monotonic() + seconds
    client.lease = lease
    # Looking again after unlocking catches a report whose own process found the folder locked just before.
    while client.spool.waiting() and time.monotonic() < deadline:
        folder = os.open(client.spool.folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            client.flush(deadline - time.monotonic())
        except BlockingIOError:
            return  # One for each folder is enough.
        finally:
            os.close(folder)


if __name__ == "__main__":
    linger(*map(float, sys.argv[1:]))
