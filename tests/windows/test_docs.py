"""docs/windows.md, run as it is written."""

import json
import shlex
from pathlib import Path

from tests.history.test_docs import blocks
from tests.rules.building import run
from tests.windows.nights import chain


def test_the_page_works(rig, ledger_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RULES_ENGINE_LEDGER", ledger_url)
    file, line = blocks("windows.md", "json")
    Path("windows.json").write_text(file)
    Path("history.jsonl").write_text("\n".join(map(json.dumps, chain("2027-01-04", (1, 7.5, 1)))))
    commands = [shlex.split(each)[1:] for block in blocks("windows.md", "sh") for each in block.splitlines()]
    for words in commands:
        if words[0] != "run":
            result = run(*words)
            assert (result.exit_code, bool(result.stdout)) == (0, True), words
    assert len(rig.view().tonight.notes) == 3
    assert json.loads(run(*commands[1], "--format", "jsonl").stdout.splitlines()[-1]) == json.loads(line)
