"""What the Celery plug-in costs a task that succeeds: a real prefork worker empties a Redis queue, with and without it.

The task does nothing and stores no result, which is the case in which the plug-in weighs most.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from celery import Celery
from celery.worker.request import Request

from rules_engine.celery import install

app = Celery("cost", broker=os.environ.get("COST_BROKER"), set_as_current=False)
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=16)
if os.environ.get("COST_PLUGIN"):
    install(app)


def _note(process: str) -> None:
    with Path(os.environ["COST_CLOCKS"], process).open("a") as file:
        file.write(f"{time.process_time()} {time.monotonic()}\n")


class ClockRequest(Request):
    def on_accepted(self, pid: int, time_accepted: float) -> None:
        _note("parent")
        super().on_accepted(pid, time_accepted)


@app.task(name="clock", Request=ClockRequest, rules_engine=False)
def clock() -> None:
    _note("child")


@app.task(name="nothing")
def nothing(order: dict[str, int]) -> None:
    pass


def _one_run(broker_url: str, tasks: int, *, plugin: bool) -> tuple[float, float]:
    """CPU seconds for each task, over both of the worker's processes, and tasks a second."""
    from tests.support.processes import Process

    with tempfile.TemporaryDirectory() as folder, Celery(broker=broker_url, set_as_current=False) as client:
        warm_up = ["nothing"] * (tasks // 10)
        for name in (*warm_up, "clock", *["nothing"] * tasks, "clock"):
            client.send_task(name, ({"order": 42},) if name == "nothing" else ())
        env = {"COST_BROKER": broker_url, "COST_CLOCKS": folder, "COST_PLUGIN": "1" if plugin else None}
        command = [sys.executable, "-m", "celery", "-A", "benchmarks.celery_cost", "worker", "-c", "1"]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]

        def clocks(process: str) -> list[list[float]]:
            path = Path(folder, process)
            lines = path.read_text().splitlines() if path.exists() else []
            return [[float(part) for part in line.split()] for line in lines]

        with Process(command, Path(folder, "log"), env=env, cwd=Path(__file__).parents[1]) as worker:
            worker.wait_until(lambda: len(clocks("parent")) == len(clocks("child")) == 2, 300, "the queue to empty")
        parent, child = clocks("parent"), clocks("child")
    cpu = parent[1][0] - parent[0][0] + child[1][0] - child[0][0]
    return cpu / tasks, tasks / (child[1][1] - child[0][1])


def measure(tasks: int = 3000, rounds: int = 5) -> dict[str, float]:
    """Medians of alternating runs. `baseline_spread_us` is the range of the runs without the plug-in: the noise."""
    from tests.support.services import empty_redis

    runs: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    for _ in range(rounds):
        for plugin, results in runs.items():
            with empty_redis() as url:
                results.append(_one_run(url, tasks, plugin=plugin))
    without, with_plugin = ([cpu * 1e6 for cpu, _ in runs[plugin]] for plugin in (False, True))
    return {
        "baseline_cpu_us_per_task": median(without),
        "plugin_cpu_us_per_task": median(with_plugin),
        "added_cpu_us_per_task": median(with_plugin) - median(without),
        "baseline_spread_us": max(without) - min(without),
        "baseline_tasks_per_second": median(rate for _, rate in runs[False]),
        "plugin_tasks_per_second": median(rate for _, rate in runs[True]),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
