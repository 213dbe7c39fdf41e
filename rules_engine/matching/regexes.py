"""`matches`: regular expressions that take linear time, through RE2."""

from collections.abc import Callable
from functools import lru_cache

MAX_PROGRAM = 10_000  # RE2 instructions; time for each byte of text, and memory, grow with it


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Callable[[str], bool]:
    """A test of whether a text holds the pattern anywhere. Raises ValueError with the remedy."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        # As bytes, which RE2 still reads as UTF-8, to spare it working out character offsets.
        compiled = re2.compile(pattern.encode(), options)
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
