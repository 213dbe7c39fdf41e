"""The overview of batch windows, for a terminal."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

from rules_engine.cli.output import print_table, say
from rules_engine.times import format_duration
from rules_engine.windows.overview import Overview, RunView, WindowView

_RUNS_SHOWN = 10
_BARS = "▁▂▃▄▅▆▇█"
_BARS_SHOWN = 24


def print_overview(found: Overview) -> None:
    if not found.windows:
        say("This ledger has no batch windows. `rules-engine run --windows FILE` adds them.")
    for place, window in enumerate(found.windows):
        if place:
            say()
        _print_window(window)


def _print_window(window: WindowView) -> None:
    days = "" if len(window.weekdays) == 7 else f" on {', '.join(day[:3].title() for day in window.weekdays)}"
    owner = f"; owner {window.owner}" if window.owner else ""
    say(f"{window.name}: {window.opens} to {window.closes}{days}, due {window.due}, {window.timezone}{owner}")
    say(f"Next opening: {_clock(window, window.next_opening)}")
    if window.share_met is not None:
        say(f"Commitments met: {window.commitments_met} of {window.commitments} ({window.share_met:.1%})")
    say(f"Trend: {trend_words(window)}")
    for run in [*window.unfinished, *filter(None, [window.tonight])]:
        _print_run(window, run)
    if any(job.runtimes for job in window.jobs):
        say()
        print_table(
            ("Job", "Usually", "Change a month", "Runtimes"),
            [
                (job.type, _length(job.usual), _change(job.per_month), _bars([length for _, length in job.runtimes]))
                for job in window.jobs
            ],
        )
    if window.runs:
        say()
        print_table(
            ("Run", "State", "Finished", "Window used", "Met", "Alerts"),
            [
                (
                    run.run,
                    run.state,
                    _clock(window, run.finished),
                    None if run.used is None else f"{run.used:.0%}",
                    None if run.met is None else "yes" if run.met else "no",
                    ", ".join(run.alerts),
                )
                for run in reversed(window.runs[-_RUNS_SHOWN:])
            ],
        )


def _print_run(window: WindowView, run: RunView) -> None:
    end = run.expected_end and f"expected to end no sooner than {_clock(window, run.expected_end)}"
    say()
    say(f"Run {run.run}: " + "; ".join(part for part in (run.state, run.held_up_by, end, *run.notes) if part))
    print_table(
        ("Job", "State", "Started", "Finished", "Took", "Job id"),
        [
            (
                job.type,
                job.state,
                _clock(window, job.started),
                _clock(window, job.finished),
                _length(job.runtime),
                f"{job.job_id} and {job.jobs - 1:,} more" if job.jobs > 1 else job.job_id,
            )
            for job in run.jobs
        ],
    )


def trend_words(window: WindowView) -> str:
    if window.per_month is None:
        return "too few finished runs to tell"
    latest = max(run.night for run in window.runs)

    def crossing(hour: str, night: date | None) -> list[str]:
        return [f"already past {hour}" if night <= latest else f"passes {hour} on {night}"] if night else []

    direction = "later" if window.per_month > 0 else "earlier"
    change = f"ends {format_duration(abs(window.per_month))} {direction} each month" if window.per_month else "steady"
    parts = [change, *crossing(f"the close ({window.closes})", window.crosses_close_on)]
    if window.due != window.closes:
        parts += crossing(f"the due time ({window.due})", window.crosses_due_on)
    return "; ".join(parts)


def _clock(window: WindowView, moment: float | None) -> str | None:
    return None if moment is None else f"{datetime.fromtimestamp(moment, ZoneInfo(window.timezone)):%a %H:%M}"


def _length(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def _change(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{'+' if seconds > 0 else '-'}{format_duration(abs(seconds))}" if seconds else "steady"


def _bars(values: list[float]) -> str:
    """From zero to the longest, evenly sampled and ending with the latest."""
    shown = values[::-1][:: max(-(-len(values) // _BARS_SHOWN), 1)][::-1]
    top = max(shown, default=0) or 1
    return "".join(_BARS[round(value / top * (len(_BARS) - 1))] for value in shown)
