"""Batch windows: chains of jobs that must be done by a certain hour, in order, one run at a time.

`loading` reads a file, and `actions` and `overview` work on a ledger. The rest has no I/O.
"""
