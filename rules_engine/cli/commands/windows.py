import click

from rules_engine.cli.options import author_option, format_option, ledger_option, reason_option

_ARGUMENTS = {"release": ("WINDOW", "RUN"), "abandon": ("WINDOW", "RUN"), "skip": ("WINDOW", "RUN", "JOB")}


@click.command("windows")
@click.argument("action", required=False, type=click.Choice(list(_ARGUMENTS), case_sensitive=False))
@click.argument("names", nargs=-1, metavar="[WINDOW RUN [JOB]]")
@reason_option
@author_option
@ledger_option
@format_option
def command(action: str | None, names: tuple[str, ...], reason: str, author: str, ledger_url: str, output: str) -> None:
    """Show the batch windows and their trends, or free a stuck run.

    \b
    release  The run stops waiting for other runs, and stops holding them up.
    abandon  The run is over, and its unfinished jobs are cancelled.
    skip     The job's dependants go without it. It never counts as completed.

    \b
    Examples:
      rules-engine windows
      rules-engine windows skip overnight 2027-01-04 extract --reason "no feed today"
      rules-engine windows abandon overnight 2027-01-04
    """
    from rules_engine.cli.output import print_json, say
    from rules_engine.cli.windows_output import print_overview
    from rules_engine.ledger import open_ledger
    from rules_engine.windows.actions import free_run
    from rules_engine.windows.overview import overview

    if action and len(names) != len(_ARGUMENTS[action]):
        raise click.UsageError(f"write it as: rules-engine windows {action} {' '.join(_ARGUMENTS[action])}")
    with open_ledger(ledger_url) as ledger:
        done = action and free_run(ledger, action, names, author=author, reason=reason)
        found = overview(ledger)
    if output == "json":
        print_json(found)
    elif done:
        say(done)
    else:
        print_overview(found)
