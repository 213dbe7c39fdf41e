"""The tokens of a query_string. As in Lucene, the longest reading wins, and then the first one listed."""

import re
from typing import NamedTuple

from rules_engine.matching.query.errors import QueryError, shown

_SPACE = r"[ \t\n\r\u3000]"
_START = r"""(?:[^ \t\n\r\u3000+\-!():^\[\]"{}~*?\\/]|\\.)"""
_REST = rf"(?:{_START}|[+-])"
_QUERY_TOKENS = {
    "space": _SPACE,
    "and": "AND|&&",
    "or": r"OR|\|\|",
    "not": "NOT|!|-",
    "plus": r"\+",
    "sign": rf"[+\-!]{_SPACE}",
    "(": r"\(",
    ")": r"\)",
    ":": ":",
    "star": r"\*",
    "boost": r"\^[0-9]+(?:\.[0-9]+)?",
    "quoted": r'"(?:[^"\\]|\\.)*"',
    "word": f"{_START}{_REST}*",
    "slop": f"~{_REST}*",
    "prefix": rf"{_START}{_REST}*\*",
    "wildcard": f"(?:{_START}|[*?])(?:{_REST}|[*?])*",
    "regexp": r"/(?:\\/|[^/])*/",
    "open": r"[\[{]",
}
_RANGE_TOKENS = {
    "space": _SPACE,
    "to": "TO",
    "close": r"[\]}]",
    "quoted": r'"(?:\\"|[^"])+"',
    "word": r"[^ \]}]+",
}
_IN_QUERY, _IN_RANGE = (
    {kind: re.compile(source, re.DOTALL) for kind, source in table.items()} for table in (_QUERY_TOKENS, _RANGE_TOKENS)
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.|\Z)", re.DOTALL)


class Token(NamedTuple):
    kind: str
    text: str
    place: int


def syntax_error(source: str, place: int, cause: str) -> QueryError:
    return QueryError(
        f"{cause} at character {place + 1} of {shown(source)}; "
        "to search for punctuation, put the text in double quotes or escape it with a backslash"
    )


def lex(source: str) -> list[Token]:
    found, place, shapes = [], 0, _IN_QUERY
    while place < len(source):
        readings = [(kind, match[0]) for kind, shape in shapes.items() if (match := shape.match(source, place))]
        if not readings:
            problem = "an unclosed" if source[place] in '"/' else "an unexpected"
            raise syntax_error(source, place, f"{problem} {source[place]!r}")
        kind, text = max(readings, key=lambda reading: len(reading[1]))
        if kind != "space":
            found.append(Token(kind, text, place))
        place += len(text)
        shapes = _IN_RANGE if kind == "open" else _IN_QUERY if kind == "close" else shapes
    return found


def unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if escape[1] in ("", "u"):
            raise QueryError(f"{shown(text)} has an unfinished escape; write a backslash as two")
        return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else escape[1]

    # The round trip joins two escaped surrogates into one character.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
