from pathlib import Path

import click

from rules_engine.cli.output import say
from rules_engine.errors import RulesEngineError


@click.command("import")
@click.argument("source", metavar="EXPORT")
@click.option("--out", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write this file, not stdout.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--skip-invalid", is_flag=True, help="Leave out retry rules that cannot be imported, and list them.")
def command(source: str, out: Path | None, force: bool, skip_invalid: bool) -> None:
    """Turn HySDS retry rules into a rule file.

    EXPORT is a file from `sds rules export`. Rules that are not retries are listed as skipped.

    \b
    Examples:
      rules-engine import user_rules.json > rules.json
    """
    from rules_engine.rules.hysds_import import import_rules, is_export
    from rules_engine.rules.loading import RuleError, build_rules, read_rule_file
    from rules_engine.rules.writing import format_rules

    if not Path(source).is_file():
        raise click.UsageError(f"no file {source!r}")
    export, root, repeated_keys = read_rule_file(Path(source))
    if repeated_keys:
        raise RuleError(repeated_keys)
    if not is_export(export):
        raise RulesEngineError(f'{source}: expected {{"mozart": [...], "grq": [...]}}, as `sds rules export` writes')
    imported = import_rules(export, root)
    if imported.problems and not skip_invalid:
        raise RulesEngineError(f"{RuleError(imported.problems)}\nMend these rules, or use --skip-invalid.")
    skipped = [*map(str, imported.skipped), *(f"{each.place}: skipped: {each.message}" for each in imported.problems)]
    for line in (*skipped, *map(str, imported.notes)):
        say(line, err=True)
    if not imported.rules:
        raise RulesEngineError(f"{root.file}: holds no retry rules to import")

    document = {"rules": [rule for rule, _ in imported.rules]}
    warnings = build_rules(document, str(out or "output")).warnings
    content = (format_rules(document) + "\n").encode()
    try:
        if out:
            with out.open("wb" if force else "xb") as file:
                file.write(content)
    except OSError as error:
        hint = "; use --force to replace it" if isinstance(error, FileExistsError) else ""
        raise RulesEngineError(f"{out}: {error.strerror}{hint}") from None
    if not out:
        click.echo(content, nl=False)
    for warning in warnings:
        say(f"warning: {warning}", err=True)
    total = sum(len(listed) for listed in export.values() if isinstance(listed, list))
    say(f"Imported {len(imported.rules)} of {total} rules.", err=True)
