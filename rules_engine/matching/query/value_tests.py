"""Tests of the values of one field."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from rules_engine.matching.query.analysis import distinct_tokens, lowercase, split
from rules_engine.matching.query.mapping import Kind
from rules_engine.matching.query.nodes import Accepted, Exists, Leaf, OneOf, Phrase

ValuesTest = Callable[[list[Any]], bool]


def values_test(leaf: Leaf) -> ValuesTest:
    is_text = leaf.field.kind is Kind.TEXT
    match leaf:
        case Exists():
            return bool
        case Phrase():
            return _phrase_test(leaf)
        case OneOf(terms=terms) if is_text:
            return lambda texts: any(not terms.isdisjoint(distinct_tokens(text)) for text in texts)
        case OneOf(terms=terms):
            return lambda values: not terms.isdisjoint(values)
        case Accepted(accepts=accepts) if is_text:
            literal = lowercase(max(leaf.literals, key=len, default=""))
            return lambda texts: any(any(map(accepts, distinct_tokens(text))) for text in texts if literal in text)
        case Accepted(accepts=accepts):
            return lambda values: any(map(accepts, values))


def _phrase_test(phrase: Phrase) -> ValuesTest:
    words = phrase.tokens
    longest, first, last = max(words, key=len), words[0], words[-1]
    wanted = f" {' '.join(words)}{'' if phrase.ends_in_prefix else ' '}"

    def is_in(text: str) -> bool:
        if phrase.slop:
            return all(word in text for word in words) and _is_near(phrase, split(text))
        start, end = text.find(first), text.rfind(last)
        if not 0 <= start <= end:
            return False
        # Splitting starts afresh at a space, so only this stretch of a long text needs it.
        stretch = text[text.rfind(" ", 0, start) + 1 : stop if (stop := text.find(" ", end)) >= 0 else None]
        return wanted in f" {' '.join(split(stretch))} "

    def test(texts: list[str]) -> bool:
        for text in texts:  # noqa: SIM110 (a generator takes twice as long)
            if longest in text and is_in(text):
                return True
        return False

    return test


def _is_near(phrase: Phrase, tokens: list[str]) -> bool:
    """Each word that is found says where the phrase would start. Those starts may differ by the slop."""
    places = {word: place for place, word in enumerate(phrase.tokens)}
    prefix = phrase.tokens[-1] if phrase.ends_in_prefix else None
    words = (prefix if prefix and token.startswith(prefix) else token for token in tokens)
    starts = sorted((position - places[word], word) for position, word in enumerate(words) if word in places)
    window: Counter[str] = Counter()
    oldest = 0
    for start, word in starts:
        window[word] += 1
        while start - starts[oldest][0] > phrase.slop:
            leaving = starts[oldest][1]
            window[leaving] -= 1
            if not window[leaving]:
                del window[leaving]
            oldest += 1
        if len(window) == len(places):
            return True
    return False
