"""`matches`: regular expressions that take linear time, through RE2."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

MAX_PROGRAM = 10_000  # RE2 instructions; time for each byte of text, and memory, grow with it
_IN_A_SET = 32  # The states of a set's automaton multiply, so a large one would outgrow its cache.


def _options() -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return options


class Regexes:
    """Many patterns, each with its number, in a few passes over a text."""

    def __init__(self, numbers: Mapping[str, int]) -> None:
        import re2

        self._sets: list[tuple[Any, list[int]]] = []
        self._single: list[tuple[Callable[[str], bool], int]] = []
        patterns = list(numbers)
        for start in range(0, len(patterns), _IN_A_SET):
            chunk, together = patterns[start : start + _IN_A_SET], re2.Set.SearchSet(_options())
            try:
                for pattern in chunk:
                    together.Add(pattern.encode())
                together.Compile()
            except re2.error:  # too large together
                self._single += [(compile_regex(pattern), numbers[pattern]) for pattern in chunk]
            else:
                self._sets.append((together, [numbers[pattern] for pattern in chunk]))

    def scan(self, text: str, found: set[int]) -> None:
        encoded = text.encode(errors="replace")
        for together, numbers in self._sets:
            if places := together.Match(encoded):
                found.update([numbers[place] for place in places])
        found.update([number for search, number in self._single if search(text)])


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Callable[[str], bool]:
    """A test of whether a text holds the pattern anywhere. Raises ValueError with the remedy."""
    import re2

    try:
        # As bytes, which RE2 still reads as UTF-8, to spare it working out character offsets.
        compiled = re2.compile(pattern.encode(), _options())
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        if any(mark in cause for mark in ("(?=", "(?!", "(?<", "invalid escape")):
            remedy = 'RE2 has no lookaround, backreference or \\Z, so combine tests with "all" and "not"'
        else:
            remedy = 'escape special characters with a backslash, or use "contains" for plain text'
        raise ValueError(f"bad regex ({cause[:200]}); {remedy}") from None
    if compiled.programsize > MAX_PROGRAM:
        raise ValueError("the regex is too large; use + or * in place of high counts such as {1000}")
    return lambda text: compiled.search(text.encode(errors="replace")) is not None
