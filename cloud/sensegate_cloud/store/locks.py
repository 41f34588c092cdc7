"""Named locks, which serialise the transactions of replicas that share a PostgreSQL database."""

from zlib import crc32

from sqlalchemy import Connection, func, select


def advisory_lock(connection: Connection, name: str) -> None:
    """Take the advisory lock of this name, and hold it until the transaction ends."""
    if connection.dialect.name == "postgresql":  # SQLite has only one writer
        connection.execute(select(func.pg_advisory_xact_lock(crc32(name.encode()))))
