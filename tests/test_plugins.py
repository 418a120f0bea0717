"""Plugins from a separate package, and the types of the built-in metrics. The Acme model is scripted."""

import ast
import json
import os
import re
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.model_server import fill_schema

import shinsa
from shinsa import metrics
from shinsa.agents.loader import load_agent
from shinsa.core import AgentSpec, Edit, InputError
from shinsa.formats import readers
from shinsa.metrics.criteria import build_metric, parse_metric_flag
from shinsa.metrics.custom import build_plugin_class, build_plugin_metric
from shinsa.plugins import PluginSpec, Registry

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/plugin"
QUESTIONS = str(EXAMPLE / "questions.faq")
AGENT = "command:tr a-z A-Z"
GROUPS = ("shinsa.metrics", "shinsa.readers", "shinsa.providers", "shinsa.agents")


def install_distribution(directory, name, entry_points):
    """Writes the metadata that an installer would write."""
    metadata = directory / f"{name.replace('-', '_')}-0.1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1.0\n")
    lines = []
    for group, targets in entry_points.items():
        lines += [f"[{group}]", *(f"{key} = {target}" for key, target in targets.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


@pytest.fixture
def run_python(tmp_path):
    """Runs Python in `tmp_path`, with the example plugin installed."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install_distribution(tmp_path, project["name"], project["entry-points"])

    def run(*arguments, expected_status=0):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(EXAMPLE)]), "COLUMNS": "200"}
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == expected_status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture
def acme_requests(monkeypatch):
    """Serves a scripted model that fails the first request with status 503, and returns the request bodies."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            bodies.append(body)
            text = json.dumps(fill_schema(body["schema"])) if body["schema"] else "OK"
            self.send_response(503 if body is bodies[0] else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"text": text, "input_tokens": 1000, "output_tokens": 100}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("ACME_URL", f"http://127.0.0.1:{server.server_port}")
        yield bodies
        server.shutdown()


def test_cli_uses_loader_reader_and_metric_options(run_python, tmp_path):
    criteria = {"exact_match": 1, "no_apology": {"word": "hello"}, "max_length": {"max_characters": 4}}
    (tmp_path / "config.json").write_text(json.dumps({"criteria": criteria}))
    run_python("-m", "shinsa", "eval", AGENT, QUESTIONS, "--config_file_path", "config.json", expected_status=1)
    results = shinsa.load_run("last").cases
    scores = {result.case.prompt: [result.scores[name].value for name in criteria] for result in results}
    assert scores == {"ping": [1, 1, 1], "hello": [1, 0, 0]}


def test_provider_gets_retries_cost_and_cache(run_python, acme_requests):
    arguments = ("-m", "shinsa", "eval", AGENT, QUESTIONS, "--metric", "safety", "--judge", "acme/scripted")
    output = run_python(*arguments)
    request_count = len(acme_requests)
    assert acme_requests.count(acme_requests[0]) > 1
    assert {body["model"] for body in acme_requests} == {"scripted"}
    assert f"${(request_count - 1) * 0.0007:.2g}" in output
    run_python(*arguments)
    assert len(acme_requests) == request_count


def test_run_with_plugin_metrics_resumes(run_python, acme_requests):
    metric_flags = ("--metric", "safety", "--metric", "no_apology", "--metric", "max_length")
    judge_flags = ("--judge", "acme/scripted", "--max-cost", "0.0000001")
    run_python("-m", "shinsa", "eval", AGENT, QUESTIONS, *metric_flags, *judge_flags, expected_status=3)
    run_python("-m", "shinsa", "resume", "last", "--max-cost", "1")
    results = shinsa.load_run("last").cases
    assert [(result.scores["no_apology"].value, result.scores["max_length"].value) for result in results] == [
        (1, 1)
    ] * 2


def test_python_api_uses_plugins_and_registered_reader(run_python):
    script = f"""
import shinsa
from shinsa.extend import READERS

class RangeReader:
    def can_read(self, source):
        return isinstance(source.value, range)
    def read_cases(self, source):
        return [f"item {{number}}" for number in source.value]

READERS.register_plugin("range", RangeReader)
for data in ({QUESTIONS!r}, range(1)):
    run = shinsa.evaluate(data, agent={AGENT!r}, metrics=["no_apology"])
    print(sorted(result.case.response for result in run.cases))
"""
    output = run_python("-c", script)
    assert "['HELLO', 'PING']" in output
    assert "['ITEM 0']" in output


def test_broken_plugin_is_reported_and_fails_only_commands_that_use_it(run_python, tmp_path):
    (tmp_path / "broken.py").write_text("import missing_dependency")
    (tmp_path / "bot.py").write_text("def answer(prompt):\n    return prompt\n")
    (tmp_path / "data.csv").write_text("prompt,reference\nhi,hi\n")
    install_distribution(tmp_path, "broken-package", {group: {"broken": "broken:plugin"} for group in GROUPS})
    arguments = ("-m", "shinsa", "eval", "bot.py:answer", "data.csv", "--metric")
    warning = "Warning: Cannot import the plugin 'broken' (broken:plugin) of broken-package"
    assert warning in run_python(*arguments, "exact_match")
    for flags in (["broken"], ["safety", "--judge", "broken/model"]):
        assert "missing_dependency" in run_python(*arguments, *flags, expected_status=2).splitlines()[-1]
    output = run_python("-m", "shinsa", "metrics")
    assert "no_apology" in output
    assert "broken-package" in output


def test_metric_help_shows_python_usage_and_options_of_plugins(run_python):
    output = run_python("-m", "shinsa", "metrics", "no_apology")
    assert 'in Python, metrics=["no_apology"]' in output
    assert 'word = "sorry"' in output
    output = run_python("-m", "shinsa", "metrics", "max_length")
    assert 'in Python, metrics=["max_length"]' in output
    assert "max_characters = 200" in output


def test_optional_judge_metrics_are_not_listed_as_requiring_a_judge():
    from click.testing import CliRunner

    from shinsa.cli.metrics import metrics_command
    from shinsa.server.console.evaluation_form import _list_metrics

    names = {"answer_match", "effects_match", "evidence_check"}
    sections = CliRunner().invoke(metrics_command).output.split("\n\n")
    optional_section = next(section for section in sections if section.startswith("Judge optional"))
    assert names <= set(optional_section.split())
    form_groups = _list_metrics()
    assert names <= {metric.name for metric in form_groups["computed"]}
    assert "safety" in {metric.name for metric in form_groups["judged"]}


@pytest.mark.parametrize("flag", ["safety:limit=20", "safety:limit=high", "safety:limit"])
def test_option_in_metric_flag_suggests_a_config_file(flag):
    with pytest.raises(InputError, match=r'\{"safety": \{"limit": VALUE\}\}\}.*--config config.json'):
        build_metric(parse_metric_flag(flag), ())


def test_module_with_the_name_of_a_metric_is_imported(run_python, tmp_path):
    (tmp_path / "max_length.py").write_text("def count_characters(case):\n    return len(case.response)\n")
    output = run_python("-m", "shinsa", "eval", AGENT, QUESTIONS, "--metric", "max_length:count_characters=2")
    assert "2 of 2 cases passed" in output


def test_only_plugin_function_options_are_checked_against_annotations():
    def has_keyword(case, keyword: str = "yen", weight: float = 1.0, lock: threading.Event | None = None):
        return keyword in case.response

    metric_class = build_plugin_class("has_keyword", has_keyword)
    options = {"keyword": "dollar", "weight": 2, "lock": None}
    assert build_plugin_metric(metric_class, options).function_options == options
    with pytest.raises(InputError, match="has_keyword: keyword=3: Input should be a valid string"):
        build_plugin_metric(metric_class, {"keyword": 3})
    assert shinsa.metric(has_keyword, keyword=3).function_options == {"keyword": 3}


@pytest.mark.parametrize("message", ["Invalid TOML", "cases.toml: Invalid TOML"])
def test_reader_input_error_names_the_file_once(monkeypatch, message):
    class FailingReader:
        def can_read(self, source):
            return True

        def read_cases(self, source):
            raise InputError(message)

    monkeypatch.setattr(readers, "READERS", Registry(None, {}))
    readers.READERS.register_plugin("toml", FailingReader())
    with pytest.raises(InputError, match=r"^cases\.toml: Invalid TOML$"):
        readers.read_source(readers.DataSource("cases.toml"))


def test_provider_import_error_stops_the_run_without_a_retry(run_python, tmp_path):
    (tmp_path / "incomplete.py").write_text(
        "from shinsa.extend import ModelProvider\n"
        "class Provider(ModelProvider):\n"
        "    async def generate_reply(self, request):\n"
        "        print('provider called')\n"
        "        import missing_dependency\n"
    )
    (tmp_path / "data.csv").write_text("prompt,response\nhi,hi\n")
    install_distribution(tmp_path, "incomplete", {"shinsa.providers": {"incomplete": "incomplete:Provider"}})
    flags = ("--metric", "safety", "--judge", "incomplete/model")
    output = run_python("-m", "shinsa", "score", "data.csv", *flags, expected_status=3)
    assert "cannot be used: ModuleNotFoundError: No module named 'missing_dependency'" in output
    assert output.count("provider called") == 1


def test_guide_examples_set_options_and_ask_the_judge(run_python, acme_requests):
    guide = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    run_python("-c", re.search(r'title="use_plugin.py"\n(.*?)```', guide, re.DOTALL)[1])
    scores = shinsa.load_run("last").cases[0].scores
    assert (scores["max_length"].value, scores["has_no_apology"].value) == (0, 1)
    script = re.search(r"### Ask the judge.*?```python\n(.*?)```", guide, re.DOTALL)[1]
    run_python("-c", script.replace("openai/my-judge", "acme/scripted"))
    score = shinsa.load_run("last").cases[0].scores["politeness"]
    assert (score.value, [verdict.label for verdict in score.verdicts]) == (1, ["yes"])


def test_duplicate_name_is_an_error(run_python, tmp_path):
    install_distribution(tmp_path, "other", {"shinsa.metrics": {"no_apology": "json:loads"}})
    output = run_python("-m", "shinsa", "eval", AGENT, QUESTIONS, "--metric", "no_apology", expected_status=2)
    assert "each define 'no_apology'" in output


def test_function_agent_imports_no_framework(run_python):
    script = "import sys; from shinsa.agents.loader import load_agent; load_agent(lambda prompt: prompt); "
    script += "print([name for name in ('google.adk', 'httpx2', 'sqlalchemy') if name in sys.modules])"
    assert run_python("-c", script).strip() == "[]"


def test_registry_yields_registered_plugins_before_builtin_ones():
    registry = Registry(None, {"builtin": PluginSpec("json:loads")})
    registry.register_plugin("added", len)
    assert list(registry.load_plugins()) == [("added", len), ("builtin", json.loads)]
    with pytest.raises(InputError, match="already has a plugin named 'builtin'"):
        registry.register_plugin("builtin", len)


def test_agent_spec_loads_the_edited_agent_again():
    edit = Edit("model", None, "", "Be brief.")
    spec = load_agent("http://127.0.0.1:1/v1", model="model").copy_with_edits([edit]).spec
    assert spec == AgentSpec("http://127.0.0.1:1/v1#model", {"model": "model"}, [edit])
    assert load_agent(spec).edits == (edit,)
    assert load_agent(lambda prompt: prompt).spec is None


def test_guide_shows_the_example_and_each_module_is_short():
    guide = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for path in (EXAMPLE / "pyproject.toml", *EXAMPLE.glob("shinsa_example/[!_]*.py")):
        assert path.read_text() in guide
        assert len(path.read_text().splitlines()) <= 30


def test_metrics_stub_matches_the_registry():
    imports = ast.parse(Path(metrics.__file__).with_suffix(".pyi").read_text()).body
    declared = {alias.asname: node.module for node in imports for alias in node.names}
    assert declared == {name: getattr(metrics, name).__module__ for name in dir(metrics)}
    with pytest.raises(AttributeError, match="'Bleu'"):
        _ = metrics.Blue


@pytest.mark.slow
def test_type_checker_rejects_a_misspelt_metric_option(run_python, tmp_path):
    (tmp_path / "usage.py").write_text(
        "from shinsa import metrics\n"
        "metrics.GeneralQuality(guidelines='Be polite.', threshold=0.5)\n"
        "metrics.GeneralQuality(guidlines='Be polite.')\n"
    )
    # Following the imports of the model SDKs would take minutes.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\n"
        "[mypy-shinsa,shinsa.metrics.*,shinsa.core.*,pydantic.*]\nfollow_imports = silent\n"
    )
    errors = [line for line in run_python("-m", "mypy", "usage.py", expected_status=1).splitlines() if "error:" in line]
    assert len(errors) == 1
    assert errors[0].startswith('usage.py:3: error: Unexpected keyword argument "guidlines"')
