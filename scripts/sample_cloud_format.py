"""Write a made-up cloud database of today's format as SQL, for the tests of migration."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sensegate_cloud.store import audit_log, ingest, nodes, operators, tokens
from sensegate_cloud.store.batches import parse_batch
from sensegate_cloud.store.database import DATABASE_FILE, Database
from sensegate_edge.core.readings import Field, Judgement, Place, Released, layout_of
from sensegate_edge.uplink.batch_encoding import pack
from sensegate_proto.v1.gateway_pb2 import Alert, AlertBatch

SAMPLES = Path(__file__).resolve().parents[1] / "tests/cloud/store/formats"
NOW = 1_767_258_000


def fill(database: Database) -> None:
    layout = layout_of((Field("co2", None, "ppm", "/co2"),))
    place, judgements = Place("Annex", "4", "413"), (Judgement(0.98, "trusted"),)
    (batch,) = pack(
        "s", 1, [Released("lab-7", NOW, place, layout, [v], judgements) for v in (412.5, 7, "off")]
    )
    alert = Alert(time=NOW, kind="silent", state="raised", handle="h1")
    alerts = AlertBatch(stream="alerts", first=1, alerts=[alert])
    with database.engine.begin() as connection:
        tokens.add(connection, "a" * 64, "hall", NOW, NOW + 3600)
        tokens.spend(connection, "a" * 64, "hall")
        nodes.enrol(connection, "hall", "b" * 64, NOW)
        operators.put(connection, "viewer", "c" * 64, "read-only", NOW + 3600)
        told = {"caller": "operator:local", "action": "CreateToken", "outcome": "done"}
        audit_log.record(connection, NOW, peer="", request="", **told)
        ingest.store(
            connection, [parse_batch("hall", batch, NOW), parse_batch("hall", alerts, NOW)], NOW
        )


def main() -> None:
    with TemporaryDirectory() as folder:
        with closing(Database.in_folder(Path(folder))) as database:
            fill(database)
        with closing(sqlite3.connect(Path(folder) / DATABASE_FILE)) as made:
            (version,) = made.execute("SELECT version_num FROM alembic_version").fetchone()
            lines = "\n".join(made.iterdump()).splitlines()
    SAMPLES.mkdir(exist_ok=True)
    (SAMPLES / f"{version}.sql").write_text("".join(f"{line.rstrip()}\n" for line in lines))


if __name__ == "__main__":
    main()
