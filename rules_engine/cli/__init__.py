"""The `rules-engine` command."""

from rules_engine.cli.group import main

__all__ = ["main"]
