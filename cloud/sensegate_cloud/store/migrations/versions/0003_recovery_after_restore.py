"""Gaps in streams, held policies, revisions, the handling of alerts, and marks of doubt."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("streams", sa.Column("gaps", sa.JSON))
    op.create_index("streams_by_name", "streams", ["stream"])
    op.add_column("nodes", sa.Column("held_policy", sa.Text))
    op.add_column("nodes", sa.Column("held_after", sa.BigInteger))
    op.add_column("nodes", sa.Column("last_heard", sa.Double))
    op.add_column("nodes", sa.Column("training", sa.JSON))
    op.add_column("nodes", sa.Column("instances", sa.JSON))
    op.add_column("nodes", sa.Column("key_shared", sa.Double))
    for table, flag in (
        ("readings", "time_unknown"),
        ("alerts", "closed_by_cloud"),
        ("alerts", "silenced"),
        ("series", "unit_doubtful"),
    ):
        op.add_column(table, sa.Column(flag, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("alerts", sa.Column("rule", sa.Text))
    op.add_column("alerts", sa.Column("acknowledged", sa.Double))
    op.add_column("alerts", sa.Column("acknowledged_by", sa.Text))
    op.create_table(
        "silences",
        sa.Column("node", sa.Text, primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.add_column("alerts", sa.Column("time_end", sa.Double))
    op.create_index("readings_by_series_time", "readings", ["series_id", "time"])
    op.create_index("alerts_by_handle", "alerts", ["node", "handle", "id"])
    op.create_table(
        "deletions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("node", sa.Text, nullable=False),
        sa.Column("filters", sa.JSON, nullable=False),
        sa.Column("first", sa.BigInteger, nullable=False),
        sa.Column("last", sa.BigInteger, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_index("deletions_by_node", "deletions", ["node"])
    revisions = op.create_table(
        "revisions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("token", sa.Text, nullable=False, unique=True),
    )
    op.execute(revisions.insert().values(token=secrets.token_hex(8)))
