"""Brokers, and one adapter for each kind of job message: message to `Event`, `Order` to message."""
