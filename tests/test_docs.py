"""Runs the manual's examples and the example notebook with scripted models, and checks the manual's links."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.judging import judge_server, make_verdict_script, parse_judge_record
from support.model_server import get_request_text

from shinsa.demo import travel

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
CODE_BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PRELUDE = """
import pathlib as _pathlib, subprocess as _subprocess
def _run_command(command, expected_status):
    result = _subprocess.run(command, shell=True, capture_output=True, text=True)
    assert result.returncode == expected_status, (
        f"{command}\\nexited {result.returncode}\\n{result.stdout}{result.stderr}"
    )
    print(result.stdout)
def _write_file(name, text):
    _pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    _pathlib.Path(name).write_text(text, encoding="utf-8")
"""


def get_page_id(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def build_script(page):
    """Converts a page's code blocks to one Python script.

    A block with a title is written to that file. A `python` block runs. Each line of an `sh` block must exit with 0,
    or with N if it ends in `# exits N`. Other blocks, `console` among them, do not run.
    """
    statements = []
    for language, title, body in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            statements.append(f"_write_file({title!r}, {body!r})")
        elif language == "python":
            statements.append(body)
        elif language == "sh":
            for command in filter(str.strip, body.replace("\\\n", "").splitlines()):
                status = re.search(r"# exits (\d+)", command)
                statements.append(f"_run_command({command!r}, {status[1] if status else 0})")
    return "\n".join(statements)


def run_examples(page, directory):
    """Runs a page's examples in `directory` and returns their standard output."""
    (directory / "examples.py").write_text(PRELUDE + build_script(page), encoding="utf-8")
    result = subprocess.run([sys.executable, "examples.py"], cwd=directory, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def reply_as_tutorial_models(request):
    """Scripts an agent that invents a price until its instruction forbids that, and a judge that rejects the price."""
    if request["model"] == "my-judge":
        if "questions" not in parse_judge_record(request):  # Rubrics and advice get the default reply.
            return None
        return make_verdict_script(lambda question, _: "unsupported" if "48,000" in json.dumps(question) else None)(
            request
        )
    if request["messages"][-1]["role"] != "tool":
        return {"city": "Kobe"}
    text = get_request_text(request)
    if re.search("price|料金", text) and not re.search("booking desk|予約窓口", text):
        return "It costs about 48,000 yen."
    return "The plan is two nights, with hotel and breakfast."


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("COLUMNS", "120")
    return tmp_path


@pytest.fixture
def demo_directory(working_directory):
    travel.copy_travel_agent(working_directory)
    with judge_server():
        yield working_directory


TUTORIALS = [page for page in PAGES if page.stem in ("first-agent", "improve-an-agent")]


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=get_page_id)
def test_tutorial_prints_the_documented_output(page, working_directory, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    with judge_server(reply_as_tutorial_models):
        output = run_examples(page, working_directory)
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    expected_outputs = [body for language, title, body in blocks if language == "text" and not title]
    assert expected_outputs, output
    for expected_line in "".join(expected_outputs).splitlines():
        assert " ".join(expected_line.split()) in " ".join(output.split()), output


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if p not in TUTORIALS and build_script(p)], ids=get_page_id)
def test_examples_run(page, demo_directory):
    run_examples(page, demo_directory)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_navigation_lists_every_page():
    navigation = json.dumps(tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"])
    assert [page for page in DOCS.rglob("*.md") if f'"{page.relative_to(DOCS).as_posix()}"' not in navigation] == []


@pytest.mark.slow
def test_notebook_runs_and_displays_reports(demo_directory, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("SHINSA_JUDGE", "openai/scripted")
    notebook = nbformat.read(ROOT / "examples/travel.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": demo_directory}}).execute()
    html_outputs = [
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert sum("<iframe" in html for html in html_outputs) >= 3
    assert sum("dataframe" in html for html in html_outputs) == 2
