"""How nearly a value passed a test that it failed: from 0, nothing alike, up to but never 1."""

from collections import Counter
from difflib import SequenceMatcher
from typing import Any

from rules_engine.matching.fields import is_number
from rules_engine.matching.phrases import fold

ALMOST = 0.99
_PIECE = 3  # bytes
_COMPARED = 200  # of a long phrase or value, only the start


def nearest_passage(phrase: str, text: bytes) -> tuple[float, int]:
    """The share of the phrase's three-letter pieces that lie together in a folded text, and where they are."""
    wanted = fold(phrase)[:_COMPARED]
    pieces = [wanted[start : start + _PIECE] for start in range(max(len(wanted) - _PIECE + 1, 1))]
    starts = Counter(
        max(found - offset, 0)
        for offset, piece in enumerate(pieces)
        for found in (text.find(piece), text.rfind(piece))
        if found >= 0
    )
    best = (0.0, 0)
    for start, _ in starts.most_common(4):
        passage = text[max(start - len(wanted) // 2, 0) : start + len(wanted) * 3 // 2]
        best = max(best, (ALMOST * sum(piece in passage for piece in pieces) / len(pieces), start))
    return best


def likeness(wanted: Any, value: Any) -> float:
    if is_number(wanted) and is_number(value):
        try:
            closeness = ALMOST / 2 * (1 - abs(wanted - value) / (abs(wanted) + abs(value) or 1))
        except OverflowError:
            return 0.0
        return float(closeness) if closeness > 0 else 0.0  # also for NaN
    if isinstance(wanted, dict | list) or isinstance(value, dict | list):
        return 0.0
    # As text, so that "1" for 1 and "Ingest" for "ingest" come out nearest of all.
    return ALMOST * SequenceMatcher(None, str(wanted)[:_COMPARED].lower(), str(value)[:_COMPARED].lower()).ratio()
