"""The web console: pages made on the server, with no script and nothing from other hosts."""

from rules_engine.web.console.door import add_console

__all__ = ["add_console"]
