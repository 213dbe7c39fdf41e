import click

from rules_engine.cli.hold_options import chosen_scope, hold_options, show_holds
from rules_engine.cli.output import say


@click.command("resume")
@hold_options
def command(rule: str | None, queue: str | None, ledger_url: str, author: str, output: str) -> None:
    """Lift a pause. Without options, lift them all.

    \b
    Examples:
      rules-engine resume
      rules-engine resume --queue ingest
    """
    from rules_engine.ledger import open_ledger
    from rules_engine.ledger.holds import active_holds, resume

    with open_ledger(ledger_url) as ledger:
        lifted = resume(ledger, *chosen_scope(rule, queue), author=author)
        with ledger.read() as tx:
            remaining = active_holds(tx)
    show_holds("Resumed", lifted, output)
    if not lifted:
        say("There was no such pause.", err=True)
    for hold in remaining:
        say(f"Still held: {hold.subject}, by {hold.author}", err=True)
