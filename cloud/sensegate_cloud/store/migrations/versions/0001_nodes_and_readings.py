"""Tokens, nodes and their readings."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    row_id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "tokens",
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("name", sa.Text),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("used_by", sa.Text),
        sa.Column("revoked", sa.Double),
        sa.Column("labels", sa.JSON, nullable=False),
    )
    op.create_table(
        "nodes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("enrolled", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
        sa.Column("last_seen", sa.Double),
        sa.Column("version", sa.Text),
        sa.Column("machine", sa.Text),
        sa.Column("policy", sa.Text),
        sa.Column("own_policy", sa.Text),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("retired", sa.Double),
        sa.Column("offline", sa.Boolean, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("tasks", sa.JSON),
        sa.Column("readings_stored", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "streams",
        sa.Column("node", sa.Text, sa.ForeignKey("nodes.name"), primary_key=True),
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("last_used", sa.Double, nullable=False),
        sa.Column("next_number", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "series",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("node", sa.Text, sa.ForeignKey("nodes.name"), nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("building", sa.Text),
        sa.Column("floor", sa.Text),
        sa.Column("room", sa.Text),
        sa.Column("zone", sa.Text),
        sa.Column("attribute", sa.Text, nullable=False),
        sa.Column("channel", sa.Text),
        sa.Column("unit", sa.Text),
        sa.Column("path", sa.Text),
        sa.Column("unit_guessed", sa.Boolean, nullable=False),
    )
    op.create_table(
        "readings",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("series_id", sa.BigInteger, sa.ForeignKey("series.id"), nullable=False),
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("time", sa.BigInteger),
        sa.Column("time_replaced", sa.Boolean, nullable=False),
        sa.Column("number", sa.Double),
        sa.Column("literal", sa.Text),
        sa.Column("trust", sa.Double),
        sa.Column("verdict", sa.Text),
        sa.Column("reason", sa.Text),
    )
    op.create_table(
        "alerts",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("node", sa.Text, sa.ForeignKey("nodes.name"), nullable=False),
        sa.Column("arrival", sa.Double, nullable=False),
        sa.Column("time", sa.Double),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("handle", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("building", sa.Text),
        sa.Column("floor", sa.Text),
        sa.Column("room", sa.Text),
        sa.Column("zone", sa.Text),
        sa.Column("attribute", sa.Text),
        sa.Column("channel", sa.Text),
        sa.Column("reason", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("readings_by_series", "readings", ["series_id", "id", "time"])
    op.create_index("readings_by_time", "readings", ["time"])
    op.create_index("readings_by_arrival", "readings", ["arrival"])
    op.create_table(
        "operators",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
    )
    op.create_table(
        "audit",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("peer", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
    )
    op.create_table(
        "rollouts",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("names", sa.JSON, nullable=False),
        sa.Column("selector", sa.Text, nullable=False),
        sa.Column("first", sa.JSON, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_table(
        "outcomes",
        sa.Column("node", sa.Text, sa.ForeignKey("nodes.name"), primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
    )
    marks = op.create_table(
        "marks",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(marks, [{"name": "revision", "position": 0}])
