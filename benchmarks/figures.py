"""What a benchmark gives, and the few ways of timing that they share."""

import statistics
import subprocess
import time
from typing import NamedTuple

from tests.support.daemon import ENGINE


class Figure(NamedTuple):
    """`value` is judged against `must` and `aim`: at least that, or with `lower_is_better` at most."""

    name: str
    value: float
    unit: str
    detail: str = ""
    must: float | None = None
    aim: float | None = None
    lower_is_better: bool = False

    @property
    def shown(self):
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.{2 if self.value < 10 else 1}f}"
        return f"{number}x" if self.unit == "x" else f"{number} {self.unit}"

    def reaches(self, target):
        return target is None or (self.value <= target if self.lower_is_better else self.value >= target)


def ratio(name, ours, baseline, baseline_name, must=None, aim=None):
    return Figure(name, ours / baseline, "x", f"{ours:,.0f}/s; {baseline_name} {baseline:,.0f}/s", must, aim)


def seconds(name, value, must=None):
    return Figure(name, value, "s", must=must, lower_is_better=True)


def p99(name, samples, must=None, aim=None):
    median, worst = statistics.median(samples), statistics.quantiles(samples, n=100)[98]
    return Figure(f"{name}, p99", worst * 1000, "ms", f"median {median * 1000:.1f} ms", must, aim, True)


def timed(work, *args):
    started = time.perf_counter()
    work(*args)
    return time.perf_counter() - started


def command_time(*args, runs=3, statuses=(0,)):
    """The median time of the whole process."""

    def run():
        done = subprocess.run([*ENGINE, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode not in statuses:
            raise RuntimeError(f"{args[0]} exited with {done.returncode}: {done.stderr}")

    return statistics.median(timed(run) for _ in range(runs))
