"""Warnings about rules that load, but cannot do what their author meant."""

from collections.abc import Callable, Iterator

from rules_engine.matching.condition import Condition
from rules_engine.matching.matcher import Matcher
from rules_engine.matching.regexes import compile_regex
from rules_engine.rules.logic import Claim, Prover, claim_of, wrong_type
from rules_engine.rules.problems import Place, Problem
from rules_engine.rules.schema import Rule, Then

_REGEX_MARKS = (".*", ".+", "\\d", "\\s", "\\w", "[0-9]")


def lint(matcher: Matcher, place_of: Callable[[Rule], Place]) -> Iterator[Problem]:
    """Warnings about the enabled rules."""
    prover = Prover()
    claims = [claim_of(rule.when) for rule in matcher.rules]
    for position, rule in enumerate(matcher.rules):
        place = place_of(rule)
        never = prover.impossible(claims[position]) or _wrong_event(rule, claims[position])
        if never:
            yield Problem(place.at("when"), f"can never match: {never}")
        elif rivals := _always_beaten_by(matcher, claims, position, prover):
            names = " or ".join(repr(rival.name) for rival in rivals)
            yield Problem(place, f"can never win: {names} comes first and matches all that it does; move it up")
        if rule.when:
            yield from (found for found in _slips(rule.when, place.at("when")) if found.message != never)
        yield from (Problem(place.at("then"), message) for message in _idle_settings(rule.then))


def _always_beaten_by(matcher: Matcher, claims: list[Claim], position: int, prover: Prover) -> list[Rule]:
    """Earlier rules that between them take every event that this one matches."""
    rule = matcher.rules[position]
    literals = matcher.index.found_among(rule.when.leaves() if rule.when else ())
    rivals: dict[str, Rule] = {}
    for kind in rule.on:
        candidates = matcher.candidates(kind, literals) if prover.steps > 0 else ()
        for claim in claims[position].parts if claims[position].kind == "any" else (claims[position],):
            for earlier in candidates:
                rival = matcher.rules[earlier]
                prover.steps -= 1
                if earlier >= position or prover.steps <= 0:
                    return []
                if not rival.shadow and kind in rival.on and prover.implies(claim, claims[earlier]):
                    rivals[rival.name] = rival
                    break
            else:
                return []
    return list(rivals.values())


def _wrong_event(rule: Rule, claim: Claim) -> str | None:
    """A condition that asks for a kind of event on which the rule is never tried."""
    if claim.kind in ("all", "any"):
        reasons = [_wrong_event(rule, part) for part in claim.parts]
        return next(filter(None, reasons), None) if claim.kind == "all" or all(reasons) else None
    wanted = claim.tests.get("equals") if claim.field == "event" else None
    if claim.kind == "query":
        match claim.tests:
            case {"term": {"status": str(status)}} if status.startswith("job-"):
                wanted = status
    if wanted is None or wanted in rule.on:
        return None
    return f'it asks for {wanted!r:.60}, but "on" has only {" and ".join(rule.on)}'


def _slips(condition: Condition, place: Place) -> Iterator[Problem]:
    for number, part in enumerate(condition.parts()):
        yield from _slips(
            part, place.at("not") if condition.not_ else place.at("all" if condition.all else "any", number)
        )
    if condition.query is not None:
        from rules_engine.matching.query import query_warnings

        yield from (Problem(place.at("query"), message) for message in query_warnings(condition.query))
    if condition.field and (mismatch := wrong_type(condition.field, condition.tests())):
        yield Problem(place, mismatch)
    for phrase in condition.contains or ():
        if any(mark in phrase for mark in _REGEX_MARKS):
            yield Problem(place.at("contains"), f'{phrase[:60]!r} is taken literally; for a regex, use "matches"')
    if condition.matches and "\b" in condition.matches:
        yield Problem(place.at("matches"), "JSON reads \\b as a backspace; for a word boundary, write \\\\b")
    if condition.matches and all(map(compile_regex(condition.matches), ("", "\0", "any text\n1"))):
        yield Problem(place.at("matches"), "matches any text, even an empty one; look for a stray '|', '*' or '?'")


def _idle_settings(then: Then) -> Iterator[str]:
    if then.action == "give_up":
        if idle := sorted(then.model_fields_set - {"action"}):
            yield f"the rule gives up, so {', '.join(idle)} has no effect"
        return
    if then.backoff.initial > then.backoff.max:
        yield "backoff.max is below backoff.initial, so every delay is cut to max"
    if then.time_limit and then.soft_time_limit and then.soft_time_limit >= then.time_limit:
        yield "soft_time_limit is not below time_limit, so the job is killed with no time to tidy up"
    if (
        then.max_total_time
        and min(then.backoff.initial, then.backoff.max) * (1 - then.backoff.jitter) > then.max_total_time
    ):
        yield "even the first delay is longer than max_total_time, so the rule never retries"
