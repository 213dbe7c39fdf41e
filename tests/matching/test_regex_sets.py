import random

import pytest

from rules_engine.matching.regexes import Regexes, compile_regex

PIECES = ["a", "b+", "é", r"\d{1,3}", ".*", r"\b", "^", "$", "(?i:AB)", "(?m:^b)", r"\s", "(a|1)?"]


@pytest.mark.parametrize("large", [[], [rf"\pL{{6}}{number}" for number in range(40)]], ids=["small", "large"])
def test_patterns_searched_together_find_what_each_finds_alone(large):
    rng = random.Random(3)
    patterns = [*{"".join(rng.choices(PIECES, k=3)): None for _ in range(100)}, *large]
    together = Regexes({pattern: number for number, pattern in enumerate(patterns)})
    for _ in range(300):
        text, found = "".join(rng.choices("aabbé1 \n\udc80", k=rng.randrange(14))), set()
        together.scan(text, found)
        assert found == {number for number, pattern in enumerate(patterns) if compile_regex(pattern)(text)}
