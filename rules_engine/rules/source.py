"""JSON text to values, with the line of each value and a refusal of repeated keys."""

import re
from typing import Any

import msgspec

from rules_engine.rules.problems import MAX_PROBLEMS, Place, Problem, RuleError, Steps

MAX_NESTING = 100
MAX_VALUES = 250_000

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep; flatten it"


def parse_source(text: str, file: str) -> tuple[Any, Place, list[Problem]]:
    """The value, the place of its root, and its repeated keys. Raises RuleError if there is no value to go on with."""
    if not text.strip():
        raise RuleError([Problem(Place(file), 'is empty; a rule file holds {"rules": [...]}')])
    encoded = text.encode(errors="replace")
    try:
        value = msgspec.json.decode(encoded)
    except RecursionError:
        raise RuleError([Problem(Place(file), _TOO_DEEP)]) from None
    except (msgspec.DecodeError, ValueError) as error:
        raise RuleError([_syntax_problem(str(error), encoded, file)]) from None
    return value, *_locate(text, file)


def _syntax_problem(error: str, encoded: bytes, file: str) -> Problem:
    if "truncated" in error:
        place = Place(file, lines={(): encoded.rstrip().count(b"\n") + 1})
        return Problem(place, "the JSON stops before its end; close each bracket and quote, or finish writing the file")
    found = re.fullmatch(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)", error)
    if not found:
        return Problem(Place(file), f"not valid JSON: {error}")
    before, after = encoded[: int(found[2])], encoded[int(found[2]) :]
    column = len(before.rpartition(b"\n")[2].decode(errors="replace")) + 1
    near = after[:80].decode(errors="replace").partition("\n")[0][:20]
    if "escape" in error:
        remedy = "write each backslash twice, as in \\\\d"
    elif "trailing comma" in error:
        remedy = "remove that comma"
    elif near.startswith(("//", "/*", "#")):
        remedy = 'JSON has no comments, so put notes in "description"'
    elif near.startswith(("'", "\u201c", "\u201d")):
        remedy = "use straight double quotes"
    else:
        remedy = "look for a missing comma, quote or bracket just before it"
    place = Place(file, lines={(): before.count(b"\n") + 1})
    return Problem(place, f"not valid JSON at column {column}, near {near!r}: {found[1]}; {remedy}")


def _locate(text: str, file: str) -> tuple[Place, list[Problem]]:
    """Walk text that is known to be valid JSON."""
    lines: dict[Steps, int] = {}
    repeated: list[Problem] = []
    # For each open bracket, its path, and the keys so far (an object) or the number of items so far (an array).
    open_brackets: list[tuple[Steps, set[str] | int]] = []
    steps: Steps = ()
    line, values, awaits_value = 1, 0, True
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token == "\n":
            line += 1
            continue
        if token in ("}", "]"):
            open_brackets.pop()
            continue
        if not awaits_value:
            parent, seen = open_brackets[-1]
            if isinstance(seen, set):
                key = msgspec.json.decode(token) if "\\" in token else token[1:-1]
                steps, awaits_value = (*parent, key), True
                if key in seen and len(repeated) <= MAX_PROBLEMS:
                    message = f"key {key[:100]!r} is already on line {lines[steps]}; keep one of the two"
                    repeated.append(Problem(Place(file, steps, {steps: line}), message))
                seen.add(key)
                lines[steps] = line
                continue
            steps, open_brackets[-1] = (*parent, seen), (parent, seen + 1)
        lines.setdefault(steps, line)
        values, awaits_value = values + 1, False
        if token in ("{", "["):
            open_brackets.append((steps, set() if token == "{" else 0))
        if len(open_brackets) > MAX_NESTING:
            raise RuleError([Problem(Place(file, lines={(): line}), _TOO_DEEP)])
        if values > MAX_VALUES:
            raise RuleError([Problem(Place(file), f"holds more than {MAX_VALUES:,} JSON values; shorten it")])
    return Place(file, (), lines), repeated
