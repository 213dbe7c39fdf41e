"""Compile a rule set once, match many events."""
