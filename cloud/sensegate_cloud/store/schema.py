"""The cloud database's tables, apart from those of training. Each change needs a migration."""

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
    false,
)

metadata = MetaData()

# SQLite numbers rows by itself only if the key's type is spelled INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")


def escaped(value: str | None) -> str | None:
    """The text as an `AnyText` column stores it."""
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
    Column("fingerprint", Text, nullable=False),  # of the node's public key
    Column("enrolled", Double, nullable=False),
    Column("revoked", Double),
    Column("last_seen", Double),
    Column("version", AnyText),
    Column("machine", AnyText),
    Column("policy", AnyText),
    Column("own_policy", AnyText),
    Column("labels", JSON, nullable=False, default=dict),
    Column("retired", Double),
    Column("offline", Boolean, nullable=False, default=False),  # an offline alert is open
    Column("problem", AnyText),
    Column("tasks", JSON),
    Column("readings_stored", BigInteger, nullable=False, default=0),
    # A tightening that the gateway had before a restore, and the newest rollout's id at the time.
    Column("held_policy", Text),
    Column("held_after", BigInteger),
    # Like `last_seen`, but without the time for which a dead connection may have seemed open.
    Column("last_heard", Double),
    Column("training", JSON),  # by task, how the gateway trains or why it does not
    # See `store.shared_keys`: the latest instances, and when one that was replaced last came back.
    Column("instances", JSON),
    Column("key_shared", Double),
)

# Which numbered releases of each stream are stored: all below `next_number`, except the gaps.
streams = Table(
    "streams",
    metadata,
    Column("node", AnyText, ForeignKey("nodes.name"), primary_key=True),
    Column("stream", AnyText, primary_key=True),
    Column("last_used", Double, nullable=False),
    Column("next_number", BigInteger, nullable=False),
    Column("gaps", JSON),  # [first, end) pairs, in order
    Index("streams_by_name", "stream"),
)

# One field of one device in one place. Many readings share a row.
series = Table(
    "series",
    metadata,
    Column("id", RowId, primary_key=True),
    # A hash of the columns below. A unique index over them would allow duplicates with nulls.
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
    Column("unit_doubtful", Boolean, nullable=False, server_default=false()),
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
    Column("time_unknown", Boolean, nullable=False, server_default=false()),
)

# One row for each raising and each clearing. The newest row of a handle gives its state.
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
    Column("closed_by_cloud", Boolean, nullable=False, server_default=false()),
    Column("silenced", Boolean, nullable=False, server_default=false()),  # it is not passed on
    Column("rule", AnyText),
    Column("acknowledged", Double),
    Column("acknowledged_by", AnyText),
    Column("time_end", Double),  # if `time` is the start of a bucket, the bucket's end
    Index("alerts_by_handle", "node", "handle", "id"),
    sqlite_autoincrement=True,  # cursors need ids that are never used again
)

# See `store.silences`.
silences = Table(
    "silences",
    metadata,
    Column("node", AnyText, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("until", Double, nullable=False),
)

Index("readings_by_series", readings.c.series_id, readings.c.id, readings.c.time)
Index("readings_by_series_time", readings.c.series_id, readings.c.time)
Index("readings_by_time", readings.c.time)
Index("readings_by_arrival", readings.c.arrival)

# Tombstones of deleted readings, which keep them from being stored again. See `store.deletions`.
deletions = Table(
    "deletions",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("node", AnyText, nullable=False),
    Column("filters", JSON, nullable=False),  # the value that a series must have, by column
    Column("first", BigInteger, nullable=False),  # milliseconds, and included, as `last` is
    Column("last", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Index("deletions_by_node", "node"),
)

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

# What each node last reported for each subject of rollouts.
outcomes = Table(
    "outcomes",
    metadata,
    Column("node", AnyText, ForeignKey("nodes.name"), primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("digest", AnyText, nullable=False),
    Column("problem", AnyText, nullable=False),
)

# One row for each change of rollouts or labels. See `store.revisions`.
revisions = Table(
    "revisions",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("token", AnyText, nullable=False, unique=True),
)

# Named integers, such as the cursor of each alert destination.
marks = Table(
    "marks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)
