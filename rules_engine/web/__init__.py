"""The HTTP API and the console: thin fronts over the engine and the ledger."""
