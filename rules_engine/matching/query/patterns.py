"""Lucene's regexp and wildcard dialects. Both match whole terms, in time linear in the term's length."""

import fnmatch
import re
import string
from collections.abc import Callable
from functools import lru_cache

from rules_engine.matching.query.automaton import LAST_CODE, Language, Languages
from rules_engine.matching.query.errors import BadValue, QueryError, Unsupported, shown

MAX_PATTERN_LENGTH = 1000
MAX_PATTERN_DEPTH = 30
# The optional operators, and the flags that turn them on.
REGEXP_FLAGS = {"ALL": "&~#@<", "NONE": "", "INTERSECTION": "&", "COMPLEMENT": "~", "EMPTY": "#", "ANYSTRING": "@"}
REGEXP_FLAGS["INTERVAL"] = "<"

_CLASSES = {"d": ("09",), "s": ("  ", "\t\n", "\r\r"), "w": ("az", "AZ", "09", "__")}
_COUNTS = re.compile(r"([0-9]{1,9})(,([0-9]{0,9}))?\}")
_INTERVAL = re.compile(r"(\+?[0-9]{1,9})-(\+?[0-9]{1,9})>")
_WILDCARD_PIECE = re.compile(r"\\?(.)", re.DOTALL)


class _RegexpParser:
    def __init__(self, source: str, operators: str, ignore_case: bool) -> None:
        self.source, self.operators, self.ignore_case = source, operators, ignore_case
        self.place = 0
        self.languages = Languages()

    def error(self, cause: str) -> QueryError:
        return BadValue(f"the regexp {shown(self.source)} {cause} at character {self.place + 1}")

    def sees(self, characters: str) -> bool:
        return self.place < len(self.source) and self.source[self.place] in characters

    def takes(self, character: str) -> bool:
        found = self.sees(character) and (character not in REGEXP_FLAGS["ALL"] or character in self.operators)
        self.place += found
        return found

    def take(self) -> str:
        if self.place == len(self.source):
            raise self.error("ends too early")
        self.place += 1
        return self.source[self.place - 1]

    def read(self, shape: re.Pattern[str], wanted: str) -> re.Match[str]:
        if not (found := shape.match(self.source, self.place)):
            raise self.error(f"needs {wanted}")
        self.place = found.end()
        return found

    def whole(self) -> Language:
        language = self.union(0) if self.source else self.languages.empty
        if self.place < len(self.source):
            raise self.error("has an unopened ')'")
        return language

    def union(self, depth: int) -> Language:
        choices = [[self.sequence(depth)]]
        while True:
            if self.takes("|"):
                choices.append([])
            elif not self.takes("&"):
                return self.languages.either(self.languages.both(parts) for parts in choices)
            choices[-1].append(self.sequence(depth))

    def sequence(self, depth: int) -> Language:
        parts = [self.repeated(depth)]
        while self.place < len(self.source) and not self.sees(")|&" if "&" in self.operators else ")|"):
            parts.append(self.repeated(depth))
        return self.languages.sequence(parts)

    def deeper(self, depth: int) -> int:
        if depth >= MAX_PATTERN_DEPTH:
            raise Unsupported(f"the regexp {shown(self.source)} nests deeper than {MAX_PATTERN_DEPTH} levels")
        return depth + 1

    def repeated(self, depth: int) -> Language:
        language = self.atom(depth)
        while self.sees("?*+{"):
            depth = self.deeper(depth)
            least, most = self.counts()
            if most is None and self.languages.is_empty(language):
                raise Unsupported(f"the regexp {shown(self.source)} is not supported: it repeats what nothing matches")
            language = self.languages.repeat(language, least, most)
        return language

    def counts(self) -> tuple[int, int | None]:
        if (mark := self.take()) != "{":
            return int(mark == "+"), 1 if mark == "?" else None
        found = self.read(_COUNTS, "a count such as {2,5}")
        least = int(found[1])
        most = least if not found[2] else int(found[3]) if found[3] else None
        if most is not None and most < least:
            raise self.error("has a count that runs backwards")
        return least, most

    def atom(self, depth: int) -> Language:
        languages = self.languages
        if self.takes("~"):
            return languages.opposite(self.atom(self.deeper(depth)))
        if self.takes("["):
            return self.character_set()
        if self.takes("."):
            return languages.between(0, LAST_CODE)
        if self.takes("#"):
            return languages.nothing
        if self.takes("@"):
            return languages.anything
        if self.takes('"'):
            return languages.sequence(map(self.character, self.read(re.compile('([^"]*)"'), "a closing quote")[1]))
        if self.takes("<"):
            return self.interval(*self.read(_INTERVAL, "an interval such as <1-12>").groups())
        if self.takes("("):
            inner = languages.empty if self.sees(")") else self.union(self.deeper(depth))
            if not self.takes(")"):
                raise self.error("needs a ')'")
            return inner
        escaped = self.escape()
        return self.character(self.take()) if escaped is None else escaped

    def character(self, character: str) -> Language:
        cases = {character, character.swapcase()} if self.ignore_case and character.isascii() else {character}
        return self.languages.either(self.languages.between(ord(case), ord(case)) for case in cases)

    def other_than(self, characters: Language) -> Language:
        return self.languages.both([self.languages.between(0, LAST_CODE), self.languages.opposite(characters)])

    def escape(self) -> Language | None:
        """A class such as \\d. Before an ordinary character, the backslash is only skipped."""
        if not self.takes("\\") or not self.sees(string.ascii_letters + "\\"):
            return None
        if (letter := self.take()) == "\\":
            return self.character(letter)
        if letter.lower() not in _CLASSES:
            raise self.error(f"has the unknown class \\{letter}")
        members = self.languages.either(self.languages.between(*map(ord, span)) for span in _CLASSES[letter.lower()])
        return members if letter.islower() else self.other_than(members)

    def character_set(self) -> Language:
        is_negated = self.takes("^")
        members = [self.set_member()]
        while not self.takes("]"):
            members.append(self.set_member())
        return self.other_than(self.languages.either(members)) if is_negated else self.languages.either(members)

    def set_member(self) -> Language:
        if (escaped := self.escape()) is not None:
            return escaped
        first = self.take()
        if not self.takes("-"):
            return self.character(first)
        self.takes("\\")
        if (last := self.take()) < first:
            raise self.error("has a range that runs backwards")
        return self.languages.between(ord(first), ord(last))

    def interval(self, start: str, end: str) -> Language:
        """Bounds of one width ask for that width; other bounds allow any leading zeros."""
        low, high = sorted((int(start), int(end)))
        if len(start) == len(end):
            return self.digits(str(low).zfill(len(start)), str(high).zfill(len(start)))
        numbers = self.languages.either(
            self.digits(str(max(low, 10 ** (width - 1) if width > 1 else 0)), str(min(high, 10**width - 1)))
            for width in range(len(str(low)), len(str(high)) + 1)
        )
        return self.languages.sequence([self.languages.repeat(self.character("0"), 0, None), numbers])

    def digits(self, low: str, high: str) -> Language:
        languages, rest = self.languages, len(low) - 1
        if not low.strip("0") and not high.strip("9"):
            return languages.repeat(languages.between(ord("0"), ord("9")), len(low), len(low))
        choices = []
        for first in map(str, range(int(low[0]), int(high[0]) + 1)):
            tail = self.digits(low[1:] if first == low[0] else "0" * rest, high[1:] if first == high[0] else "9" * rest)
            choices.append(languages.sequence([self.character(first), tail]))
        return languages.either(choices)


def _check_length(source: str) -> None:
    if len(source) > MAX_PATTERN_LENGTH:
        raise Unsupported(f"the pattern {shown(source)} is longer than {MAX_PATTERN_LENGTH} characters")


@lru_cache(maxsize=64)
def regexp_matcher(source: str, operators: str, ignore_case: bool) -> tuple[Callable[[str], bool], int]:
    """The test, and the steps that it took to build."""
    _check_length(source)
    if ignore_case and (not source or "()" in source or '""' in source):
        raise Unsupported('an empty regexp, () or "" is not supported with case_insensitive')
    parser = _RegexpParser(source, operators, ignore_case)
    return parser.languages.matcher(parser.whole()), parser.languages.steps


def wildcard_literals(source: str) -> list[str]:
    """The stretches of plain text around the wildcards."""
    stretches = [""]
    for piece in _WILDCARD_PIECE.finditer(source):
        if piece[0] in "*?":
            stretches.append("")
        else:
            stretches[-1] += piece[1]
    return stretches


def wildcard_matcher(source: str, ignore_case: bool) -> Callable[[str], object]:
    _check_length(source)
    glob = _WILDCARD_PIECE.sub(
        lambda piece: piece[0] if piece[0] in "*?" else f"[{piece[1]}]" if piece[1] in "*?[" else piece[1], source
    )
    # fnmatch never backtracks past a star that it has placed.
    return re.compile(fnmatch.translate(glob), re.ASCII | (re.IGNORECASE if ignore_case else 0)).match
