"""One pass over a document that says which queries could match it, before any text is tokenised.

Document and query are both squeezed down to ASCII letters and digits, so a phrase becomes one literal whatever
punctuation stands between its words. The pass may raise a false alarm, but never misses a match.
"""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

_LOWER = bytes(range(256)).lower()
# The analyzer drops a possessive s, and makes i and k out of two letters that are not ASCII.
_DROPPED = bytes(code for code in range(256) if not bytes([code]).isalnum() or code in b"iksIKS")
_LONGEST = 24
# Unlike JSON, MessagePack leaves strings as they are. It does not spell out numbers and booleans.
_encode = msgspec.msgpack.Encoder().encode
_NUMBER = re.compile(rb"[0-9e]*")
_OTHER_SCALARS = b"true false nan inf".translate(None, _DROPPED.replace(b" ", b""))


def literal_for(text: str) -> bytes | None:
    """What the pass finds in any document with this text, if that is worth looking for."""
    literal = text.encode("ascii", "ignore").translate(_LOWER, _DROPPED)[-_LONGEST:]
    return None if len(literal) < 3 or _NUMBER.fullmatch(literal) or literal in _OTHER_SCALARS else literal


class LiteralScanner:
    def __init__(self, literals: Collection[bytes]) -> None:
        self._literals = list(literals)
        self._every = BytesAhoCorasick(self._literals).find_matches_as_indexes
        # This kind of search is several times faster for a few literals, but skips those that overlap.
        self._first = BytesAhoCorasick(self._literals, MatchKind.LeftmostFirst).find_matches_as_indexes

    def scan(self, document: dict[str, Any]) -> Collection[bytes]:
        try:
            text = _encode(document).translate(_LOWER, _DROPPED)
        except (TypeError, ValueError, OverflowError, RecursionError):
            return self._literals
        if not (found := self._first(text)):
            return ()
        # Whatever was skipped starts inside something that was found.
        around = b" ".join([text[start : end + _LONGEST] for _, start, end in found])
        return {self._literals[number] for number, _, _ in self._every(around, True)}
