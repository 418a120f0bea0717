"""A real Postgres on loopback, from Debian's `postgresql` package, and fixtures that point the store at it."""

import atexit
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest
from support.server import wait_until

PASSWORD = "pass-w0rd"
# Postgres refuses to run as root.
_RUN_AS_PREFIX = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if os.geteuid() == 0 else []


class PostgresServer:
    database = None

    def __init__(self, bin_directory):
        self._bin_directory, self._directory = bin_directory, Path(tempfile.mkdtemp(prefix="shinsa-postgres-"))
        atexit.register(shutil.rmtree, self._directory)
        (self._directory / "password").write_text(PASSWORD)
        if _RUN_AS_PREFIX:
            shutil.chown(self._directory, "postgres")
        # Use a linguistic collation, as most servers do. It sorts differently from SQLite.
        options = "-U shinsa -A md5 --pwfile password -E UTF8 --locale C --locale-provider icu --icu-locale en -N data"
        subprocess.run(
            [*_RUN_AS_PREFIX, bin_directory / "initdb", *options.split()],
            cwd=self._directory,
            check=True,
            capture_output=True,
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.start()
        atexit.register(self.stop)

    def url(self, database="postgres"):
        return f"postgresql://shinsa:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -F -c unix_socket_directories= -c shared_buffers=16MB"
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*_RUN_AS_PREFIX, self._bin_directory / "postgres", *options.split()],
                cwd=self._directory,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_ready)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    @contextmanager
    def suspend(self):
        """Stops the server's processes with SIGSTOP, which leaves their connections open."""
        process_ids = [self._process.pid, *(pid for (pid,) in self.execute("SELECT pid FROM pg_stat_activity"))]

        def send_signal(signal_number):
            for process_id in process_ids:
                with suppress(ProcessLookupError):
                    os.kill(process_id, signal_number)

        send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            send_signal(signal.SIGCONT)

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def use_new_database(self, options=""):
        if self.database:
            self.execute(f"DROP DATABASE {self.database} WITH (FORCE)")
        self.database = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {self.database} {options}")
        os.environ["SHINSA_DATABASE_URL"] = self.url(self.database)

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, (self._directory / "log").read_text()
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False


@cache
def get_postgres_server():
    if not (initdb_paths := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Debian's postgresql package")
    return PostgresServer(initdb_paths[-1].parent)


@pytest.fixture
def postgres(home):
    """The server, with SHINSA_DATABASE_URL set to an empty database on it."""
    get_postgres_server().use_new_database()
    return get_postgres_server()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """Runs a test on each database. Its value is the Postgres server, or None."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else None
