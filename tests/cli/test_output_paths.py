"""An output never replaces an input."""

import pytest
from support.judging import run_cli, write_json, write_rows

import shinsa


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bot.py").write_text("def answer(prompt):\n    return prompt\n")
    (tmp_path / "sets").mkdir()
    write_rows(tmp_path / "sets/rows.jsonl", [{"id": "a", "prompt": "Q", "response": "A", "reference": "A"}])
    write_json(tmp_path / "config.json", {"criteria": {"exact_match": 1}})
    (tmp_path / "link.jsonl").symlink_to("sets/rows.jsonl")
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    yield
    assert contents == {path: path.read_bytes() for path in contents}


@pytest.mark.parametrize(
    "arguments",
    [
        "score sets/rows.jsonl --csv sets/rows.jsonl",
        "score sets/rows.jsonl --json link.jsonl",
        "score sets/rows.jsonl --dry-run --json sets/../sets/rows.jsonl",
        "score sets/rows.jsonl --config config.json --json config.json",
        "eval bot.py:answer sets/rows.jsonl --html bot.py",
        "check sets/rows.jsonl --json sets/rows.jsonl",
    ],
)
def test_an_input_is_refused_as_output_before_the_run(arguments, home):
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert "the output would replace it" in result.output
    assert not home.exists()


@pytest.mark.parametrize("command", ["show last --csv", "slices last --json", "labels export last --all -o"])
def test_a_stored_runs_data_is_refused_as_output(command):
    run_cli("score", "sets/rows.jsonl")
    result = run_cli(*command.split(), "sets/rows.jsonl")
    assert (result.exit_code, "is an input" in result.output) == (2, True)


def test_two_reports_cannot_share_a_path():
    result = run_cli("score", "sets/rows.jsonl", "--json", "out", "--csv", "./out")
    assert (result.exit_code, "also the output of --json" in result.output) == (2, True)


def test_an_earlier_report_is_replaced():
    assert [run_cli("score", "sets/rows.jsonl", "--json", "out").exit_code for _ in range(2)] == [0, 0]


def test_python_refuses_to_save_over_the_data():
    run = shinsa.evaluate(data="sets/rows.jsonl")
    with pytest.raises(shinsa.InputError, match="is an input"):
        run.save(json="sets/rows.jsonl")
    with pytest.raises(shinsa.InputError, match="is an input"):
        shinsa.infer(str.upper, "sets/rows.jsonl").save("sets/rows.jsonl")
