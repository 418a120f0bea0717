import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from support.model_server import ModelServer

import shinsa
from shinsa.cli import main
from shinsa.core import Case, Event, InputError, ToolCall, Turn, Usage
from shinsa.engine.fingerprints import compute_answer_key, compute_input_key
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label, LabelConflictError


def build_rows(count=4, **overrides):
    base_rows = [
        {"id": f"c{n}", "prompt": f"q{n}", "response": f"a{n}", "reference": f"a{n - n % 2}"} for n in range(count)
    ]
    return [row | overrides.get(row["id"], {}) for row in base_rows]


def score_rows(data, **options):
    return shinsa.evaluate(data, ["exact_match=1"], **options)


def get_label_values(run):
    return {label.case_id: label.expected or label.value for label in run.labels()}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "c11", "value": 1}, "item 2: .*no case 'c11'. Did you mean 'c1'"),
        ({"id": "c1", "metric": "exact_mach", "value": 1}, "Did you mean 'exact_match'"),
        ({"id": "c1", "value": 4}, "from 0 up to 1; got 4"),
        ({"id": "c1", "value": "pas s"}, "item 2: the label 'pas s' is not known. Did you mean 'pass'"),
        ({"id": "c1", "value": 1, "turn": 0}, "turn must be from 1 to 1"),
        ({"id": "c1", "value": 1, "rubric": "tone"}, "no rubric 'tone'"),
        ({"id": "c1", "vaule": 1}, "no 'value' column"),
        ({"id": "c0", "value": "NG"}, "contradicts data, item 1"),
        ({"id": "c1", "reference_steps": [{"start": 3, "end": 1, "title": "x"}]}, "step 1"),
    ],
)
def test_invalid_row_aborts_the_import(row, message):
    run = score_rows(build_rows())
    with pytest.raises(InputError, match=message):
        run.add_labels([{"id": "c0", "value": "OK"}, row])
    assert not run.labels()


def test_label_applies_while_input_and_answer_are_unchanged():
    score_rows(build_rows()).add_labels([{"id": f"c{n}", "value": "○"} for n in range(4)], by="Aiko")
    later_run = score_rows(build_rows(c0={"response": "other"}, c1={"prompt": "other"}, c2={"tags": "new"}))
    assert get_label_values(later_run) == {"c2": True, "c3": True}
    assert set(later_run.labels().to_pandas()["by"]) == {"Aiko"}


def test_fingerprints_are_stable_and_ignore_volatile_fields():
    def build_case(result=1, **volatile_fields):
        events = [
            Event(
                calls=[ToolCall("t", {"b": 1, "a": 2}, volatile_fields.get("id"), result)],
                usage=volatile_fields.get("usage"),
            )
        ]
        return Case("c", [Turn("q", response="a", events=events, duration=volatile_fields.get("duration"))])

    assert (
        compute_answer_key(build_case())
        == compute_answer_key(build_case(id="x", usage=Usage(1), duration=2.0))
        != compute_answer_key(build_case(result=2))
    )
    assert (compute_input_key(build_case()), compute_answer_key(build_case())) == (
        "d2b3f26d735bc94b848cdb6abe37454c",
        "b1e0282b7eb0d1be66323a0da80b9233",
    )


def test_later_runs_use_a_corrected_reference_until_the_input_or_the_data_changes():
    score_rows(build_rows()).add_labels([{"id": "c1", "reference": "a1"}, {"id": "c3", "reference": "wrong"}])
    score_rows(build_rows()).add_labels([{"id": "c3", "reference": "a3"}])
    run = score_rows(build_rows())
    assert run.passed
    assert "2 case(s), such as 'c1', use references that a reviewer corrected" in run.overview.notes[0]
    assert score_rows(build_rows(), use_corrections=False).summary["exact_match"].mean == 0.5
    edited_run = score_rows(build_rows(c1={"prompt": "other"}, c3={"reference": "newer"}))
    assert [result.case.reference for result in edited_run.cases] == ["a0", "a0", "a2", "newer"]
    assert "edited in the data" in edited_run.overview.notes[0]


def test_corrected_steps_apply_to_next_run():
    steps = [{"start": 0, "end": 2.5, "title": "ねじを取る"}]
    score_rows(build_rows()).add_labels([{"id": "c0", "reference_steps": json.dumps(steps)}])
    assert score_rows(build_rows(c0={"response": "new"})).cases[0].case.columns["reference_steps"] == steps


def test_sheet_that_would_replace_another_reviewers_correction_is_rejected():
    run = score_rows(build_rows())
    [row] = run.queue(1).rows
    run.add_labels([row | {"reference": "first"}], by="Aiko")
    with pytest.raises(LabelConflictError, match="Aiko has meanwhile"):
        run.add_labels([row | {"reference": "second"}], by="Ben")
    assert "Replaced 1 by Aiko" in repr(run.add_labels([{"id": row["id"], "reference": "second"}], by="Ben"))
    assert [(label.by, label.expected) for label in run.labels(history=True)] == [
        ("Aiko", ["first"]),
        ("Ben", ["second"]),
    ]


def test_only_one_concurrent_write_to_a_revision_succeeds():
    def add_labels(name):
        with Store() as store:
            try:
                return store.labels.add([Label("label", name, "own", "r"), Label("label", "k", "c", "r", by=name)])
            except LabelConflictError:
                return []

    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(len, pool.map(add_labels, "abcd"))) == [0, 0, 0, 2]
    with Store() as store:
        assert len(store.labels.list_revisions()) == 2


def test_undo_adds_a_revision_and_rejects_a_stale_one():
    run = score_rows(build_rows())
    [first], [second] = (run.add_labels([{"id": "c0", "value": value}]) for value in ("pass", "fail"))
    [other] = run.add_labels([{"id": "c1", "value": 0}])
    with Store() as store:
        with pytest.raises(LabelConflictError):
            store.labels.undo(first.revision, "Aiko")
        store.labels.undo(second.revision, "Aiko")
        store.labels.undo(other.revision, "Aiko")
    assert get_label_values(run) == {"c0": True}
    assert len(run.labels(history=True)) == 5


def test_differing_repeats_require_repeat_column():
    answers = iter("xy")
    run = shinsa.evaluate(
        build_rows(1), ["exact_match=1"], agent=lambda prompt: next(answers), num_runs=2, parallelism=1
    )
    with pytest.raises(InputError, match="2 repeats"):
        run.add_labels([{"id": "c0", "value": 1}])
    run.add_labels([{"id": "c0", "value": 1, "repeat": 2}])
    assert run.ground_truth()[0].references == ["y", "a0"]


def test_the_random_sheet_is_blind_and_seeded_and_the_doubtful_one_is_ranked():
    values = {"c0": 0.0, "c1": 0.54, "c2": 0.51, "c3": 1.0}

    def score_near_threshold(case):
        return values[case.id]

    run = shinsa.evaluate(build_rows(), [shinsa.metric(score_near_threshold, threshold=0.5)])
    sheet = run.queue(2).rows
    assert [row["id"] for row in sheet] == [row["id"] for row in run.queue(3).rows[:2]]
    assert {row["probability"] for row in sheet} == {0.5}
    assert not [name for name in sheet[0] if "judge" in name or name == "doubt"]
    doubtful = run.queue(doubtful=True).rows
    assert [(row["id"], row["doubt"]) for row in doubtful] == [
        ("c2", "near the threshold"),
        ("c1", "near the threshold"),
        ("c0", "failed"),
    ]
    with pytest.raises(InputError, match="not from a random sample"):
        run.add_labels([doubtful[0] | {"value": 1}], random=True)
    with pytest.raises(InputError, match="Import the sheet"):
        score_rows(build_rows(**{sheet[0]["id"]: {"response": "new"}})).add_labels([sheet[0] | {"value": 1}])


def test_rubrics_are_labelled_individually(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        data = [row | {"rubrics": ["Is polite.", "Is short."]} for row in build_rows()]
        run = shinsa.evaluate(data, ["final_response_reference_free"], judge="openai/scripted", votes=1)
    sheet = [row | {"value": row["question"] != "Is short."} for row in run.queue(rubrics=True).rows]
    assert len(run.add_labels(sheet)) == 12
    [calibration] = shinsa.calibrate(run).to_dict()["metrics"].values()
    error_rates = {name: rubric["error_rate"]["value"] for name, rubric in calibration["rubrics"].items()}
    assert (calibration["labels"], list(error_rates.items())) == (4, [("Is short.", 1), ("Is polite.", 0)])


def test_labelled_sheet_exports_as_adk_eval_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    score_rows(build_rows(c0={"id": "007", "response": "=1+1"}), name="n")
    invoke_cli = CliRunner().invoke
    assert invoke_cli(main, "labels queue n -o s.csv").exit_code == 0
    assert "may contain a reviewer's labels" in invoke_cli(main, "labels queue n -o s.csv").output
    with (tmp_path / "s.csv").open(encoding="utf-8-sig") as file:
        sheet = {row["id"]: row for row in csv.DictReader(file)}
    assert sheet["007"]["response"] == "'=1+1"
    sheet["007"] |= {"id": "7", "value": "○"}
    sheet["c1"] |= {"value": "×", "reference": "正しい答え"}
    sheet["c2"]["value"] = "×"
    with (tmp_path / "s.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([sheet["c1"], *(row.values() for row in sheet.values())])
    assert (
        "3 labels (3 from a random sample) and 1 corrected"
        in invoke_cli(main, "labels import n s.csv --by Aiko").output
    )
    assert invoke_cli(main, "labels list n").output.count("Aiko") == 4
    assert invoke_cli(main, "labels export n -o t.evalset.json").exit_code == 0

    from google.adk.evaluation.eval_set import EvalSet

    cases = EvalSet.model_validate_json((tmp_path / "t.evalset.json").read_text("utf-8")).eval_cases
    expected = {case.eval_id: case.conversation[0].final_response.parts[0].text for case in cases}
    assert expected == {"007": "=1+1", "c1": "正しい答え"}


def test_calibration_reports_no_gain_from_uninformative_judge():
    run = shinsa.evaluate([{"id": name, "response": name, "reference": "a"} for name in "abc"], ["exact_match"])
    run.add_labels([{"id": name, "value": True} for name in "ab"], random=True)
    page = shinsa.calibrate(run).to_html("en")
    assert "People would give" in page and "are worth" not in page
