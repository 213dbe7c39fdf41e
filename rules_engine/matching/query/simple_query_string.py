"""simple_query_string: operators apply from left to right, and bad syntax is skipped instead of refused."""

import re

from rules_engine.matching.query.errors import Unsupported, shown
from rules_engine.matching.query.nodes import EVERYTHING, NOTHING, AnyOf, Bool, Node, joined, with_minimum
from rules_engine.matching.query.options import Options
from rules_engine.matching.query.query_terms import MAX_GROUP_DEPTH, TermReader
from rules_engine.matching.query.scalars import trim
from rules_engine.matching.query.scope import Reading

_SPACES = " \t\n\r"
_NEAR = "\0"  # Stands for the ~ after a phrase, which has a flag of its own.
_FLAGS = {
    "AND": "+",
    "OR": "|",
    "NOT": "-",
    "PREFIX": "*",
    "PHRASE": '"',
    "PRECEDENCE": "()",
    "ESCAPE": "\\",
    "WHITESPACE": _SPACES,
    "FUZZY": "~",
    "NEAR": _NEAR,
    "SLOP": _NEAR,
    "NONE": "",
}
_FLAGS["ALL"] = "".join(_FLAGS.values())


class _Chain:
    """Clauses so far. A change of operator makes all of them the first clause of a new bool."""

    def __init__(self, require_all: bool) -> None:
        self.usual = "+" if require_all else "|"
        self.clauses: list[Node] = []
        self.joining: str | None = None
        self.pending: str | None = None
        self.changes = 0

    def add(self, query: Node | None, is_negated: bool) -> None:
        if not query:
            return
        if self.clauses:
            operator = self.pending or self.usual
            if self.joining not in (None, operator):
                self.clauses = [self.query() or NOTHING]
                self.changes += 1
            self.joining = operator
        self.clauses.append(Bool(should=(EVERYTHING,), must_not=(query,)) if is_negated else query)
        self.pending = None

    def query(self) -> Node | None:
        return joined(self.clauses, require_all=self.joining == "+")


class _Parser:
    def __init__(self, source: str, operators: str, terms: TermReader) -> None:
        self.source, self.operators, self.terms = source, operators, terms
        self.token_ends = set(operators) & set('"|+()' + _SPACES)
        self.place = 0
        self.closings: dict[int, int] = {}
        opened = []
        for bracket in re.finditer(r"\\.|[()]" if "\\" in operators else "[()]", source, re.DOTALL):
            if bracket[0] == "(":
                opened.append(bracket.start())
            elif bracket[0] == ")" and opened:
                self.closings[opened.pop()] = bracket.start()

    def group(self, end: int, depth: int) -> Node | None:
        chain, is_negated = _Chain(self.terms.match.require_all), False
        while self.place < end:
            if depth + chain.changes > MAX_GROUP_DEPTH:
                raise Unsupported(f"brackets and changes of operator nest deeper than {MAX_GROUP_DEPTH} levels")
            character = self.source[self.place]
            if character not in self.token_ends and not (character == "-" and "-" in self.operators):
                chain.add(self.token(end), is_negated)
            else:
                self.place += 1
                if character in "+|" and chain.clauses:
                    chain.pending = chain.pending or character
                elif character == '"':
                    self.phrase(chain, end, is_negated)
                elif character == "(" and (closing := self.closings.get(self.place - 1, end)) < end:
                    if closing == self.place:
                        chain.pending = None
                    chain.add(self.group(closing, depth + chain.changes + 1), is_negated)
                    self.place = closing + 1
            is_negated = character == "-" and "-" in self.operators and not is_negated
        return chain.query()

    def escape(self, end: int) -> str | None:
        """The escaped character at this place, if there is one."""
        if self.source[self.place] != "\\" or "\\" not in self.operators:
            return None
        self.place += 2
        return self.source[self.place - 1 : min(self.place, end)]

    def distance(self, end: int) -> int:
        """The number after the ~ at this place."""
        start = self.place = self.place + 1
        while self.place < end and self.source[self.place] not in self.token_ends:
            self.place += 1
        given = self.source[start : self.place] or "2"
        return max(int(given), 0) if re.fullmatch(r"[+-]?\d{1,9}", given) else 0

    def phrase(self, chain: _Chain, end: int, is_negated: bool) -> None:
        start, characters = self.place, []
        while self.place < end and self.source[self.place] != '"':
            if (character := self.escape(end)) is None:
                character = self.source[self.place]
                self.place += 1
            characters.append(character)
        if self.place >= end:
            self.place = start  # An unclosed quote is skipped.
            return
        slop = 0
        if _NEAR in self.operators and self.source.startswith("~", self.place + 1, end):
            self.place += 1
            slop = self.distance(end) if self.place + 1 < end else 0
        if self.place == start:
            chain.pending = None
        else:
            chain.add(self.terms.phrase(None, "".join(characters), slop), is_negated)
        self.place += 1

    def token(self, end: int) -> Node | None:
        text, is_prefix = "", False
        while self.place < end and self.source[self.place] not in self.token_ends:
            if (character := self.escape(end)) is not None:
                text, is_prefix = text + character, False
                continue
            character = self.source[self.place]
            if text and character == "~" and "~" in self.operators:
                if self.distance(end):
                    raise Unsupported(f"the fuzzy term {shown(text + '~')} is not supported")
                return self.terms.words(None, [text])
            is_prefix = bool(text) and character == "*" and "*" in self.operators
            text += character
            self.place += 1
        if is_prefix:
            return self.terms.prefix(None, text[:-1], is_simple=True) or AnyOf(())
        return self.terms.words(None, [text]) if text else None


def read_simple_query_string(options: Options, reading: Reading) -> Node:
    minimum = options.minimum()
    terms = TermReader.from_options(options, options.scope(reading, counts_clauses=minimum is not None))
    operators = _FLAGS["ALL"] if options.get("flags") == -1 else options.flags(_FLAGS)
    source = options.required("query")
    if trim(source) == "*":
        return EVERYTHING
    return with_minimum(_Parser(source, operators, terms).group(len(source), 0) or NOTHING, minimum)
