"""Batch windows: chains of jobs that must be done by a certain hour, in order, one run at a time."""
