"""Regular languages with intersection and complement, matched by a table that is built at load time.

Each state of the table is a Brzozowski derivative: what is left of the language after reading some text.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Any

from rules_engine.matching.query.errors import Unsupported

MAX_STEPS = 300_000
LAST_CODE = 0x10FFFF

Language = int


class Languages:
    """Builds languages. Equal ones get the same number, which is what keeps the table finite."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Any, ...], Language] = {}
        self._forms: list[tuple[Any, ...]] = []
        self._accepts_empty: list[bool] = []
        self._derivatives: dict[tuple[Language, int], Language] = {}
        self._edges = {0}
        self.steps = 0
        self.nothing = self._make(("nothing",), False)
        self.empty = self._make(("empty",), True)
        self.anything = self._make(("not", self.nothing), True)

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise Unsupported("this regexp is too complex; shorten its counted repeats, or split it in two")

    def _make(self, form: tuple[Any, ...], accepts_empty: bool) -> Language:
        if form not in self._numbers:
            self._numbers[form] = len(self._forms)
            self._forms.append(form)
            self._accepts_empty.append(accepts_empty)
        return self._numbers[form]

    def between(self, first: int, last: int) -> Language:
        self._edges |= {first, last + 1}
        return self._make(("between", first, last), False)

    def sequence(self, parts: Iterable[Language]) -> Language:
        rest = self.empty
        for part in reversed(list(parts)):
            rest = self._pair(part, rest)
        return rest

    def _pair(self, head: Language, rest: Language) -> Language:
        if self.nothing in (head, rest):
            return self.nothing
        if self.empty in (head, rest):
            return rest if head == self.empty else head
        return self._make(("pair", head, rest), self._accepts_empty[head] and self._accepts_empty[rest])

    def _combine(self, operator: str, parts: Iterable[Language], neutral: Language, absorbing: Language) -> Language:
        members: set[Language] = set()
        for part in parts:
            form = self._forms[part]
            members.update(form[1] if form[0] == operator else (part,))
        self._spend(len(members))
        members.discard(neutral)
        if absorbing in members:
            return absorbing
        if len(members) < 2:
            return members.pop() if members else neutral
        accepts_empty = (any if operator == "or" else all)(self._accepts_empty[member] for member in members)
        return self._make((operator, frozenset(members)), accepts_empty)

    def either(self, parts: Iterable[Language]) -> Language:
        return self._combine("or", parts, self.nothing, self.anything)

    def both(self, parts: Iterable[Language]) -> Language:
        return self._combine("and", parts, self.anything, self.nothing)

    def opposite(self, part: Language) -> Language:
        form = self._forms[part]
        return int(form[1]) if form[0] == "not" else self._make(("not", part), not self._accepts_empty[part])

    def repeat(self, part: Language, least: int, most: int | None) -> Language:
        if most == 0:
            return self.empty
        if least == 0 and most is None and self._forms[part] == ("between", 0, LAST_CODE):
            return self.anything
        return self._make(("repeat", part, least, most), least == 0 or self._accepts_empty[part])

    def _after(self, language: Language, code: int) -> Language:
        self._spend(1)
        if (language, code) not in self._derivatives:
            self._derivatives[language, code] = self._derive(language, code)
        return self._derivatives[language, code]

    def _derive(self, language: Language, code: int) -> Language:
        match self._forms[language]:
            case ("between", first, last) if first <= code <= last:
                return self.empty
            case ("pair", _, _):
                # A loop, so that a long run of optional parts does not recurse.
                ways = []
                while (form := self._forms[language])[0] == "pair":
                    _, head, language = form
                    ways.append(self._pair(self._after(head, code), language))
                    if not self._accepts_empty[head]:
                        return self.either(ways)
                return self.either([*ways, self._after(language, code)])
            case ("or" | "and" as operator, members):
                return (self.either if operator == "or" else self.both)([self._after(one, code) for one in members])
            case ("not", part):
                return self.opposite(self._after(part, code))
            case ("repeat", part, least, most):
                return self._pair(self._after(part, code), self.repeat(part, max(least - 1, 0), most and most - 1))
        return self.nothing

    def _table(self, start: Language, edges: list[int]) -> dict[Language, list[Language]]:
        table: dict[Language, list[Language]] = {}
        waiting = {start}
        while waiting:
            state = waiting.pop()
            table[state] = [self._after(state, code) for code in edges]
            waiting.update(following for following in table[state] if following not in table)
        return table

    def is_empty(self, language: Language) -> bool:
        return not any(self._accepts_empty[state] for state in self._table(language, sorted(self._edges)))

    def matcher(self, start: Language) -> Callable[[str], bool]:
        """A test of whole strings that takes one step for each character."""
        edges = sorted(self._edges)
        table = self._table(start, edges)
        accepting = {state for state in table if self._accepts_empty[state]}
        settled = (self.nothing, self.anything)

        def matches(text: str) -> bool:
            state = start
            for character in text:
                state = table[state][bisect_right(edges, ord(character)) - 1]
                if state in settled:
                    break
            return state in accepting

        return matches
