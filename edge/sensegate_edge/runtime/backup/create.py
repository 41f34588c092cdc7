"""Makes a gateway's backup: its config, its identity, and its journal without the readings."""

import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sensegate_common.errors import UserError
from sensegate_edge.config import Config
from sensegate_edge.inputs.opcua import CLIENT_IDENTITY_FILE
from sensegate_edge.pipeline.delivery.journal_names import ALERTS, BUCKETS
from sensegate_edge.runtime import control
from sensegate_edge.runtime.backup import archive
from sensegate_edge.runtime.backup.config_files import portable_config
from sensegate_edge.store.cursors import delivered_through
from sensegate_edge.store.database import FILE_NAME, open_writer, read_counters
from sensegate_edge.store.log import LogEnd
from sensegate_edge.store.names import INCIDENTS_LOG, PUBLISHED_LOG, PUBLISHED_SAMPLE_LOG
from sensegate_edge.store.report import open_read_only
from sensegate_edge.uplink.identity import identity_path

# The record of alerts, and what tells the gateway's own MQTT messages from those of devices.
# Receipts of MQTT messages stay out: after a restore, a new message could match an old receipt.
_WHOLE_LOGS = (INCIDENTS_LOG, PUBLISHED_LOG, PUBLISHED_SAMPLE_LOG)


def back_up(config_path: Path, config: Config, target: Path) -> None:
    """Write the archive. A running agent saves its snapshots first, and is not held up."""
    text, files = portable_config(config_path, config)
    state_dir, made = config.state_dir, time.time()
    keys = state_dir / "secret", *state_dir.glob(CLIENT_IDENTITY_FILE)
    own = *state_dir.glob(f"{FILE_NAME}*"), *keys, identity_path(state_dir)
    if target.resolve() in {one.resolve() for one in (config_path, *files.values(), *own)}:
        raise UserError(f"{target} is one of the gateway's own files. Give another name.")
    control.call(config, "save")
    with TemporaryDirectory(dir=target.parent, prefix=".") as name:
        scratch = Path(name)
        (scratch / archive.CONFIG).write_text(text, encoding="utf-8")
        _copy_journal(state_dir, scratch / FILE_NAME)
        state = [scratch / FILE_NAME, *keys]
        with suppress(FileNotFoundError):  # copied, since a renewal may replace it meanwhile
            identity_path(scratch).write_bytes(identity_path(state_dir).read_bytes())
            state.append(identity_path(scratch))
        members = {
            archive.CONFIG: scratch / archive.CONFIG,
            **{f"{archive.FILES}/{inside}": source for inside, source in files.items()},
            **{f"{archive.STATE}/{source.name}": source for source in state},
        }
        epsilons = {task.name: task.epsilon for task in config.task}
        manifest = archive.Manifest(made, str(config_path.absolute().parent), epsilons)
        archive.write_archive(target, manifest, members)


def _copy_journal(state_dir: Path, path: Path) -> None:
    """Copy the snapshots and counters of one commit, with the aggregates and alerts that wait."""
    with open_read_only(state_dir) as source, closing(open_writer(path)) as copy, copy.atomic():
        source.conn.execute("begin")

        def transfer(table: str, where: str = "", *values: object) -> None:
            rows = source.conn.execute(f"select * from {table} {where}", values)
            marks = ", ".join("?" * len(rows.description))
            copy.conn.executemany(f"insert into {table} values ({marks})", rows)

        transfer("snapshots")
        transfer("counters")
        counters = read_counters(source)
        queues = [name for name in counters.all(LogEnd) if name.startswith((BUCKETS, ALERTS))]
        for log in (*_WHOLE_LOGS, *queues):
            after = delivered_through(counters, log) if log in queues else 0
            transfer("groups", "where log = ? and last > ?", log, after)
