"""Finds the commands, feeds them settings from the environment and the TOML file, and prints errors."""

import importlib
import os
import pkgutil
import sys
import tomllib
from pathlib import Path
from typing import Any

import click

from rules_engine.cli import commands
from rules_engine.cli.output import printable
from rules_engine.errors import RulesEngineError, did_you_mean

DEFAULT_CONFIG = Path("rules-engine.toml")


def _setting_name(option: click.Option) -> str:
    return max(option.opts, key=len).lstrip("-").replace("-", "_")


def _options(command: click.Command) -> dict[str, click.Option]:
    return {_setting_name(param): param for param in command.params if isinstance(param, click.Option)}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_").replace("_", "-") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = importlib.import_module(f"{commands.__name__}.{module}").command
        for name, option in _options(command).items():
            option.envvar = option.envvar or f"RULES_ENGINE_{name.upper()}"
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        names = self.list_commands(ctx)
        if args[0] not in names and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"no command {args[0]!r}{did_you_mean(args[0], names)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RulesEngineError as error:
            raise click.ClickException(printable(str(error), lines=True)) from error
        except BrokenPipeError:
            # The reader, such as `head`, has what it wanted.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None

    def defaults_from(self, ctx: click.Context, path: Path) -> dict[str, dict[str, Any]]:
        """Top-level keys apply to every command that has the option; a `[command]` table overrides them."""
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise click.UsageError(f"{path}: {error}") from error
        known = {name: _options(found) for name in self.list_commands(ctx) if (found := self.get_command(ctx, name))}
        defaults: dict[str, dict[str, Any]] = {name: {} for name in known}

        def assign(key: str, value: Any, names: list[str]) -> None:
            setting = key.lower().replace("-", "_")
            takers = {name: known[name][setting] for name in names if setting in known[name]}
            if not takers:
                hint = did_you_mean(setting, {each for name in names for each in known[name]})
                raise click.UsageError(f"{path}: unknown setting {key!r}{hint}")
            for name, option in takers.items():
                listed = [value] if option.multiple and not isinstance(value, list) else value
                defaults[name][str(option.name)] = listed

        for key, value in sorted(table.items(), key=lambda item: isinstance(item[1], dict)):
            if not isinstance(value, dict):
                assign(key, value, list(known))
            elif key in known:
                for inner, inner_value in value.items():
                    assign(inner, inner_value, [key])
            else:
                raise click.UsageError(f"{path}: [{key}] is not a command{did_you_mean(key, known)}")
        return defaults


@click.group(cls=Commands, name="rules-engine", context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    envvar="RULES_ENGINE_CONFIG",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"Settings file.  [default: {DEFAULT_CONFIG}, if there is one]",
)
@click.version_option(package_name="rules-engine")
@click.pass_context
def main(ctx: click.Context, config: Path | None) -> None:
    """Retry failed jobs by rule.

    Every option can also come from rules-engine.toml or RULES_ENGINE_<OPTION>.

    \b
    Examples:
      rules-engine demo
      rules-engine dry-run failures.jsonl
      rules-engine run --broker amqp://localhost
      rules-engine why scene-42
    """
    if config or DEFAULT_CONFIG.exists():
        assert isinstance(ctx.command, Commands)
        ctx.default_map = ctx.command.defaults_from(ctx, config or DEFAULT_CONFIG)
