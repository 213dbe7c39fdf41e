"""The page on queries says what happens."""

import json
import re
from pathlib import Path

from click.testing import CliRunner

from rules_engine.cli.commands.check import command as check
from rules_engine.matching.query import QuerySet, query_warnings

PAGE = (Path(__file__).resolve().parents[2] / "docs/queries.md").read_text(encoding="utf-8")


def test_the_rule_file_passes_its_check(tmp_path):
    (rules := tmp_path / "rules.json").write_text(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
    result = CliRunner().invoke(check, [str(rules)])
    assert result.exit_code == 0, result.output


def test_the_traps_are_as_described():
    rows = re.findall(r"^\| `(\{.*\})` \| `(.*)` \| (yes|no) \|", PAGE, re.MULTILINE)
    assert [bool(query_warnings(json.loads(query))) for query, _, _ in rows] == [True] * 3 + [False] * 4
    for query, error, answer in rows:
        queries = QuerySet()
        assert queries.add(json.loads(query))(queries.prepare({"error": error})) is (answer == "yes"), query
