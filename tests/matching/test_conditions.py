"""The meaning of each test, as docs/rules.md gives it. The matcher and `explain` must both agree with it."""

import pytest

from rules_engine.matching.explain import Explainer
from rules_engine.rules.loading import RuleError
from tests.rules.building import failure, rules_of


def holds(when, **event):
    rules = rules_of(when)
    matched = bool(rules.match(failure(**event)))
    assert Explainer(rules.rules[0]).explain(failure(**event)).matched == matched
    return matched


@pytest.mark.parametrize(
    ("phrase", "text", "expected"),
    [
        ("server error", "503 SERVER Error", True),
        ("Échec du téléchargement", "ÉCHEC DU TÉLÉCHARGEMENT", True),
        ("größe", "GRÖSSE", True),
        ("βολος", "ΒΟΛΟΣ", True),
        ("délai", "DE\u0301LAI", True),
        ("de\u0301lai", "Délai", True),
        ("delai", "délai", False),
        pytest.param("boom", "a" + "\u0301\u0316" * 200_000 + "boom", True, id="a long run of accents"),
        ("izmir", "İZMİR", True),
        ("连接超时", "下载失败: 连接超时 🚀", True),
        ("error", "\ud800 error", True),
        ("TimeLimit", "SoftTimeLimitExceeded", True),
        ("Client Error", "ClientError", False),
        ("code: 1", "code: 1", True),
        ("code: 1", "code: 143", False),
        ("code: 1", "code: 1.5", False),
        ("code: 1", "code: 1. Sorry", True),
        ("code: 1", "code: 1, 2", True),
        ("code: 1", "code: 12, then code: 1", True),
        ("503 Server", "1503 Server", False),
        ("503 Server", "0.503 Server", False),
        ("503 Server", "Oops.503 Server", True),
        ("503", "HTTP503", True),
        ("11", "111", False),
        ("10.0.", "10.0.3.7", True),
        ("a.*b", "a to b", False),
    ],
)
def test_contains(phrase, text, expected):
    assert holds({"field": "text", "contains": phrase}, error=text) == expected


def test_text_is_error_exception_and_traceback():
    for field in ("error", "exception", "traceback"):
        assert holds({"field": "text", "contains": "boom"}, **{field: "Boom"})
    assert not holds({"field": "text", "contains": "boom"}, payload="boom")
    assert not holds({"field": "text", "contains": "bo om"}, error="bo", exception="om")
    assert not holds({"field": "exception", "contains": "boom"}, error="boom")


@pytest.mark.parametrize(
    ("test", "value", "expected"),
    [
        ({"equals": 1}, 1.0, True),
        ({"equals": 1}, True, False),
        ({"equals": True}, 1, False),
        ({"equals": False}, 0, False),
        ({"equals": False}, False, True),
        ({"equals": 0}, 0, True),
        ({"equals": ""}, "", True),
        ({"equals": 1}, "1", False),
        ({"equals": "a"}, "A", False),
        ({"equals": 2**53 + 1}, 2**53, False),
        ({"equals": [1, 2]}, [1, 2], True),
        ({"equals": {"a": [1]}}, {"a": [True]}, False),
        ({"in": [1, "a"]}, True, False),
        ({"in": [True, 2]}, 2, True),
        ({"in": ["a"]}, {"a": 1}, False),
        ({"gt": 0}, True, False),
        ({"gt": 0}, "1", False),
        ({"gt": 0}, float("nan"), False),
        ({"gt": 2**53}, 2**53 + 1, True),
        ({"gt": 1}, 1, False),
        ({"gte": 1}, 1, True),
        ({"lt": 1}, 1, False),
        ({"lte": 1}, 1, True),
        ({"lt": 0}, -1, True),
        ({"contains": "1"}, 1, False),
        ({"contains": ["x", "b"]}, "ABC", True),
        ({"matches": "b+c"}, "abbcd", True),
        ({"matches": "B"}, "b", False),
        ({"matches": "(?i)^É.$"}, "éü", True),
        ({"matches": "x"}, "\ud800x", True),
        ({"exists": True}, "", True),
        ({"exists": True}, [], True),
        ({"exists": True}, False, True),
        ({"exists": False}, 0, False),
        ({"equals": "b"}, ["a", ["b"]], True),
        ({"contains": "urgent"}, ["x", "Urgent!"], True),
        ({"gt": 1, "lt": 5}, [0, 9], False),
        ({"gt": 1, "lt": 5}, [0, 3], True),
        ({"contains": "a", "matches": "b"}, ["a", "b"], False),
    ],
)
def test_a_value(test, value, expected):
    assert holds({"field": "$.payload.x", **test}, payload={"x": value}) == expected


@pytest.mark.parametrize("payload", [{}, {"x": None}, "text", [1], None])
@pytest.mark.parametrize("field", ["$.payload.x", "$.payload.x[*]", "worker"])
def test_an_absent_field_fails_every_test_but_exists_false(field, payload):
    for test in ({"equals": "a"}, {"in": [0]}, {"contains": "a"}, {"matches": "^"}, {"lt": 9}, {"exists": True}):
        assert not holds({"field": field, **test}, payload=payload)
        assert holds({"not": {"field": field, **test}}, payload=payload)
    assert holds({"field": field, "exists": False}, payload=payload)


def test_times_and_durations_may_be_written_as_such():
    assert holds({"field": "duration", "gt": "1h"}, duration=3601)
    assert not holds({"field": "duration", "gt": "1h"}, duration=3600)
    assert holds({"field": "time", "lt": "2027-01-05"}, time="2027-01-04T23:59:59Z")


def test_two_paths_may_be_met_by_different_elements_and_a_filter_by_one():
    payload = {"files": [{"kind": "dem", "size": 1}, {"kind": "slc", "size": 900}]}
    apart = [{"field": "$.payload.files[*].kind", "equals": "dem"}, {"field": "$.payload.files[*].size", "gt": 100}]
    assert holds({"all": apart}, payload=payload)
    assert not holds({"field": "$.payload.files[?(@.kind == 'dem')].size", "gt": 100}, payload=payload)
    assert holds({"field": "$.payload.files[?(@.kind == 'slc')].size", "gt": 100}, payload=payload)


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("$.payload.list[0].n", 1),
        ("$.payload.list[-1].n", 2),
        ("$.payload.list[1:].n", 2),
        ("$['payload']['odd name']", 3),
        ("$..deep", 4),
        ("$.payload.*.deep", 4),
        ("$.payload.list.`len`", 2),
        ("$.payload.list[?(@.s =~ '^b+$')].n", 2),
        ("$.payload.list[?(@.n > 5 || @.s =~ 'a')].n", 1),
        ("$.payload.list[?(@.n == $.attempt)].n", 1),
    ],
)
def test_paths(path, found):
    payload = {"list": [{"n": 1, "s": "a"}, {"n": 2, "s": "bb"}], "odd name": 3, "inner": {"deep": 4}}
    for number in range(1, 5):
        assert holds({"field": path, "equals": number}, payload=payload) == (number == found)


def test_an_index_does_not_reach_into_a_string_or_past_the_end():
    assert holds({"field": "$.payload[0]", "exists": False}, payload="text")
    assert holds({"field": "$.payload[-2]", "exists": False}, payload=[1])


def test_no_regex_backtracks():
    """With Python's `re`, either of these would outlive the test's timeout."""
    text = "a" * 5000 + "!"
    assert not holds({"field": "error", "matches": "^(a+)+$"}, error=text)
    assert not holds({"field": "$.payload[?(@.s =~ '^(a+)+$')]", "exists": True}, payload=[{"s": text}])
    nested = "$.payload[?(@.in[?(@.s =~ '^(a+)+$')] && !@.x)]"
    assert not holds({"field": nested, "exists": True}, payload=[{"in": [{"s": text}]}])


@pytest.mark.parametrize(
    "path",
    [
        "$.error.`sub(/(a+)+$/, x)`",
        "$.a[?(@.b.`sub(/(a+)+$/, x)` == 'x')]",
        "$.a * 1000000000",
        "$..a..b",
        "$.a[?($..b)]",
        "$.a[*].`parent`.`parent`",
        "$.a[?(@.s =~ '(a)\\\\1')]",
        "$" + "[*]" * 1000,
    ],
    ids=lambda path: path[:40],
)
def test_paths_that_could_run_long_are_refused(path):
    with pytest.raises(RuleError, match=r"when\.field"):
        rules_of({"field": path, "exists": True})
