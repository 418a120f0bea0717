import sys

import pytest

from shinsa.core import InputError
from shinsa.formats.imports import get_import_path, import_object, is_local_code


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "work/own_checks.py": "def good(): return 'work'",
        "work/broken_checks.py": "import a_missing_library",
        "work/json.py": "def good(): return 'not the library'",
        "agents/trip_bot/__init__.py": "",
        "agents/trip_bot/base.py": "WORD = 'agent'",
        "agents/trip_bot/scoring.py": "from .base import WORD\ndef good(): return WORD",
        "a/duplicate_checks.py": "def good(): return 'a'",
        "b/duplicate_checks.py": "def good(): return 'b'",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("own_checks.good", "work"),
        ("own_checks:good", "work"),
        ("own_checks.py:good", "work"),
        ("trip_bot.scoring.good", "agent"),
        ("scoring.good", "agent"),
        ("../agents/trip_bot/scoring.py:good", "agent"),
        ("json.py:good", "not the library"),
    ],
)
def test_code_is_found_without_changing_the_import_path(project, path, expected):
    search = [project / "agents/trip_bot"]
    function = import_object(path, search)
    assert function() == expected
    assert import_object(get_import_path(function), search) is function
    assert hasattr(sys.modules["json"], "loads")


def test_same_module_name_imports_from_two_directories(project):
    assert [import_object("duplicate_checks.good", [project / name])() for name in "aba"] == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("own_checks.god", "Did you mean 'good'"),
        ("own_check.good", "Did you mean 'own_checks'"),
        ("broken_checks.good", "No module named 'a_missing_library'"),
        ("missing.py:good", "there is no file missing.py"),
        ("good", "module.name"),
    ],
)
def test_a_failed_import_names_its_cause(project, path, cause):
    with pytest.raises(InputError, match=cause):
        import_object(path)


def test_lambda_has_no_import_path():
    assert get_import_path(lambda: None) is None


def test_local_code_must_be_in_the_working_directory(project):
    assert is_local_code("own_checks.good")
    assert not any(map(is_local_code, ["shutil.copy", "../a/duplicate_checks.py:good", "own_checks:os.getcwd"]))
