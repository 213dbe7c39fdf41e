from rules_engine.matching.explain import Explainer
from tests.rules.building import contains, failure, rules_of

FRAMES = '  File "/app/client.py", line 12, in request_many\n    raise error\n' * 40


def explainer(when):
    return Explainer(rules_of(when).rules[0])


def test_each_condition_shows_its_value_and_whether_it_held():
    when = {"all": [contains("slow down"), {"not": {"field": "$.payload.tier", "in": ["test"]}}, contains("x", "run")]}
    explanation = explainer(when).explain(failure(traceback=FRAMES + "Größe: SLOW DOWN", payload={"tier": "test"}))
    phrase, negation, absent = explanation.findings[0].parts
    assert not explanation.matched
    assert (phrase.held, phrase.found) == (True, '"Größe: SLOW DOWN"')
    assert (negation.held, negation.parts[0].held, negation.parts[0].found) == (False, True, '"test"')
    assert (absent.held, absent.found) == (False, "nothing")


def test_the_wrong_kind_of_event_is_named_as_the_cause():
    findings = explainer(contains("lost")).explain(failure(event="job-offline", error="lost")).findings
    assert [(each.held, each.found) for each in findings] == [(False, "job-offline"), (True, '"lost"')]


def test_nearer_misses_score_higher():
    nearness = explainer(contains("Too Many Requests for url")).nearness
    texts = ["too many requests for url", "Too Many Request for url", "429: Too Many Requests", "No space left"]
    scores = [nearness(failure(error=text, traceback=FRAMES)) for text in texts]
    assert 1 == scores[0] > scores[1] > scores[2] > 0.6 > scores[3]


def test_a_phrase_cut_off_by_a_number_is_the_nearest_miss_of_all():
    assert explainer(contains("code: 1")).nearness(failure(error="code: 12")) == 0.99


def test_a_slip_of_case_or_type_is_near():
    nearness = explainer({"field": "$.payload", "in": ["ingest", 42]}).nearness
    assert nearness(failure(payload="Ingest")) == nearness(failure(payload="42")) == 0.99
    assert nearness(failure(payload=41)) > nearness(failure(payload=10**400)) == nearness(failure()) == 0


def test_a_query_is_shown_clause_by_clause():
    clauses = [{"term": {"status": "job-failed"}}, {"term": {"short_error.keyword": "Disk full"}}]
    explanation = explainer({"query": {"bool": {"must": [{"bool": {"must": clauses}}]}}}).explain(
        failure(status="job-failed", error="Disk full\n")
    )
    assert [(part.held, part.found) for part in explanation.findings[0].parts] == [
        (True, '"job-failed"'),
        (False, '"Disk full\\n"'),
    ]
    assert explanation.nearness > 0.9


def test_should_and_must_not_are_shown_as_any_and_not():
    tagged = [{"term": {"tags.keyword": tag}} for tag in ("a", "b")]
    event = failure(status="job-failed", tags=["b"])
    (either,) = explainer({"query": {"bool": {"should": tagged}}}).explain(event).findings
    (neither,) = explainer({"query": {"bool": {"must_not": tagged}}}).explain(event).findings
    assert (either.condition, either.held, [part.held for part in either.parts]) == ("any", True, [False, True])
    assert (neither.condition, neither.held, neither.parts) == ("not", False, (either,))
