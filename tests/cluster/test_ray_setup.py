"""What is sent to Ray workers, and what they refuse to start without. No cluster is needed."""

import io
import os
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import shinsa
from shinsa.core import InputError
from shinsa.integrations.ray.mirror import Requirements, get_archive_name, hash_value
from shinsa.integrations.ray.payload import build_setup
from shinsa.metrics.custom import load_from_path

DATA_FILES = ("top.txt", "lists/a.txt", "lists/deep/b.txt", "other.csv")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lists/deep").mkdir(parents=True)
    for name in DATA_FILES:
        Path(name).write_text("word")
    Path(".gitignore").write_text("lists/\n*.txt\n")


def build_metric_setup(metric):
    return build_setup(
        SimpleNamespace(agent=None, metrics={"suite": [metric]}, plan=SimpleNamespace(timeout=None), parallelism=1)
    )


def load_metric(expression):
    Path("checks.py").write_text(f"import glob, os\nfrom pathlib import Path\ndef check(case): return {expression}")
    return load_from_path("check", "checks.py:check", {})


def list_sent_files(setup):
    with tarfile.open(fileobj=io.BytesIO(setup.archive)) as tar:
        return {member.name.removeprefix(f"{get_archive_name(Path.cwd())}/") for member in tar if member.isfile()}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("glob.glob('*.txt')", {"top.txt"}),
        ("Path().glob('*.txt')", {"top.txt"}),
        ("Path.cwd().rglob('*.txt')", {"top.txt", "lists/a.txt", "lists/deep/b.txt"}),
        ("Path('lists').glob('*.txt')", {"lists/a.txt"}),
        ("os.listdir('lists')", {"lists/a.txt", "lists/deep/b.txt"}),
        ("Path(__file__).with_name('top.txt')", {"top.txt"}),
        ("True", set()),
    ],
)
def test_files_that_a_metric_names_are_sent_even_if_ignored(expression, expected):
    assert list_sent_files(build_metric_setup(load_metric(expression))) == {"checks.py", *expected}


def test_files_of_a_pickled_function_and_extra_files_are_sent():
    os.environ["SHINSA_RAY_FILES"] = "other.csv, lists/deep"

    @shinsa.metric
    def check(case):
        return bool(Path("top.txt").read_text())

    assert list_sent_files(build_metric_setup(check)) == {"top.txt", "other.csv", "lists/deep/b.txt"}


def test_unsent_variable_and_absolute_path_are_required_of_the_worker(tmp_path):
    os.environ["SHOP_TOKEN"] = "secret"
    setup = build_metric_setup(load_metric(f"os.getenv('SHOP_TOKEN') in open({str(tmp_path / 'top.txt')!r}).read()"))
    assert "SHOP_TOKEN" not in setup.variables
    assert setup.requirements.variable_digests == {"SHOP_TOKEN": hash_value("secret")}
    setup.requirements.check_worker()
    os.environ["SHOP_TOKEN"] = "other"
    with pytest.raises(InputError, match="SHINSA_RAY_ENV=SHOP_TOKEN"):
        setup.requirements.check_worker()
    Path("top.txt").unlink()
    with pytest.raises(InputError, match=r"names /.*/top\.txt, which the worker's machine lacks"):
        setup.requirements.check_worker()


def test_missing_agent_plugin_is_named():
    with pytest.raises(InputError, match="lacks the agent plugin crew"):
        Requirements(shinsa.__version__, ["shinsa.adk", "crew"], [], {}).check_worker()
