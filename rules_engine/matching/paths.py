"""JSONPaths: parsed by jsonpath-ng, and held to the parts of it that run in linear time."""

import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from jsonpath_ng import Child, Descendants, Fields, Index, Root, Slice, This
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.ext.filter import And, Expression, Filter, Or
from jsonpath_ng.ext.iterable import Keys, Len
from jsonpath_ng.ext.parser import ExtendedJsonPathParser
from jsonpath_ng.jsonpath import JSONPath, Wildcard

from rules_engine.matching.regexes import compile_regex

MAX_PATH_DEPTH = 50

_parser = ExtendedJsonPathParser()
_parsing = threading.Lock()


class _Matching:
    """Stands in for a filter's `=~`, which jsonpath-ng would give to Python's backtracking `re`."""

    def __init__(self, target: Any, pattern: str) -> None:
        self.left = target  # the name under which jsonpath-ng looks for `$` inside a filter
        self._holds = compile_regex(pattern)

    def find(self, datum: Any) -> list[Any]:
        return [found for found in self.left.find(datum) if isinstance(found.value, str) and self._holds(found.value)]


def _steps(node: Any) -> list[str | int] | None:
    """The keys and indices of a path from the root to a single value; None for any other path."""
    steps: list[str | int] = []
    while type(node) is Child:
        step = node.right
        choices = step.fields if type(step) is Fields else step.indices if type(step) is Index else ()
        if len(choices) != 1:
            return None
        steps.append(choices[0])
        node = node.left
    return steps[::-1] if type(node) is Root else None


def _restrain(node: Any, depth: int, in_filter: bool, descents: list[Any]) -> None:
    """Refuse what could take more than linear time, and move regexes to RE2."""
    kind = type(node)
    if depth > MAX_PATH_DEPTH:
        raise ValueError(f"the JSONPath has more than {MAX_PATH_DEPTH} steps; shorten it")
    if kind is Root and in_filter:
        raise ValueError("inside a filter, '$' may only lead to a single value; start from '@' instead")
    if kind is Descendants:
        descents.append(node)
        if len(descents) > 1:
            raise ValueError("a JSONPath may use '..' once; spell out the other steps")
    if kind in (Child, Descendants):
        if _steps(node) is None:
            _restrain(node.left, depth + 1, in_filter, descents)
            _restrain(node.right, depth + 1, True, descents)
    elif kind in (Filter, And, Or):
        for part in node.expressions if kind is Filter else node.operands:
            _restrain(part, depth + 1, True, descents)
    elif kind is Expression:
        _restrain(node.target, depth + 1, True, descents)
        if isinstance(node.value, JSONPath):
            _restrain(node.value, depth + 1, True, descents)
        if node.op == "=~":
            node.target, node.op, node.value = _Matching(node.target, str(node.value)), None, None
    elif kind not in (Root, This, Fields, Index, Slice, Wildcard, Len, Keys):
        raise ValueError(
            "this JSONPath computes or rearranges values, which is not supported; use names, indices, slices, "
            "'*', '..' and filters, and write a name with odd characters as ['the name']"
        )


@lru_cache(maxsize=1024)
def compile_path(path: str) -> Callable[[Any], list[Any]]:
    """A function from a document to the values that the path selects. Raises ValueError with the remedy."""
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(path)
    except JSONPathError as error:
        raise ValueError(
            f"bad JSONPath ({str(error).strip()[:200]}); write it like $.payload.tier, $.files[*].name or $['odd name']"
        ) from None
    steps = _steps(parsed)
    if steps is None:
        _restrain(parsed, 0, False, [])
        return lambda document: [found.value for found in parsed.find(document)]

    def walk(value: Any) -> list[Any]:
        for step in steps:
            if type(step) is str and type(value) is dict:
                value = value.get(step)
            elif type(step) is int and type(value) is list and -len(value) <= step < len(value):
                value = value[step]
            else:
                return []
        return [value]

    return walk
