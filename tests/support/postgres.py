"""A real PostgreSQL on loopback, with a database for each cloud that a test makes."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from support.waiting import free_port, wait_for

PASSWORD = "not-for-logs"
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
_DATABASES = 3


class Postgres:
    def __init__(self, port):
        self._server = f"postgresql://sensegate:{PASSWORD}@127.0.0.1:{port}"
        self._numbers = {}

    def execute(self, statement, database="postgres"):
        with psycopg.connect(f"{self._server}/{database}", autocommit=True) as connection:
            connection.execute(statement)

    def url_for(self, folder):
        """Of a database that is empty for each new folder. A few take turns, which is quicker."""
        is_new = folder not in self._numbers
        number = self._numbers.setdefault(folder, len(self._numbers))
        name = f"cloud_{number % _DATABASES}"
        if is_new and number < _DATABASES:
            self.execute(f"CREATE DATABASE {name}")
        elif is_new:
            self.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public", name)
        return f"{self._server}/{name}"

    def is_up(self):
        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True


@contextmanager
def running_postgres():
    user = "postgres" if os.getuid() == 0 else None  # it refuses to run as root
    with TemporaryDirectory() as scratch:
        if user:
            shutil.chown(scratch, user)
        Path(scratch, "password").write_text(PASSWORD)
        how = {"user": user, "cwd": scratch, "stdout": subprocess.DEVNULL}
        options = "-D data -U sensegate -A password --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([PROGRAMS / "initdb", *options.split()], check=True, **how)
        port = free_port()
        options = f"-D data -h 127.0.0.1 -p {port} -k {scratch} -F"
        command = [PROGRAMS / "postgres", *options.split()]
        with subprocess.Popen(command, stderr=subprocess.STDOUT, **how) as process:
            try:
                server = Postgres(port)
                wait_for(server.is_up)
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)
