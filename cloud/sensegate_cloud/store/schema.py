"""The tables as they are today. Each change here needs a migration."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

metadata = MetaData()

# SQLite numbers rows by itself only if the key's type is spelled INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")


def escaped(value: str | None) -> str | None:
    return value and value.replace("\ufdd0", "\ufdd01").replace("\0", "\ufdd00")


class AnyText(TypeDecorator[str]):
    """PostgreSQL's text cannot hold NUL, so it is escaped with the noncharacter U+FDD0."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return escaped(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\ufdd00", "\0").replace("\ufdd01", "\ufdd0")


# Times are Unix seconds, unless a column says otherwise.
tokens = Table(
    "tokens",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("name", AnyText),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("used_by", AnyText),
    Column("revoked", Double),
    Column("labels", JSON, nullable=False, default=dict),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("fingerprint", Text, nullable=False),  # of the one key that speaks for it
    Column("enrolled", Double, nullable=False),
    Column("revoked", Double),
    Column("last_seen", Double),
    Column("version", AnyText),
    Column("machine", AnyText),
    Column("policy", AnyText),
    Column("own_policy", AnyText),
    Column("labels", JSON, nullable=False, default=dict),
    Column("retired", Double),
    Column("offline", Boolean, nullable=False, default=False),  # an alert says so
    Column("problem", AnyText),
    Column("tasks", JSON),
    Column("readings_stored", BigInteger, nullable=False, default=0),
)

streams = Table(
    "streams",
    metadata,
    Column("node", AnyText, ForeignKey("nodes.name"), primary_key=True),
    Column("stream", AnyText, primary_key=True),
    Column("last_used", Double, nullable=False),
    Column("next_number", BigInteger, nullable=False),  # releases below it are not stored again
)

# What many readings have in common.
series = Table(
    "series",
    metadata,
    Column("id", RowId, primary_key=True),
    # Of all the columns below: a unique index over them would let nulls through.
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("node", AnyText, ForeignKey("nodes.name"), nullable=False),
    Column("device", AnyText),
    Column("building", AnyText),
    Column("floor", AnyText),
    Column("room", AnyText),
    Column("zone", AnyText),
    Column("attribute", AnyText, nullable=False),
    Column("channel", AnyText),
    Column("unit", AnyText),
    Column("path", AnyText),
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
    Column("verdict", AnyText),
    Column("reason", AnyText),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("node", AnyText, ForeignKey("nodes.name"), nullable=False),
    Column("arrival", Double, nullable=False),
    Column("time", Double),
    Column("kind", AnyText, nullable=False),
    Column("state", AnyText, nullable=False),
    Column("handle", AnyText, nullable=False),
    Column("device", AnyText),
    Column("building", AnyText),
    Column("floor", AnyText),
    Column("room", AnyText),
    Column("zone", AnyText),
    Column("attribute", AnyText),
    Column("channel", AnyText),
    Column("reason", AnyText),
    sqlite_autoincrement=True,  # cursors need ids that are never used again
)

Index("readings_by_series", readings.c.series_id, readings.c.id, readings.c.time)
Index("readings_by_time", readings.c.time)
Index("readings_by_arrival", readings.c.arrival)

operators = Table(
    "operators",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("role", AnyText, nullable=False),
    Column("expires", Double, nullable=False),
    Column("revoked", Double),
)

audit = Table(
    "audit",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("time", Double, nullable=False),
    Column("caller", AnyText, nullable=False),
    Column("peer", AnyText, nullable=False),
    Column("action", AnyText, nullable=False),
    Column("request", AnyText, nullable=False),
    Column("outcome", AnyText, nullable=False),
)

rollouts = Table(
    "rollouts",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("value", AnyText, nullable=False),
    Column("state", Text, nullable=False),
    Column("names", JSON, nullable=False),
    Column("selector", AnyText, nullable=False),
    Column("first", JSON, nullable=False),
    Column("created", Double, nullable=False),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("node", AnyText, ForeignKey("nodes.name"), primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("digest", AnyText, nullable=False),
    Column("problem", AnyText, nullable=False),
)

marks = Table(
    "marks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)
