"""Options from the command line, the environment and rules-engine.toml."""

import os
import signal
import subprocess

import pytest
from click.testing import CliRunner

from rules_engine.cli import main
from tests.support.daemon import ENGINE
from tests.support.processes import environment, free_port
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
    [
        ('legder = "x"', "did you mean 'ledger'"),
        ("[rnu]", "did you mean 'run'"),
        ("ledger = ", "line 1"),
        ('rules = ["a", "b"]', "'rules' takes one value"),
        ("[run]\nalert = [[1]]", "'alert' cannot hold"),
        ("[run]\nno-breaker = true", "write breaker = false"),
        ('token = "x"', "set RULES_ENGINE_TOKEN"),
    ],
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


@pytest.mark.parametrize("text", ["rules = 5", "max-priority = 5.5", "max-priority = true", "sort = 7", "since = 7"])
def test_a_value_in_the_file_is_checked_as_on_the_command_line(folder, text):
    (folder / "rules-engine.toml").write_text(text)
    result = run("dry-run", "-")
    assert (result.exit_code, f"Invalid value for '--{text.split()[0]}'" in result.stderr) == (2, True)


def test_the_files_own_types_and_a_home_folder_are_understood(folder):
    (folder / "mine.json").write_text('{"rules": [{"name": "all", "then": {"action": "retry"}}]}')
    settings = 'rules = "~/mine.json"\nbroker = "redis://"\npriority-steps = [0, 5, 9]\nsince = 2027-01-04\nsort = true'
    (folder / "rules-engine.toml").write_text(f"[dry_run]\n{settings}")
    event = '{"event": "job-failed", "job_id": "%s", "attempt": 1, "queue": "q", "priority": 9, "time": "%s"}\n'
    (folder / "history").write_text(event % ("old", "2027-01-03") + event % ("new", "2027-01-05"))
    (line,) = run("dry-run", "--format", "jsonl", "history", HOME=str(folder)).stdout.splitlines()
    assert all(part in line for part in ('"job_id":"new"', '"rule":"all"', '"priority":5'))


def test_commands_find_the_daemons_ledger_and_doctor_its_broker(folder):
    port = free_port()
    (folder / "rules-engine.toml").write_text(f'[run]\nledger = "sqlite:///d.db"\nbroker = "redis://127.0.0.1:{port}"')
    assert "no ledger at d.db" in run("status").stderr
    report = run("doctor").stdout
    assert "no ledger at d.db" in report
    assert f"127.0.0.1:{port}" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "--config", "x.toml"], "rules-engine --config FILE status"),
        (["status", "--ledger", "rules-engine.db"], "did you mean sqlite:///rules-engine.db?"),
        (["status", "--ledger", "mysql://db/x"], "or postgresql://"),
        (["dry-run", "rules-engine.db"], "give a ledger as sqlite:///rules-engine.db"),
        (["dry-run", "--since", "01/12/2026", "-"], "is not a time; write it like 2027-01-04"),
        (["import", "."], "is a folder"),
    ],
)
def test_a_wrong_call_is_told_the_right_one(clock, arguments, message):
    Rig("sqlite:///rules-engine.db", clock)
    result = run(*arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_no_summary_in_the_help_is_cut_short():
    assert "..." not in CliRunner().invoke(main, ["--help"], terminal_width=78).stdout.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("check history", 1),
        ("dry-run --format jsonl history", 0),
        ("dry-run --format jsonl --rules none.json --against generic --fail-on-change history", 1),
    ],
)
def test_a_reader_that_leaves_does_not_change_the_exit_status(folder, arguments, status):
    (folder / "none.json").write_text('{"rules": []}')
    (folder / "history").write_text('{"event": "job-failed", "job_id": "a", "attempt": 1, "exit_code": 1}')
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run([*ENGINE, *arguments.split()], stdout=pipe, stderr=subprocess.PIPE, env=environment({}))
    assert (done.returncode, b"Broken" in done.stderr) == (status, False)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_the_output_is_named():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*ENGINE, "schema"], stdout=full, stderr=subprocess.PIPE, env=environment({}))
    assert (done.returncode, done.stderr) == (1, b"Error: cannot write the output: No space left on device\n")


def test_ctrl_c_exits_as_a_shell_expects(monkeypatch):
    monkeypatch.setattr("rules_engine.ledger.open_ledger", lambda url: signal.default_int_handler(signal.SIGINT, None))
    assert run("status").exit_code == 130
