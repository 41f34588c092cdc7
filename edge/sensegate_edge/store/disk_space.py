"""Keeps the journal writable when another program fills the disk.

SQLite needs room in its write-ahead log (WAL) even to delete old history, and it can reuse the
WAL only after a checkpoint, which fails if the database must grow. So the WAL is allocated in
advance, a reserve file holds room for one last checkpoint, and on a full disk the database is
kept at its size. New groups then take the place of delivered ones.
"""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from sqlite_utils import Database

_PAGE_BYTES = 1 << 10
# The WAL's length at which SQLite checkpoints. A checkpoint writes each changed page once more,
# so rare ones spare the flash. A small disk has no room for a long WAL and its reserve.
_WAL_PAGES, _WAL_PAGES_ON_SMALL_DISK = 8192, 1024
_SMALL_DISK_BYTES = 1 << 30
_MIN_FREE_BYTES = 1 << 20
_MIN_PAGES, _MAX_PAGES = 1000, 2**31 - 1


class DiskSpace:
    """Manages the journal's reserve of disk space. Create it before the journal is opened."""

    def __init__(self, path: Path) -> None:
        self._wal, self._reserve = Path(f"{path}-wal"), path.with_name("reserve")
        self._is_full = False
        is_small = shutil.disk_usage(path.parent).total < _SMALL_DISK_BYTES
        self._wal_pages = _WAL_PAGES_ON_SMALL_DISK if is_small else _WAL_PAGES
        self._reserve_bytes = self._wal_pages * _PAGE_BYTES
        if self._free_bytes() < _MIN_FREE_BYTES:
            self._reserve.unlink(missing_ok=True)

    def before_commit(self, database: Database) -> None:
        """Stop or allow the database's growth, according to the free space."""
        free = self._free_bytes()
        if free < _MIN_FREE_BYTES and not self._is_full:
            self._is_full = True
            self._reserve.unlink(missing_ok=True)
            database.execute(f"pragma max_page_count = {_MIN_PAGES}")  # at least its present size
            with suppress(sqlite3.OperationalError):
                database.execute("pragma wal_checkpoint")
        elif free > 4 * self._reserve_bytes:
            self.keep_reserve()
            if self._is_full:
                self._is_full = False
                database.execute(f"pragma max_page_count = {_MAX_PAGES}")

    def allocate_wal(self, database: Database) -> None:
        """Size the WAL and allocate its space. Call it whenever SQLite has made or truncated it."""
        database.execute(f"pragma wal_autocheckpoint = {self._wal_pages}")
        _extend(self._wal, min(self._reserve_bytes * 3 // 2, self._free_bytes()))

    def keep_reserve(self) -> None:
        """Make the reserve file if it is missing or short. Call it after closing too."""
        with suppress(OSError):
            if not self._reserve.exists():
                self._reserve.touch(mode=0o600)
            if self._reserve.stat().st_size < self._reserve_bytes:
                _extend(self._reserve, self._reserve_bytes)

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._wal.parent).free


def _extend(path: Path, size: int) -> None:
    """Allocate disk blocks for a file, where the system can do so without writing to them."""
    if hasattr(os, "posix_fallocate"):
        with suppress(OSError), path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)
