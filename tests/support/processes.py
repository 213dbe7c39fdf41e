"""Real processes that can be killed and frozen, and that never outlive whoever started them."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections import deque
from pathlib import Path

# Leads the process group, and kills it when our end of its stdin closes: that happens even if we get SIGKILL.
_LIFELINE = ["sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0"]
_reservations = deque()


def free_port():
    """A loopback port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    for port in random.SystemRandom().sample(range(15_000, 32_000), 1000):
        # Holding the UDP port of that number tells parallel test processes that the TCP one is spoken for.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        if len(_reservations) > 100:
            _reservations.popleft().close()
        return port
    raise OSError("no free port on 127.0.0.1")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(predicate, timeout=30, what="the condition"):
    """Return the predicate's first true result, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def environment(changes):
    """This process's variables with `changes` made. None removes one."""
    return {name: str(value) for name, value in {**os.environ, **changes}.items() if value is not None}


class Process:
    """Starts `command` at once in a process group of its own, appending its output to `log_path`.

    `env` holds changes to this process's environment. Other options go to Popen.
    """

    def __init__(self, command, log_path, *, env=None, **options):
        self.command = [str(part) for part in command]
        self.log_path = Path(log_path)
        self._lifeline = subprocess.Popen(
            _LIFELINE, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        try:
            with self.log_path.open("ab") as log:
                options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
                self._child = subprocess.Popen(
                    self.command, env=environment(env or {}), process_group=self._lifeline.pid, **options
                )
        except BaseException:
            self._lifeline.communicate()
            raise
        self.pid = self._child.pid

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.kill()
        if error:
            self._explain(error)

    @property
    def log(self):
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    @property
    def returncode(self):
        return self._child.poll()

    @property
    def running(self):
        return self.returncode is None

    def wait_until(self, predicate, timeout=30, what="the condition"):
        """Like `wait_until`, but gives up as soon as the process exits, and shows its log."""

        def check():
            was_running = self.running
            result = predicate()
            if not result and not was_running:
                raise RuntimeError(f"exited with status {self.returncode} while we waited for {what}")
            return result

        try:
            return wait_until(check, timeout, what)
        except (RuntimeError, TimeoutError) as error:
            self._explain(error)
            raise

    def wait(self, timeout=30):
        self.wait_until(lambda: not self.running, timeout, "the process to exit")
        return self.returncode

    def send_signal(self, number):
        """Signal the process alone, as a service manager would."""
        self._child.send_signal(number)

    def terminate(self, timeout=30, *, using=signal.SIGTERM):
        """Ask the process to stop and return its exit status. Whatever is left of its group is killed."""
        self.send_signal(using)
        self.thaw()
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        self._signal_group(signal.SIGKILL)
        self._child.wait()
        self._lifeline.stdin.close()
        self._lifeline.wait()

    def freeze(self):
        self._signal_group(signal.SIGSTOP)
        self._lifeline.send_signal(signal.SIGCONT)

    def thaw(self):
        self._signal_group(signal.SIGCONT)

    def _signal_group(self, number):
        # Once the leader is reaped, the group's id may be someone else's.
        if self._lifeline.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._lifeline.pid, number)

    def _explain(self, error):
        note = f"--- end of {self.log_path} ---\n{self.log[-6000:]}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
