"""Migrates on the connection, and within the transaction, that `Database` hands over."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
