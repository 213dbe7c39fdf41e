"""Short ways to make rules and events."""

from click.testing import CliRunner

from rules_engine.cli import main
from rules_engine.rules.loading import build_rules
from rules_engine.rules.samples import read_sample


def rule(name="r", when=None, **more):
    return {"name": name, **({"when": when} if when else {}), "then": {"action": "retry"}, **more}


def rules_of(*conditions):
    return build_rules([rule(f"r{number}", when) for number, when in enumerate(conditions)])


def contains(phrase, field="text"):
    return {"field": field, "contains": phrase}


def failure(**fields):
    return read_sample(fields)


def matched(rules, **fields):
    return [each.name for each in rules.match(failure(**fields))]


def run(*args, stdin=None):
    return CliRunner().invoke(main, list(map(str, args)), input=stdin, catch_exceptions=False)
