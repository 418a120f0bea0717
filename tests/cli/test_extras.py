"""The commands and functions on an install without the optional extras."""

import subprocess
import sys

import pytest
from support.server import RunningServer

import shinsa

# None in `sys.modules` makes `import` fail and `find_spec` return None, as if the module were not installed.
BLOCK_EXTRAS = """
import sys
from shinsa.core.extras import _MODULES_BY_EXTRA
sys.modules.update({name: None for names in _MODULES_BY_EXTRA.values() for name in names})
import shinsa
from click.testing import CliRunner
from shinsa.cli import COMMANDS, main
"""
PRINT_ERRORS = """
for command in ("serve", "serve --detach", "deploy agent.py", "video analyze a.mp4", "demo video"):
    result = CliRunner().invoke(main, command)
    print(result.exit_code, result.stderr.strip())
for function in (shinsa.deploy, shinsa.analyze_video):
    try:
        function("missing")
    except shinsa.InputError as error:
        print(error)
"""


@pytest.fixture
def run_without_extras(tmp_path):
    (tmp_path / "project").mkdir()

    def run_script(script):
        command = [sys.executable, "-c", BLOCK_EXTRAS + script]
        return subprocess.check_output(command, cwd=tmp_path / "project", text=True).splitlines()

    return run_script


def test_missing_extra_is_reported_before_any_file_is_written(run_without_extras, tmp_path, home):
    expected = [
        ("2 Error: `shinsa serve`", "server"),
        ("2 Error: `shinsa serve`", "server"),
        ("2 Error: `shinsa deploy`", "server"),
        ("2 Error: `shinsa video`", "video"),
        ("2 Error: `shinsa demo video`", "video"),
        ("shinsa.deploy()", "server"),
        ("shinsa.analyze_video()", "video"),
    ]
    assert run_without_extras(PRINT_ERRORS) == [
        f"{prefix} needs the `{extra}` extra. Install it with: pip install 'shinsa[{extra}]'"
        for prefix, extra in expected
    ]
    assert not home.exists() and not list((tmp_path / "project").iterdir())


def test_help_and_async_api_need_no_extra(run_without_extras):
    script = (
        "import shinsa.aio\n"
        "print([name for name in ('', *COMMANDS) if CliRunner().invoke(main, f'{name} --help').exit_code])"
    )
    assert run_without_extras(script) == ["[]"]


def test_calling_an_agent_on_a_remote_server_needs_no_extra(run_without_extras, tmp_path, monkeypatch):
    script = (
        "print(shinsa.deployed('upper').query('a')['response'])\n"
        "print(shinsa.infer('deployed:upper', ['b'])[0].response)\n"
        "print(CliRunner().invoke(main, 'agents ask upper c').stdout.strip())"
    )
    (agent_path := tmp_path / "upper.py").write_text("def root_agent(prompt):\n    return prompt.upper()\n")
    with RunningServer(tmp_path / "server") as server:
        monkeypatch.setenv("SHINSA_SERVER", server.url)
        monkeypatch.setenv("SHINSA_TOKEN", server.token)
        shinsa.deploy(agent_path)
        assert run_without_extras(script) == ["A", "B", "C"]
