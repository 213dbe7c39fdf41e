"""The real daemon and real workers in one process, on kombu's in-memory transport."""
