"""The match family: text that is analysed as the field is, on one field or on several."""

from dataclasses import dataclass
from functools import partial

from rules_engine.matching.query import leaves
from rules_engine.matching.query.analysis import tokens
from rules_engine.matching.query.errors import BadValue, Unsupported, shown
from rules_engine.matching.query.mapping import KINDS, Field, Kind
from rules_engine.matching.query.nodes import NOTHING, AnyOf, Node, Phrase, joined, with_minimum
from rules_engine.matching.query.scope import Scope

MATCH_TYPES = ("best_fields", "most_fields", "cross_fields", "phrase", "phrase_prefix", "bool_prefix")
# The values of an array are 100 positions apart, in an order that the sender of a document does not fix.
MAX_SLOP = 99


def word(field: Field, token: str) -> Node:
    return Phrase(field, (token,))


def _ends_in_word(text: str, words: list[str]) -> bool:
    """Whether typing on would lengthen the last word."""
    last = words[-1]
    return tokens(text + last[-1]) == [*words[:-1], last + last[-1]]


@dataclass(frozen=True)
class Match:
    type: str = "best_fields"
    require_all: bool = False
    minimum: str | None = None
    slop: int = 0
    without_tokens: Node | None = None

    def search(self, scope: Scope, text: str) -> Node | None:
        words = tokens(text)
        scope.reading.spend(len(words) * len(scope.names) // 10)
        if self.type == "cross_fields" and len(words) > 1:
            return self._across_fields(scope, text, words)
        return scope.search(partial(self.on_field, text=text, words=words), without_tokens=self.without_tokens)

    def on_field(self, field: Field, text: str, words: list[str]) -> Node | None:
        if field.kind is not Kind.TEXT:
            if self.type == "phrase_prefix":
                raise BadValue(f"a phrase prefix needs a text field, not one of type {field.kind}")
            is_prefix = self.type == "bool_prefix" and field.kind is Kind.KEYWORD
            return leaves.prefix(field, text) if is_prefix else leaves.term(field, text)
        if not words:
            return None
        if self.type in ("phrase", "phrase_prefix"):
            return self._phrase(field, text, words)
        return self.on_words(field, words, ends_in_prefix=self.type == "bool_prefix" and _ends_in_word(text, words))

    def on_words(self, field: Field, words: list[str], *, ends_in_prefix: bool) -> Node:
        clauses = [word(field, token) for token in words]
        if ends_in_prefix:
            clauses[-1] = leaves.prefix(field, words[-1])
        return self._joined(clauses)

    def _joined(self, clauses: list[Node]) -> Node:
        return with_minimum(joined(clauses, require_all=self.require_all) or NOTHING, self.minimum)

    def _phrase(self, field: Field, text: str, words: list[str]) -> Node:
        is_prefix, slop = self.type == "phrase_prefix", self.slop if len(words) > 1 else 0
        if slop > MAX_SLOP:
            raise Unsupported(f"a slop above {MAX_SLOP} is not supported")
        repeats = len(set(words)) < len(words) or (is_prefix and any(w.startswith(words[-1]) for w in words[:-1]))
        if slop and repeats:
            raise Unsupported(f"slop is not supported on {shown(text)}, which repeats a word")
        return Phrase(field, tuple(words), slop, is_prefix)

    def _across_fields(self, scope: Scope, text: str, words: list[str]) -> Node | None:
        """Each word may be in a different text field. Other fields get the text whole."""

        def in_text(token: str, field: Field) -> Node:
            return word(field, token) if field.kind is Kind.TEXT else NOTHING

        def elsewhere(field: Field) -> Node:
            return NOTHING if field.kind is Kind.TEXT else leaves.term(field, text)

        blended = self._joined([scope.search(partial(in_text, token)) or NOTHING for token in words])
        if all(KINDS.get(name) is Kind.TEXT for name in scope.names):
            return blended
        if scope.counts_clauses:
            raise Unsupported("minimum_should_match is not supported with cross_fields unless every field is text")
        return AnyOf((blended, scope.search(elsewhere) or NOTHING))
