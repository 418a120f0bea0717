"""One label for each reviewer: the rule that selects one, agreement, and labels that version 0.1 shared."""

import json
import random

import pytest
from click.testing import CliRunner
from openpyxl import Workbook

import shinsa
from shinsa.cli import main
from shinsa.core import Score
from shinsa.engine.fingerprints import compute_answer_key
from shinsa.engine.label_loader import load_labels
from shinsa.labels.review.labelled_run import Review
from shinsa.server.console.review.assignments import LEASE_SECONDS, AssignmentTable
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label


def create_run(count=1):
    """Every score is undecided, so a case's status shows which label counts."""
    metric = shinsa.metric(lambda case: Score.undecided("Cannot tell.", 0.5), name="tone", threshold=0.5)
    return shinsa.evaluate([{"id": f"c{n}", "prompt": f"q{n}", "response": "a"} for n in range(count)], [metric])


def add_label(run, reviewer, value, *, note="", **options):
    return run.add_labels([{"id": "c0", "value": value, "note": note}], by=reviewer, **options)


def get_settlement(run):
    score = shinsa.load_run(run.id).record.results[0].scores["tone"]
    counted_reviewers = [row["by"] for row in run.labels().to_list() if row["counts"]]
    assert counted_reviewers == ([score.settled_by] if score.settled_by else [])
    return score.status.value, score.settled_by


def invoke_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_overruling_label_counts_then_the_majority_then_the_first():
    run = create_run()
    add_label(run, "Aiko", "pass")
    assert [len(run.queue(doubtful=True, by=name).rows) for name in ("Aiko", "Ben")] == [0, 1]
    assert "Reviewers disagree on c0" in repr(add_label(run, "Ben", 0.2))
    add_label(run, "Aiko", "pass", note="A note does not change the order.")
    assert get_settlement(run) == ("passed", "Aiko")
    add_label(run, "Chie", "fail")
    assert get_settlement(run) == ("failed", "Ben")
    [first_overrule] = add_label(run, "Aiko", "pass", overrule=True)
    assert "Already stored: 1" in repr(add_label(run, "Aiko", "pass", overrule=True))
    assert get_settlement(run) == ("passed", "Aiko")
    [second_overrule] = add_label(run, "Dai", "fail", overrule=True)
    assert get_settlement(run) == ("failed", "Dai")
    with pytest.raises(shinsa.InputError, match="no approved answer"):
        run.ground_truth()
    invoke_cli("labels", "undo", second_overrule.revision, "--by", "Eri")
    assert get_settlement(run) == ("passed", "Aiko")
    assert len(run.ground_truth()) == 1
    invoke_cli("labels", "undo", first_overrule.revision, "--by", "Eri")
    assert get_settlement(run) == ("failed", "Ben")
    assert invoke_cli("labels", "list").count("(not counted)") == 2
    assert [(label.by, label.edited_by) for label in run.labels()] == [("Ben", ""), ("Chie", ""), ("Aiko", "Eri")]


def test_calibration_reports_agreement_between_reviewers(tmp_path):
    run = create_run(20)
    rows = run.queue(20).rows
    run.add_labels([row | {"value": index < 10} for index, row in enumerate(rows)], by="Aiko")
    assert not run.queue(20).rows and run.queue(20, by="Ben").rows == rows
    run.add_labels([row | {"value": 2 <= index < 12} for index, row in enumerate(rows)], by="Ben")
    output = invoke_cli("calibrate", run.id, "--json", tmp_path / "calibration.json")
    result = json.loads((tmp_path / "calibration.json").read_text())["metrics"]["tone"]
    assert (result["labels"], result["random_labels"]) == (20, 20)
    reviewers = result["reviewers"]
    # The Clopper-Pearson interval of 16 out of 20.
    assert reviewers["agreement"] == pytest.approx({"value": 0.8, "low": 0.5634, "high": 0.9427}, abs=1e-4)
    assert reviewers["pairs"][0]["kappa"]["value"] == pytest.approx(0.6)
    assert {entry["id"] for entry in reviewers["disagreements"]} == {rows[index]["id"] for index in (0, 1, 10, 11)}
    assert f"{rows[0]['id']}: Aiko pass (counts), Ben fail" in output
    assert "AikoとBenのカッパ係数" in shinsa.calibrate(run).to_html("ja")
    invoke_cli("statement", run.id, "--html", tmp_path / "statement.html")
    assert "agree with each other on 80.0% (56.3%–94.3%) of the 20" in (tmp_path / "statement.html").read_text()


def test_one_table_can_have_several_reviewers():
    run = create_run()
    rows = [{"id": "c0", "value": value, "by": name} for name, value in (("Aiko", 0), ("Ben", 1), ("Chie", 1))]
    run.add_labels(rows, random=True)
    assert get_settlement(run) == ("passed", "Ben")
    assert shinsa.calibrate(run).metrics["tone"].reviewers.rate.value == pytest.approx(1 / 3)


def test_alignment_gets_the_notes_of_the_reviewers_who_agree():
    run = create_run()
    for reviewer, value, note in (("Aiko", "fail", ""), ("Ben", "pass", "Fine."), ("Chie", "fail", "Too casual.")):
        add_label(run, reviewer, value, note=note)
    with Store() as store:
        review = Review(run.record, load_labels(store))
    assert [(label.by, review.merge_notes(label).note) for label in review.labels] == [("Aiko", "Too casual.")]


def store_shared_labels(run, *values_by_reviewer):
    """Stores one chain of revisions, as version 0.1 did. A value of None withdraws the label."""
    revision, key = 0, compute_answer_key(run.record.results[0].case)
    with Store() as store:
        for reviewer, value in values_by_reviewer:
            label = Label("label", key, "c0", run.id, "tone", value=bool(value), by=reviewer, previous=revision)
            label.withdrawn = value is None
            revision = store.labels.add([label])[0].revision
    return revision


def test_shared_label_still_counts_and_the_superseded_ones_are_listed():
    run = create_run()
    revision = store_shared_labels(run, ("Aiko", True), ("Ben", True), ("Chie", False))
    assert get_settlement(run) == ("failed", "Chie")
    assert [(label.by, label.value) for label in run.labels()] == [("Aiko", True), ("Ben", True), ("Chie", False)]
    [edit] = add_label(run, "Aiko", 0.9)
    assert get_settlement(run) == ("failed", "Chie")
    invoke_cli("labels", "undo", edit.revision)
    assert {label.by: label.value for label in run.labels()} == {"Aiko": True, "Ben": True, "Chie": False}
    invoke_cli("labels", "undo", revision, "--by", "Eri")
    assert get_settlement(run) == ("passed", "Ben")
    assert {label.by for label in run.labels()} == {"Aiko", "Ben"}


def test_withdrawn_shared_label_stays_withdrawn():
    run = create_run()
    store_shared_labels(run, ("Aiko", True), ("Ben", None))
    assert get_settlement(run) == ("undecided", None)


def test_cell_formatted_as_a_percentage_is_a_label_value(tmp_path):
    run = create_run(3)
    workbook = Workbook()
    for row in (["id", "value"], ["c0", 0.8], ["c1", "80%"], ["c2", "８０ ％"]):
        workbook.active.append(row)
    workbook.active["B2"].number_format = "0%"
    workbook.save(tmp_path / "labels.xlsx")
    assert [label.value for label in run.add_labels(tmp_path / "labels.xlsx")] == [0.8] * 3


def test_leases_never_overlap_and_expire():
    rng, now, held_keys = random.Random(0), 0.0, {}
    table = AssignmentTable(lambda: now)
    for _ in range(200):
        reviewer = rng.choice("abcd")
        held_keys[reviewer] = table.assign_answer("tone", reviewer, rng.sample("12345", 5))
        assert len(set(held_keys.values())) == len(held_keys)
    assert table.assign_answer("tone", "e", [held_keys["a"]]) is None
    now += LEASE_SECONDS
    assert table.assign_answer("tone", "e", [held_keys["a"]]) == held_keys["a"]
