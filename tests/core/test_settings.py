"""Options from the command line, the environment and rules-engine.toml."""

import pytest
from click.testing import CliRunner

from rules_engine.cli import main
from tests.support.processes import free_port
from tests.support.rig import Rig


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*args, **env):
    return CliRunner().invoke(main, args, env=env)


def test_the_command_line_beats_the_environment_which_beats_the_file(folder):
    text = '\ufeffledger = "sqlite:///shared.db"\r\nmax-priority = 5\r\n[why]\r\nLedger = "sqlite:///why.db"\r\n'
    (folder / "rules-engine.toml").write_text(text)
    assert "no ledger at shared.db" in run("status").stderr
    assert "no ledger at why.db" in run("why", "x").stderr
    assert "no ledger at env.db" in run("status", RULES_ENGINE_LEDGER="sqlite:///env.db").stderr
    assert "no ledger at flag.db" in run("status", "--ledger", "sqlite:///flag.db", RULES_ENGINE_LEDGER="x").stderr
    assert [path.name for path in folder.iterdir()] == ["rules-engine.toml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [('legder = "x"', "did you mean 'ledger'"), ("[rnu]", "did you mean 'run'"), ("ledger = ", "line 1")],
)
def test_a_mistake_in_the_file_is_named(folder, text, message):
    (folder / "rules-engine.toml").write_text(text + "\n")
    result = run("status")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_file_that_is_not_a_ledger_is_left_alone(folder):
    (folder / "notes.db").write_text("not a database, but long enough to have a header" * 5)
    result = run("status", "--ledger", "sqlite:///notes.db")
    assert (result.exit_code, "not a database" in result.stderr) == (1, True)


def test_terminal_escapes_and_markup_in_errors_stay_text(clock):
    rig = Rig("sqlite:///rules-engine.db", clock)
    rig.fail(error="\x1b[2J[bold]boom\u202e")
    assert r"\x1b[2J[bold]boom\u202e" in run("why", "job").stdout


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_commands_help_has_an_example(name):
    assert f"rules-engine {name}" in run(name, "--help").stdout.partition("Example")[2]


def test_shell_completion():
    words = {"_RULES_ENGINE_COMPLETE": "bash_complete", "COMP_WORDS": "rules-engine re", "COMP_CWORD": "1"}
    assert run(**words).stdout.split() == ["plain,redrive", "plain,rejected", "plain,resolve", "plain,resume"]


@pytest.mark.parametrize("password", ["Xk3/9fQz", "73/9fQz", "x@9fQz", "x?9fQz", "x#9fQz", "x;9fQz", "x%9fQz"])
def test_no_part_of_a_password_is_printed_however_it_is_written(password):
    place = f"ops:{password}@127.0.0.1:{free_port()}/db"
    for arguments in (["status", "--ledger", f"postgresql://{place}"], ["doctor", "--broker", f"amqp://{place}"]):
        result = run(*arguments)
        assert isinstance(result.exception, SystemExit)
        assert "fQz" not in result.output
