"""Files that an agent only writes are not required for a deploy, and their directories exist."""

import io
import tarfile
from pathlib import Path

import pytest

from shinsa.core import InputError
from shinsa.host.client.archive import build_file_upload, locate_agent


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    for name in ("logs/old.log", "app.log", ".gitignore"):
        Path(name).write_text("logs/\n*.log\n")


def list_archive_members(code):
    Path("bot.py").write_text(code)
    archive = build_file_upload(*locate_agent("bot.py:answer"), []).source.archive
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return sorted(tar.getnames())


@pytest.mark.parametrize(
    ("code", "directories"),
    [
        ("logging.basicConfig(filename='app.log')", []),
        ("open('app.log', mode='a')", []),
        ("LOG = 'app.log'\nlogging.FileHandler(LOG)", []),
        ("RotatingFileHandler('logs/old.log')", ["logs"]),
        ("Path('logs/old.log').write_text('x')", ["logs"]),
        ("open(f'logs/{day}.log', 'w')", ["logs"]),
        ("frame.to_csv(os.path.join('logs', name))", ["logs"]),
        ("D = Path(__file__).parent / 'logs'\nD.mkdir(exist_ok=True)\nF = D / 'old.log'\nF.open('a')", ["logs"]),
    ],
)
def test_ignored_output_is_left_out_and_its_directory_is_created(code, directories):
    assert list_archive_members(code) == ["bot.py", *directories]


@pytest.mark.parametrize(
    "code",
    [
        "LOG = 'app.log'\nopen(LOG, 'a')\nopen(LOG).read()",
        "Path('app.log').open('a+')",
        "gzip.open('app.log')",
        "to_json(Path('app.log').read_text())",
        "D = Path('logs')\nD.mkdir(exist_ok=True)",
        "Path('out.txt').write_text(Path('app.log').read_text())",
    ],
)
def test_ignored_file_that_may_be_read_is_refused(code):
    with pytest.raises(InputError, match="gitignore excludes"):
        list_archive_members(code)
