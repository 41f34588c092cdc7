"""Backs up and restores a cloud on SQLite.

A backup is a copy of the database, with one more table that holds the certificate authority.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sensegate_cloud.server import AUTHORITY_FILE
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.state_lock import lock_state_dir
from sensegate_cloud.store import tokens
from sensegate_cloud.store.database import DATABASE_FILE, Database
from sensegate_common.errors import UserError
from sensegate_common.files import private_draft, write_private


def back_up(state_dir: Path, file: Path) -> None:
    """Write a backup to a new file, readable only by its owner. The cloud may be running."""
    if (state_dir / AUTHORITY_FILE).exists() and not (state_dir / DATABASE_FILE).exists():
        raise UserError(
            f"{state_dir} has no SQLite database. Back up a cloud on PostgreSQL with pg_dump, "
            f"and keep a private copy of {state_dir / AUTHORITY_FILE} with it."
        )
    if not all((state_dir / name).exists() for name in (AUTHORITY_FILE, DATABASE_FILE)):
        raise UserError(f"No cloud has run in {state_dir}. Give the cloud's own --state-dir.")
    if file.exists():
        raise UserError(f"{file} exists already. Choose another name, or delete it.")
    Authority.open(state_dir / AUTHORITY_FILE)  # refuses one that is damaged
    try:
        with private_draft(file) as draft:
            _copy(state_dir / DATABASE_FILE, draft)
            with closing(sqlite3.connect(draft)) as copy, copy:
                copy.execute("CREATE TABLE backup (authority BLOB, time REAL)")
                authority = (state_dir / AUTHORITY_FILE).read_bytes()
                copy.execute("INSERT INTO backup VALUES (?, ?)", (authority, time.time()))
    except (sqlite3.Error, OSError) as error:
        raise UserError(f"Cannot write {file}: {error}. Check its folder and the disk.") from error


def restore(file: Path, state_dir: Path) -> float:
    """Make a state folder from a backup, and return the backup's time. Overwrites nothing."""
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_state_dir(state_dir), TemporaryDirectory(dir=state_dir) as scratch:
        if any(state_dir.glob(f"{DATABASE_FILE}*")) or (state_dir / AUTHORITY_FILE).exists():
            raise UserError(f"{state_dir} holds a cloud. Move it away, or restore to a new folder.")
        draft = Path(scratch) / DATABASE_FILE
        draft.touch(mode=0o600)
        try:
            _copy(file, draft)
            with closing(sqlite3.connect(draft)) as copy, copy:
                authority, made = copy.execute("SELECT authority, time FROM backup").fetchone()
                copy.execute("DROP TABLE backup")
        except sqlite3.Error as error:
            raise UserError(
                f"Cannot restore {file}: {error}. Give a whole file from `sensegate backup`, "
                "and check that the disk has room."
            ) from error
        database = Database.in_folder(draft.parent)
        with closing(database), database.engine.begin() as connection:
            tokens.revoke_unused(connection, time.time())  # they may have been spent since
        draft.replace(state_dir / DATABASE_FILE)
        write_private(state_dir / AUTHORITY_FILE, authority)
    return float(made)


def _copy(source: Path, target: Path) -> None:
    """Copy a consistent snapshot without blocking writers. Reading every row finds damage."""
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("VACUUM INTO ?", (str(target.resolve()),))
