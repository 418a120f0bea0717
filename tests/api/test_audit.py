import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support.model_server import ModelServer, fill_schema, get_request_schema, get_request_text
from support.scored_runs import ERROR, SKIP, build_scored_run

import shinsa
from shinsa.cli import main
from shinsa.core import InputError
from shinsa.labels.audit.analysis import audit_runs
from shinsa.labels.audit.report import audit_to_json, render_audit_html
from shinsa.labels.review.label_values import read_label


def build_labelled_run(labels, scores, **info):
    return build_scored_run("a", scores, cases=lambda n: {"columns": {"label": labels[n]}}, **{"threshold": 0.5} | info)


@pytest.mark.parametrize(
    "pair", ["true/false", "PASS/Fail", "yes/no", "ＯＫ/ＮＧ", "○/×", "〇/✕", "⭕️/❌", "はい/いいえ", " 合格　/不合格"]
)
def test_label_spellings_are_parsed(pair):
    assert [read_label(spelling, "here") for spelling in pair.split("/")] == [True, False]


@pytest.mark.parametrize(("cell", "value"), [("４", 4), ("0,5", 0.5), ("80%", 0.8), (3.0, 3), ("", None), (None, None)])
def test_numeric_and_blank_labels_are_parsed(cell, value):
    assert read_label(cell, "here") == value


@pytest.mark.parametrize("cell", ["△", "nan", "1,000", "1e999", "1_0", [1]])
def test_ambiguous_label_is_rejected(cell):
    with pytest.raises(InputError, match="here: the label"):
        read_label(cell, "here")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_finite_number_round_trips(number):
    assert read_label(str(number), "here") == read_label(number, "here") == number


def test_statistics_match_confusion_matrix():
    labels = ["OK"] * 6 + ["NG"] * 4 + [1, 0, ""]
    [result] = audit_to_json(audit_runs([build_labelled_run(labels, [1, 1, 1, 1, 1, 0, 1, 1, 0, 0, ERROR, SKIP, 1])]))[
        "judges"
    ]
    assert result["confusion"] == {"true_pass": 5, "false_pass": 2, "false_fail": 1, "true_fail": 2}
    values = [result[name]["value"] for name in ("balanced_accuracy", "kappa", "error_rate", "unscored_rate")]
    assert values == pytest.approx([(5 / 6 + 1 / 2) / 2, (0.7 - 0.54) / 0.46, 0.3, 2 / 12])
    assert [row["id"] for row in result["disagreements"]] == ["c6", "c7", "c5"]


def test_unknown_label_error_names_row_and_class_names_require_positive():
    run = build_labelled_run(["supported", "Supported", "made up"], [1, 0, 0])
    with pytest.raises(InputError, match=r"row 'c0'.*--positive"):
        audit_runs([run])
    with pytest.raises(InputError, match="Did you mean 'supported'"):
        audit_runs([run], positive=["suported"])
    result = audit_runs([run], positive=["supported"])
    assert tuple(result.judge_results[0].agreement.confusion) == (1, 0, 1, 1)
    assert "Read as a failure: made up (1)" in str(result.notes[0])


def test_grades_on_another_scale_are_compared_by_rank():
    [audit_result] = audit_runs([build_labelled_run([1, 2, 3, 4, 5, 6], [0.9, 0.1, 0.2, 0.3, 0.4, 0.5])]).judge_results
    assert audit_result.agreement.rank_correlation.value == pytest.approx(1 - 6 * 30 / 210)
    assert audit_result.agreement.confusion is None
    assert [pair.id for pair in audit_result.disagreements] == ["c0"]


def test_markup_in_reason_is_escaped():
    run = build_labelled_run([True], [0])
    run.results[0].scores["m"].reason = "<img src=x>"
    assert "&lt;img src=x&gt;" in render_audit_html(audit_runs([run]), language="ja")


ROWS = [
    {"id": f"r{n}", "prompt": f"q{n}", "response": "right" if n % 2 else "off", "reference": "ref"}
    | {"verdict": "sound-one" if n % 2 else "unsound-one"}
    for n in range(20)
]


def test_judges_are_compared_and_requests_omit_label(monkeypatch):
    def scripted_reply(request):
        return fill_schema(
            get_request_schema(request), pick=int(request["model"] == "strict" and '"off"' in get_request_text(request))
        )

    with ModelServer(scripted_reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        judges = ["openai/lax", "openai/strict"]
        result = shinsa.audit(ROWS, "final_response_match", judge=judges, label_column="verdict", positive="sound-one")
    assert len(server.requests) == 40 + 10  # Each fault gets a second vote.
    assert "sound-one" not in json.dumps(server.requests)
    assert list(result.to_pandas()["error_rate"]) == [0.5, 0]
    assert "openai/strict errs less than openai/lax" in result.to_dict()["notes"][0]


def test_template_with_label_column_is_rejected():
    config = {"criteria": {"mine": {"threshold": 3, "prompt_template": "Grade {response}, known as {verdict}."}}}
    with pytest.raises(InputError, match="which is the label"):
        shinsa.audit(ROWS, config=config, judge="openai/x", label_column="verdict", positive="sound-one")


def test_an_audit_through_batch_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text("id,prompt,response,reference,Label\na,q,x,x,○\nb,q,y,x,×\nc,q,z,x,\n", "utf-8")
    invoke_cli = CliRunner().invoke
    batch_result = invoke_cli(
        main, "audit d.csv --metric final_response_match --judge openai/j --votes 1 --batch b --name n"
    )
    assert batch_result.exit_code == 3
    lines = [json.loads(line) for line in next((tmp_path / "b").iterdir()).read_text().splitlines()]
    bodies = [
        {"choices": [{"message": {"content": json.dumps(fill_schema(get_request_schema(line["body"])))}}]}
        for line in lines
    ]
    result_lines = [
        json.dumps({"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}})
        for line, body in zip(lines, bodies, strict=True)
    ]
    (tmp_path / "out.jsonl").write_text("\n".join(result_lines))
    invoke_cli(main, "resume n --batch-results out.jsonl")
    assert invoke_cli(main, "audit n --json a.json").exit_code == 0
    [result] = json.loads((tmp_path / "a.json").read_text())["judges"]
    assert (result["rows"], result["calls"], result["error_rate"]["value"]) == (2, 2, 0.5)
