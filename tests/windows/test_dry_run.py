"""The alerts that history would have raised, and that the daemon raises the same."""

import json
import random

import pytest

from tests.support.rig import rule
from tests.windows.nights import HOUR, MINUTE, alert, at, chain, dry_run, growing_chain, job, nights, replayed


def by_time(events):
    return sorted(events, key=lambda event: event["time"])


def test_a_growing_chain_warns_months_before_it_misses(tmp_path):
    lines = dry_run(tmp_path, growing_chain())
    assert {line.get("alert") for line in lines} == {"window-warning", "window-missed"}  # and no failure
    assert lines[0]["run"] < "2025-07"
    warning, missed = lines[-2:]
    assert [line for line in lines if line["alert"] == "window-missed"] == [missed]
    assert (warning["run"], warning["time"]) == ("2027-01-04", "2027-01-05T03:36:00Z")
    assert (missed["run"], missed["time"]) == ("2027-01-04", "2027-01-05T07:00:00Z")
    assert (warning["owner"], warning["job"], missed["job"]) == ("data-ops", "transform", "report")
    assert missed["message"] == (
        "window 'overnight', run 2027-01-04: not done when due on Tue 07:00 GMT; 'report' is still running; "
        "owner: data-ops"
    )


def test_runtimes_warn_as_soon_as_the_rest_cannot_fit(tmp_path):
    usual = [event for night in nights("2027-01-01", 3) for event in chain(night, (1, 3, 1))]
    # With four hours' work still to follow, a first job that is running at 03:00 is too late.
    assert replayed(tmp_path, usual + chain("2027-01-04", (5.2, 1, 1))) == [
        alert("window-warning", "2027-01-04", "2027-01-05 03:00")
    ]


def test_workers_that_report_no_start_are_not_taken_for_late(tmp_path):
    events = []
    for night in nights("2027-01-01", 4):
        steps = chain(night, (5, 0.2, 0.2))
        events += [
            end | {"duration": end["time"] - start["time"]} for start, end in zip(steps[::2], steps[1::2], strict=True)
        ]
    assert replayed(tmp_path, events) == []


def test_nights_with_no_events_alert_unless_the_window_is_shut(tmp_path):
    friday_and_tuesday = chain("2027-01-08") + chain("2027-01-12")
    assert replayed(tmp_path, friday_and_tuesday, weekdays=["mon", "tue", "wed", "thu", "fri"]) == [
        alert("window-warning", "2027-01-11", "2027-01-12 03:00"),  # four hours' work is left
        alert("window-missed", "2027-01-11", "2027-01-12 07:00"),
    ]


def test_a_run_is_seen_through_when_the_history_ends(tmp_path):
    lines = dry_run(tmp_path, chain("2027-01-04")[:3])
    assert [line["alert"] for line in lines] == ["window-warning", "window-missed"]
    assert lines[1]["message"].endswith("(the history ends at 2027-01-04T23:00:00Z)")


def test_ending_at_the_very_moment_is_in_time(tmp_path):
    assert [kind for kind, *_ in replayed(tmp_path, chain("2027-01-04", (1, 7, 1)))] == ["window-warning"]


def test_a_schedulers_own_run_id_stands_for_its_night(tmp_path):
    events = (
        chain("2027-01-04", run="dag-1")
        + chain("2027-01-05", (1, 8, 1), run="dag-2")
        + chain("2027-01-06", run="dag-3")
    )
    assert [(kind, run) for kind, run, _ in replayed(tmp_path, events)] == [
        ("window-warning", "dag-2"),
        ("window-missed", "dag-2"),
    ]


def test_later_work_changes_no_verdict(tmp_path):
    again = job("transform", "by-hand", at("2027-01-05 14:00"), HOUR)
    backfill = [
        event | {"time": event["time"] + 40 * 86400 - 13 * HOUR} for event in chain("2026-11-26", run="2026-11-26")
    ]
    assert replayed(tmp_path, by_time(chain("2027-01-04") + again + backfill + chain("2027-01-05"))) == []


def test_a_run_that_was_left_unfinished_overlaps_only_the_next(tmp_path):
    events = chain("2027-01-04")[:3] + chain("2027-01-05") + chain("2027-01-06")
    assert [(kind, run) for kind, run, _ in replayed(tmp_path, events)][2:] == [("overlap", "2027-01-05")]


def troubled_week():
    early = job("extract", "2027-01-05", at("2027-01-05 22:00"), 3 * HOUR)
    early += job("transform", "2027-01-05", at("2027-01-06 00:30"), HOUR)
    early += job("report", "2027-01-05", at("2027-01-06 01:30"), HOUR)
    retried = chain("2027-01-10", queue="q")
    retried[1]["attempt"] = 2
    retried.append(
        retried[0] | {"event": "job-failed", "time": retried[0]["time"] + MINUTE, "error": "503 Server Error"}
    )
    long = chain("2027-01-06", (1, 2, 21.5))
    return by_time(chain("2027-01-04") + early + long + chain("2027-01-07") + chain("2027-01-09") + retried)


TROUBLE = [
    alert("started-early", "2027-01-05", "2027-01-06 00:30"),
    alert("window-warning", "2027-01-06", "2027-01-07 03:36"),
    alert("window-missed", "2027-01-06", "2027-01-07 07:00"),
    alert("overlap", "2027-01-07", "2027-01-07 22:00"),
    alert("window-warning", "2027-01-08", "2027-01-09 03:00"),
    alert("window-missed", "2027-01-08", "2027-01-09 07:00"),
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("typed", ["every event", "starts"])
def test_the_order_of_lines_does_not_matter(tmp_path, seed, typed):
    events = troubled_week()
    if typed == "starts":
        events = [event | {"type": None} if event["event"] == "job-completed" else event for event in events]
    if seed:
        random.Random(seed).shuffle(events)
    assert replayed(tmp_path, events) == TROUBLE


def test_the_daemon_raises_what_the_dry_run_shows(on_both_ledgers, rig, tmp_path):
    rig.live(troubled_week())
    raised = [(kind, cause.split()[1], count) for kind, cause, count in rig.alerts()]
    assert raised == [(kind, run, 1) for kind, run, _ in TROUBLE]
    shown = dry_run(tmp_path, troubled_week())
    assert rig.message("overlap") == next(line["message"] for line in shown if line.get("alert") == "overlap")


def test_a_dry_run_knows_the_deadline(tmp_path):
    rules = tmp_path / "rules.json"
    rules.write_text(json.dumps([rule(backoff={"initial": "4h", "jitter": 0}, after_deadline="give_up")]))
    failure = {"event": "job-failed", "job_id": "t", "type": "transform", "queue": "q"}
    events = chain("2027-01-03") + chain("2027-01-04")[:2]
    events += [failure | {"attempt": 1, "time": at("2027-01-05 02:00")}]
    events += [failure | {"attempt": 2, "time": at("2027-01-05 07:01")}]
    first, second = (line for line in dry_run(tmp_path, events, "--rules", rules) if "decision" in line)
    assert (first["delay"], second["decision"]) == (HOUR, "expired")
