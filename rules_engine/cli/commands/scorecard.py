import click

from rules_engine.cli.history_options import check_range, since_option, until_option
from rules_engine.cli.options import format_option, ledger_option
from rules_engine.cli.output import print_json, say


@click.command()
@ledger_option
@since_option
@until_option
@format_option
def command(ledger_url: str, since: float | None, until: float | None, output: str) -> None:
    """Show how each rule has done in the daemon.

    To score other rules on the same failures, give the ledger's URL to dry-run.

    \b
    Examples:
      rules-engine scorecard --since 7d
    """
    from rules_engine.cli.history_output import print_scorecards, scorecard_json
    from rules_engine.history.recorded import ledger_scorecards
    from rules_engine.ledger import open_ledger

    check_range(since, until)
    with open_ledger(ledger_url) as ledger:
        cards = ledger_scorecards(ledger, since, until)
    if output == "json":
        print_json(list(map(scorecard_json, cards)))
    elif cards:
        print_scorecards(cards)
    else:
        say("No rule has matched a failure.")
