"""Labels, corrections and rubric edits apply only to the input and reference that they were given for."""

import pytest
from msgspec.structs import replace
from support import aligning
from support.judging import JUDGE, judge_server, write_rows

import shinsa
from shinsa.core import InputError, Rubric
from shinsa.engine.rubric_scope import compute_rubric_key
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label, LabelStore

ROW = {"id": "a", "prompt": "Translate", "text": "猫", "response": "cat", "reference": "dog"}
METRIC = "exact_match"


@pytest.fixture(params=["with_context", "without_context"])
def stored_format(request, monkeypatch):
    """Release 0.1 stored labels without a context or variant."""
    if request.param == "without_context":
        add = LabelStore.add

        def add_without_context(self, labels, samples=()):
            monkeypatch.setattr(LabelStore, "add", add)
            return add(self, [replace(label, context=None, variant="") for label in labels], samples)

        monkeypatch.setattr(LabelStore, "add", add_without_context)


def score(**changes):
    return shinsa.evaluate([ROW | changes], [f"{METRIC}=1"])


@pytest.mark.usefixtures("stored_format")
def test_correction_applies_only_to_the_same_input():
    score(instruction="Into English.").add_labels([{"id": "a", "reference": "cat"}])
    assert score(instruction="Into English.", topic="animals", latency_ms=3).passed
    for other in (score(instruction="Into English.", text="犬"), score(instruction="Into French.")):
        assert not other.passed
        assert any("other columns or another instruction" in note for note in other.overview.notes)
        assert not other.labels()


@pytest.mark.usefixtures("stored_format")
def test_labels_of_two_datasets_do_not_replace_each_other():
    first, second = score(), score(text="犬")
    first.add_labels([{"id": "a", "value": "pass", "reference": "cat"}])
    second.add_labels([{"id": "a", "value": "fail", "reference": "hound"}])
    assert [label.value for run in (first, second) for label in run.labels() if label.kind == "label"] == [True, False]
    assert [score(text=text).cases[0].case.reference for text in ("猫", "犬")] == ["cat", "hound"]


@pytest.mark.usefixtures("stored_format")
def test_label_expires_with_its_reference():
    score(reference="cat").add_labels([{"id": "a", "value": "pass"}])
    changed = score(reference="kitten")
    assert not changed.labels()
    assert any("no longer apply" in str(note) for note in shinsa.calibrate(changed).metrics[METRIC].notes)
    with pytest.raises(InputError, match="no approved answer"):
        changed.ground_truth()
    assert len(score(reference="cat").labels()) == 1


def test_label_survives_its_reviewers_own_correction():
    score().add_labels([{"id": "a", "value": "fail", "reference": "a cat"}])
    assert [label.kind for label in score().labels()] == ["reference", "label"]


def test_rubric_edit_stays_with_its_data(tmp_path):
    def list_rubric_texts(name, instruction):
        row = {"prompt": "Hello", "response": "Hi.", "instruction": instruction}
        run = shinsa.evaluate(write_rows(tmp_path / name, [row]), ["general_quality"], judge=JUDGE)
        return run, run.cases[0].case.rubrics

    with judge_server():
        run, [rubric] = list_rubric_texts("hotel.jsonl", "You are a hotel concierge.")
        key = compute_rubric_key(rubric)
        edit = Label("rubric", key, "", run.id, expected=[{"text": "Edited."}])
        edit.replaces = [key, compute_rubric_key(Rubric(rubric.id, "Edited."))]
        with Store() as store:
            store.labels.add([edit])
        assert list_rubric_texts("hotel_v2.jsonl", "You are a hotel concierge. Smile.")[1][0].text == "Edited."
        assert list_rubric_texts("bank.jsonl", "Quote the bank's disclaimer.")[1][0].text == rubric.text


@pytest.mark.slow
def test_calibrate_and_audit_leave_out_the_answers_that_the_judge_learned_from():
    metric, rows = "general_quality", [row | {"label": aligning.is_acceptable(row)} for row in aligning.build_rows(40)]
    with judge_server(aligning.reply_as_judge):
        run = shinsa.evaluate(rows[:30], [metric], judge=JUDGE)
        run.add_labels(aligning.build_labels(rows[:30], metric))
        shinsa.align_judge(run)
        aligned = shinsa.evaluate(rows, [metric], judge=JUDGE)
    aligned.add_labels(aligning.build_labels(rows[30:], metric))
    assert shinsa.calibrate(run).metrics[metric].labels == 30
    assert shinsa.calibrate(aligned).metrics[metric].labels == 10
    assert shinsa.audit(aligned).judges[0].rows == 10
