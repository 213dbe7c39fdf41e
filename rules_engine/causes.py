"""A failure's signature: its error with the parts that vary masked, so that like failures count together."""

import re

from rules_engine.events import Event

_LOOKED_AT = 240
_VARYING = re.compile(r"(?<!\S)(?:\S*[/\\]\S*|(?![1-5]\d\d\s)[^\s\d]*+\d\S*)")


def signature(event: Event) -> str:
    """Computed for every failure as it arrives, so it has to be cheap."""
    text = (event.error or event.exception or "").strip() or event.event
    return " ".join(_VARYING.sub("<*>", text[:_LOOKED_AT]).split())
