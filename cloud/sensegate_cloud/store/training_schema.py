"""The tables of federated training. Each change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from sensegate_cloud.store.schema import RowId, metadata

runs = Table(
    "runs",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("task", Text, nullable=False),
    Column("rounds", Integer, nullable=False),
    Column("per_round", Integer, nullable=False),
    Column("selector", Text, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("error", Text),
    Column("started", Double, nullable=False),
    Column("model", LargeBinary),  # the Model message of the last round
    Column("version", Integer),  # counted for each task
)

rounds = Table(
    "rounds",
    metadata,
    Column("run", BigInteger, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("result", LargeBinary, nullable=False),  # a Round message
)
