"""A real daemon, and real cron lines."""

import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from rules_engine.ledger import open_ledger
from tests.support.daemon import ENGINE
from tests.support.processes import Process, wait_until
from tests.windows.nights import write_windows

JOBS = {"extract": [], "report": ["extract"]}


def hours(**seconds_from_now):
    now = time.time()
    clocks = {key: f"{datetime.fromtimestamp(now + later, UTC):%H:%M:%S}" for key, later in seconds_from_now.items()}
    return {"timezone": "UTC", "jobs": JOBS, **clocks}


@pytest.fixture
def cron(tmp_path):
    with ExitStack() as cleanup:

        def launch(engine, name, *options, script="true"):
            script = f"echo {name} begins >> order; {script}; echo {name} ends >> order"
            command = [*ENGINE, "exec", "--gated", *options, "--", "sh", "-c", script]
            env = engine.env | {"RULES_ENGINE_URL": engine.url, "RULES_ENGINE_LINGER": "0"}
            return cleanup.enter_context(Process(command, tmp_path / f"{name}.log", env=env, cwd=tmp_path))

        yield launch


def test_an_early_job_waits_for_its_input_and_a_second_run_for_the_first(daemon, redis_url, cron, tmp_path):
    path = write_windows(tmp_path, **hours(opens=-600, closes=3600, due=7200))
    engine = daemon(redis_url, "--windows", path, start=False)
    report = cron(engine, "report", "--type", "report")  # before there is an engine
    engine.start()
    status, answer, _ = engine.get("/v1/run?type=report")
    assert (status, answer["window"]) == (200, "overnight")
    assert engine.get("/v1/run?type=reprot")[:2] == (
        404,
        {"reason": "the window file has no such job; did you mean 'report'?"},
    )
    assert engine.get("/v1/run?type=report", headers={"Authorization": None})[0] == 401
    tomorrow = str(datetime.fromisoformat(answer["run"]).date() + timedelta(days=1))

    extract = cron(engine, "extract", "--type", "extract", script="until [ -e go ]; do sleep 0.05; done")
    wait_until((tmp_path / "order").exists)
    second = cron(engine, "second", "--type", "extract", "--run", tomorrow)
    wait_until(lambda: "'extract' must complete first" in report.log and "must end first" in second.log)
    engine.kill()
    engine.start()
    (tmp_path / "go").touch()
    assert [each.wait(60) for each in (extract, report, second)] == [0, 0, 0]
    assert cron(engine, "again", "--type", "report").wait(60) == 0  # Tonight's is done, so it does not run.
    order = [f"{name} {what}" for name in ("extract", "report", "second") for what in ("begins", "ends")]
    assert (tmp_path / "order").read_text().splitlines() == order
    tonight = json.loads(engine.cli("windows", "--format", "json").stdout)["windows"][0]["tonight"]
    assert (tonight["run"], tonight["met"], tonight["alerts"]) == (answer["run"], True, [])


def test_a_killed_daemon_raises_each_alert_once(daemon, redis_url, tmp_path):
    engine = daemon(redis_url, "--windows", write_windows(tmp_path, **hours(opens=-600, closes=-5, due=-1)))
    assert engine.post("/v1/events", {"event": "job-started", "job_id": "r", "type": "report"})[0] == 202
    with open_ledger(engine.ledger_url) as ledger:

        def alerts():
            with ledger.read() as tx:
                return tx.rows("SELECT kind, count FROM alerts ORDER BY kind")

        wait_until(lambda: len(alerts()) == 3)
        engine.kill()
        engine.start()
        # One more alert shows that the new process has been through the same run.
        engine.post("/v1/events", {"event": "job-started", "job_id": "e", "type": "extract", "run": "2099-01-01"})
        wait_until(lambda: len(alerts()) == 4)
        assert alerts() == [("overlap", 1), ("started-early", 1), ("window-missed", 1), ("window-warning", 1)]


def test_a_bad_file_stops_the_daemon_from_starting(daemon, redis_url, tmp_path):
    engine = daemon(redis_url, "--windows", write_windows(tmp_path, timezone="Mars"), start=False).start(wait=False)
    assert engine.process.wait(60) == 1
    assert "unknown time zone 'Mars'" in engine.log
