"""query_string: Lucene's classic syntax, in which AND and OR mark their neighbours and have no precedence."""

import re
from dataclasses import replace

from rules_engine.matching.query.errors import QueryError, Unsupported, shown
from rules_engine.matching.query.full_text import MATCH_TYPES
from rules_engine.matching.query.leaves import Bounds
from rules_engine.matching.query.nodes import NOTHING, Bool, Boosted, Node, allowing_negation, with_minimum
from rules_engine.matching.query.options import Options
from rules_engine.matching.query.query_lexer import Token, lex, syntax_error, unescape
from rules_engine.matching.query.query_terms import MAX_GROUP_DEPTH, TermReader
from rules_engine.matching.query.scalars import parse_double, trim
from rules_engine.matching.query.scope import Reading

_SPECIAL = re.compile(r'[\\+\-!():^\[\]"{}~*?|&/]')
_ENDS_A_RUN = (":", "star", "slop", "boost", "and", "or")
_TERMS = ("word", "star", "prefix", "wildcard", "regexp", "sign", "quoted")

Clause = tuple[str, Node]


class _Parser:
    def __init__(self, source: str, terms: TermReader, phrase_slop: int) -> None:
        self.source, self.terms, self.phrase_slop = source, terms, phrase_slop
        self.tokens = [*lex(source), *[Token("end", "", len(source) - 1)] * 3]
        self.place = 0
        self.require_all = terms.match.require_all

    def sees(self, *kinds: str, ahead: int = 0) -> bool:
        return self.tokens[self.place + ahead].kind in kinds

    def takes(self, *kinds: str) -> Token | None:
        return self.take(*kinds) if self.sees(*kinds) else None

    def take(self, *kinds: str) -> Token:
        token = self.tokens[self.place]
        if token.kind not in kinds:
            cause = "the query ends too early" if token.kind == "end" else f"an unexpected {shown(token.text)}"
            raise syntax_error(self.source, token.place, cause)
        self.place += 1
        return token

    def run_continues(self, ahead: int) -> bool:
        return self.sees("word", ahead=ahead) and not self.sees(*_ENDS_A_RUN, ahead=ahead + 1)

    def group(self, field: str | None, depth: int) -> Node | None:
        if depth > MAX_GROUP_DEPTH:
            raise Unsupported(f"brackets nest deeper than {MAX_GROUP_DEPTH} levels")
        clauses: list[Clause] = []
        first = self.add_next(clauses, field, depth, conjunction=None)
        while not self.sees(")", "end"):
            conjunction = self.takes("and", "or")
            self.add_next(clauses, field, depth, conjunction.kind if conjunction else None)
        if not clauses or (len(clauses) == 1 and first):
            return first
        must, should, must_not = (
            tuple(query for given, query in clauses if given == role) for role in ("must", "should", "must_not")
        )
        return allowing_negation(Bool(must, should, must_not))

    def add_next(self, clauses: list[Clause], field: str | None, depth: int, conjunction: str | None) -> Node | None:
        """Add a clause, or a run of bare words. Returns it unless it had a modifier."""
        usual_role = "must" if self.require_all else "should"
        if not conjunction and self.sees("word") and self.run_continues(1):
            words = [self.take("word").text]
            while self.run_continues(0):
                words.append(self.take("word").text)
            query = self.terms.words(field, [unescape(word) for word in words])
            parts = query.must + query.should if isinstance(query, Bool) else (query,) if query else ()
            clauses += [(usual_role, part) for part in parts]
            return query

        modifier = self.takes("plus", "not")
        query = self.clause(field, depth)
        joined_role = "must" if conjunction == "and" else "should" if conjunction and self.require_all else None
        if joined_role and clauses and clauses[-1][0] != "must_not":
            clauses[-1] = (joined_role, clauses[-1][1])
        if query and modifier and modifier.kind == "not":
            clauses.append(("must_not", query))
        elif query:
            clauses.append((joined_role or ("must" if modifier else usual_role), query))
        return None if modifier else query

    def clause(self, field: str | None, depth: int) -> Node | None:
        if self.sees("word", "star") and self.sees(":", ahead=1):
            field = unescape(self.take("word", "star").text)
            self.take(":")
        if self.takes("("):
            query = self.group(field, depth + 1)
            self.take(")")
            boost = self.takes("boost")
        elif opening := self.takes("open"):
            low, _, high, closing = self.bound(), self.take("to"), self.bound(), self.take("close")
            query = self.terms.between(field, Bounds(low, high, opening.text == "[", closing.text == "]"))
            boost = self.takes("boost")
        else:
            token, boost, slop = self.take(*_TERMS), self.takes("boost"), self.takes("slop")
            query, boost = self.term(field, token, slop), boost or self.takes("boost")
        return Boosted(query) if query and boost else query

    def bound(self) -> str:
        token = self.take("word", "quoted", "to")
        return unescape(token.text[1:-1] if token.kind == "quoted" else token.text)

    def term(self, field: str | None, token: Token, slop: Token | None) -> Node | None:
        text = unescape(token.text)
        match token.kind:
            case "quoted":
                distance = parse_double(slop.text[1:]) if slop else None
                if distance is not None and not 0 <= distance < 2**31:
                    raise syntax_error(self.source, token.place, "a slop that is out of range")
                return self.terms.phrase(field, text[1:-1], self.phrase_slop if distance is None else int(distance))
            case "star" | "wildcard":
                return self.terms.wildcard(field, token.text)
            case "prefix":
                return self.terms.prefix(field, text[:-1])
            case "regexp":
                return self.terms.regexp(field, token.text[1:-1])
        if slop:
            raise Unsupported(f"the fuzzy term {shown(token.text + slop.text)} is not supported")
        return self.terms.words(field, [text[0] if token.kind == "sign" else text])


def read_query_string(options: Options, reading: Reading) -> Node:
    minimum, default_field = options.minimum(), options.text("default_field")
    terms = TermReader.from_options(options, options.scope(reading, default_field, counts_clauses=minimum is not None))
    options.check_rewrite()
    options.skip(
        flags=["enable_position_increments"],
        counts=["max_determinized_states"],
        others=["tie_breaker", "fuzziness", "fuzzy_rewrite"],
    )
    terms = replace(
        terms,
        default_field=None if options.get("fields") else terms.scope.names[0],
        match=replace(terms.match, type=options.choice("type", MATCH_TYPES)),
        dates=options.date_style(with_format=False),
        allows_leading_wildcard=options.flag("allow_leading_wildcard", True),
    )
    phrase_slop, escapes = options.count("phrase_slop"), options.flag("escape")
    source = options.required("query")
    if not isinstance(options.get("fields", []), list):
        raise QueryError("'fields' must be a list")
    if not trim(source):
        return NOTHING
    parser = _Parser(_SPECIAL.sub(r"\\\g<0>", source) if escapes else source, terms, phrase_slop)
    query = parser.group(terms.default_field, 0) or NOTHING
    parser.take("end")
    while isinstance(query, Boosted):
        query = query.inner
    return with_minimum(query, minimum)
