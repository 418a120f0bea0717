import sys

import pytest

from shinsa.agents import runner
from shinsa.agents.remote import connection


@pytest.fixture(autouse=True)
def disable_retry_delays(monkeypatch):
    monkeypatch.setattr(runner, "RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr(connection, "CONNECT_RETRY_DELAYS", (0,))


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Writes files under an empty working directory, and unloads the modules imported from it at teardown."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    initial_modules = set(sys.modules)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path

    yield write_files
    for name in set(sys.modules) - initial_modules:
        members = vars(sys.modules[name])
        if (
            str(tmp_path)
            in f"{members.get('__file__')}{getattr(members.get('__path__'), '_path', members.get('__path__'))}"
        ):
            del sys.modules[name]
