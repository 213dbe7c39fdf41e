"""Templates, and how values are written in them. Everything is escaped."""

import time
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rules_engine.causes import without_secrets
from rules_engine.history import wording
from rules_engine.times import format_duration, format_time
from rules_engine.web.console.visit import Page, link


def _written(value: Any) -> Any:
    return "" if value is None else f"{value:,}" if type(value) is int else value


def _relative(moment: float) -> str:
    ahead = round(moment - time.time())
    return f"in {format_duration(ahead)}" if ahead > 0 else f"{format_duration(-ahead)} ago"


_templates = Environment(
    loader=PackageLoader("rules_engine.web.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=_written,
)
_templates.globals.update(link=link, wording=wording)
_templates.filters.update(time=format_time, relative=_relative, duration=format_duration, masked=without_secrets)


def render(page: Page, **frame: Any) -> bytes:
    return _templates.get_template(f"{page.template}.html").render(page.values | frame).encode(errors="replace")
