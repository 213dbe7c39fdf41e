"""What a check concludes."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

_MOST_NAMED = 5


class Finding(Struct, frozen=True):
    """A problem loses or strands jobs, or will. A warning makes something less useful than it seems."""

    level: Literal["ok", "warning", "problem"]
    check: str
    text: str
    remedy: str | None = None


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _MOST_NAMED:,} more" if len(ordered) > _MOST_NAMED else ""
    return ", ".join(ordered[:_MOST_NAMED]) + more
