import click

from rules_engine.cli.options import format_option
from rules_engine.cli.output import print_json, print_table, say


@click.command("copy-ledger")
@click.argument("sqlite_url")
@click.argument("postgresql_url")
@format_option
def command(sqlite_url: str, postgresql_url: str, output: str) -> None:
    """Copy a SQLite ledger to PostgreSQL, whole.

    Stop the daemon first. The database must exist and be empty. Every row is read back and compared before the copy
    is committed, and if anything fails no row is kept.

    \b
    Examples:
      rules-engine copy-ledger sqlite:///rules-engine.db postgresql://db/ledger
    """
    from rules_engine.ledger.copying import copy_ledger

    if not (sqlite_url.lower().startswith("sqlite:///") and postgresql_url.lower().startswith("postgres")):
        raise click.UsageError("give the ledger to copy as sqlite:///FILE, and then the new one as postgresql://...")
    copied = copy_ledger(sqlite_url, postgresql_url, lambda table, rows: say(f"{table}: {rows:,} rows", err=True))
    if output == "json":
        print_json(copied)
    else:
        print_table(["table", "rows"], copied.items())
        say("Copied and verified. Start the daemons on the new ledger, and never again on the old one.", err=True)
