"""The tables as they are today. Each change here needs a migration."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()

# SQLite numbers rows by itself only if the key's type is spelled INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")

# Times are Unix seconds, unless a column says otherwise.
tokens = Table(
    "tokens",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("name", Text),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("used_by", Text),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),  # of the one certificate that speaks for it
    Column("enrolled", Double, nullable=False),
    Column("last_seen", Double),
    Column("version", Text),
    Column("machine", Text),
    Column("policy", Text),
    Column("own_policy", Text),
    Column("asked_policy", Text),
    Column("problem", Text),
    Column("tasks", JSON),
    Column("readings_stored", BigInteger, nullable=False, default=0),
)

streams = Table(
    "streams",
    metadata,
    Column("node", Text, ForeignKey("nodes.name"), primary_key=True),
    Column("stream", Text, primary_key=True),
    Column("next_number", BigInteger, nullable=False),  # releases below it are not stored again
)

# What many readings have in common.
series = Table(
    "series",
    metadata,
    Column("id", RowId, primary_key=True),
    # Of all the columns below: a unique index over them would let nulls through.
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("node", Text, ForeignKey("nodes.name"), nullable=False),
    Column("device", Text),
    Column("building", Text),
    Column("floor", Text),
    Column("room", Text),
    Column("zone", Text),
    Column("attribute", Text, nullable=False),
    Column("channel", Text),
    Column("unit", Text),
    Column("path", Text),
    Column("unit_guessed", Boolean, nullable=False),
)

readings = Table(
    "readings",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("series_id", BigInteger, ForeignKey("series.id"), nullable=False),
    Column("arrival", BigInteger, nullable=False),
    Column("time", BigInteger),  # milliseconds
    Column("time_replaced", Boolean, nullable=False),
    Column("number", Double),  # the value, if it is a number or a boolean
    Column("literal", Text),  # the value as JSON, unless it is a float
    Column("trust", Double),
    Column("verdict", Text),
    Column("reason", Text),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("node", Text, ForeignKey("nodes.name"), nullable=False),
    Column("arrival", Double, nullable=False),
    Column("time", Double),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("handle", Text, nullable=False),
    Column("device", Text),
    Column("building", Text),
    Column("floor", Text),
    Column("room", Text),
    Column("zone", Text),
    Column("attribute", Text),
    Column("channel", Text),
    Column("reason", Text),
)
