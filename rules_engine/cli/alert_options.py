"""The options of `run` that say where alerts go."""

from collections.abc import Callable
from typing import Any

import click


def alert_options(command: Callable[..., Any]) -> Callable[..., Any]:
    destinations = click.option(
        "--alert",
        metavar="[KIND,...=]URL",
        multiple=True,
        help="Send alerts to this Apprise URL: slack://, pagerduty://, mailtos://, jsons:// and others. Repeatable.",
    )
    link = click.option("--alert-link", metavar="URL", help="The daemon's address as people reach it, for links.")
    return destinations(link(command))
