"""A destination that checks tokens, so that a worker frozen in mid-write cannot overwrite its successor.

The check and the write must be one atomic step. Here they are one SQL statement, which PostgreSQL also takes.
"""

import sqlite3
from contextlib import closing

SCHEMA = "CREATE TABLE IF NOT EXISTS products (job_id TEXT PRIMARY KEY, token INTEGER NOT NULL, content TEXT NOT NULL)"
WRITE = """
    INSERT INTO products (job_id, token, content) VALUES (?, ?, ?)
    ON CONFLICT (job_id) DO UPDATE SET token = excluded.token, content = excluded.content
    WHERE excluded.token >= products.token
"""


class StaleToken(Exception):
    """A later holder of the claim has already written this product."""


def publish(database: str, job_id: str, token: int, content: str) -> None:
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        connection.execute(SCHEMA)
        if not connection.execute(WRITE, (job_id, token, content)).rowcount:
            raise StaleToken(f"token {token} is out of date for {job_id}")
