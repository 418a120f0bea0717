import random
from collections import Counter

import pytest
from support.scored_runs import ERROR, build_scored_run

import shinsa
from shinsa.api.run import Run
from shinsa.core import Turn
from shinsa.labels.calibration.analysis import calibrate_run
from shinsa.labels.review.labelled_run import Review
from shinsa.labels.review.samples import create_review_sample
from shinsa.store.evaluation.labels import Label


def simulate_lenient_judge(seed, count=1000):
    """Returns labels that pass 60% of cases, and scores that pass those and enough others to reach 75%."""
    rng = random.Random(seed)
    true_labels = [rng.random() < 0.6 for _ in range(count)]
    return true_labels, [float(passed or rng.random() < 0.375) for passed in true_labels]


def make_run(scores, name="a", changed=()):
    def build_fields(n):
        return {"turns": [Turn(f"question {n}", response="new" if n in changed else "old")]}

    return Run(build_scored_run(name, scores, cases=build_fields, threshold=0.5))


def fill_sheet(sheet, true_labels):
    return [row | {"value": true_labels[int(row["id"][1:])]} for row in sheet.rows]


def get_calibration(run):
    return shinsa.calibrate(run).to_dict()["metrics"]["m"]


def test_the_corrected_interval_covers_the_truth_and_is_narrower(monkeypatch):
    monkeypatch.setattr("shinsa.labels.agreement.kappa", lambda *_: None)  # Its bootstrap dominates the run time.
    covered_count = narrower_count = 0
    for seed in range(60):
        true_labels, scores = simulate_lenient_judge(seed, 200)
        run = make_run(scores).record
        sample = create_review_sample(unlabelled_review := Review(run, {}), ["m"], 60, seed)
        label_values = {key: true_labels[int(unlabelled_review.answers[key].case.id[1:])] for key in sample.members}
        labels = [Label("label", key, "", run.id, "m", value=value) for key, value in label_values.items()]
        estimate = calibrate_run(Review(run, {label.subject: label for label in labels}), [sample]).metrics["m"].powered
        covered_count += estimate.corrected.low <= 0.6 <= estimate.corrected.high
        narrower_count += (
            estimate.corrected.high - estimate.corrected.low < estimate.labels_alone.high - estimate.labels_alone.low
        )
    assert covered_count >= 56
    assert narrower_count == 60


def test_cases_are_sampled_uniformly():
    review = Review(make_run([1.0] * 10).record, {})
    sample_counts = Counter(key for seed in range(1000) for key in create_review_sample(review, ["m"], 3, seed).members)
    assert len(sample_counts) == 10
    assert 250 < min(sample_counts.values()) <= max(sample_counts.values()) < 350


def test_non_random_labels_give_agreement_but_do_not_affect_correction():
    true_labels, scores = simulate_lenient_judge(1)
    run = make_run(scores)
    false_pass_rows = [
        {"id": f"c{n}", "value": False} for n, passed in enumerate(true_labels) if scores[n] and not passed
    ]
    run.add_labels([*false_pass_rows[:5], {"id": f"c{true_labels.index(True)}", "value": True}])
    calibration = get_calibration(run)
    assert (calibration["labels"], calibration["kappa"], calibration["corrected"]) == (6, 0, None)
    assert "picked ones would bias it" in calibration["why_not_corrected"]
    run.add_labels(fill_sheet(run.queue(100), true_labels))
    before = get_calibration(run)
    run.add_labels(false_pass_rows)
    after = get_calibration(run)
    assert after["labels"] > 200
    assert (after["random_labels"], after["corrected"], after["kappa"]) == (100, before["corrected"], before["kappa"])
    assert after["corrected"]["low"] < 0.6 < after["corrected"]["high"] < after["judge"]["mean"]


def test_sample_prefix_is_valid_unless_a_row_is_skipped():
    true_labels, scores = simulate_lenient_judge(2, 200)
    run = make_run(scores)
    sheet = fill_sheet(run.queue(50), true_labels)
    run.add_labels(sheet[:20])
    assert get_calibration(run)["random_labels"] == 20
    run.add_labels(sheet[21:30])
    assert get_calibration(run)["corrected"] is None
    assert sheet[20]["id"] in get_calibration(run)["why_not_corrected"]
    run.add_labels(sheet[20:21])
    assert get_calibration(run)["random_labels"] == 30


def test_changed_answers_invalidate_random_sample():
    true_labels, scores = simulate_lenient_judge(3, 200)
    first = make_run(scores)
    first.add_labels(fill_sheet(first.queue(60, seed=1), true_labels))
    rejudged = get_calibration(make_run([1 - score for score in scores], "b"))
    assert rejudged["random_labels"] == 60
    assert "earlier run" in rejudged["notes"][0]

    later = make_run(scores, "c", changed={n for n, passed in enumerate(true_labels) if not passed})
    assert get_calibration(later)["labels"] > 20
    assert "no random sample of this one" in get_calibration(later)["why_not_corrected"]
    sheet = later.queue(60, seed=1)
    assert get_calibration(later)["corrected"] is None
    assert len(sheet.rows) == 60 - get_calibration(later)["labels"]
    later.add_labels(fill_sheet(sheet, true_labels))
    assert get_calibration(later)["corrected"] == get_calibration(first)["corrected"]


def test_declared_sample_is_accepted_unless_pass_count_is_improbable():
    true_labels, scores = simulate_lenient_judge(4, 400)
    run = make_run(scores)
    run.add_labels([{"id": f"c{n}", "value": 0} for n, score in enumerate(scores) if not score][:30], random=True)
    assert "look hand-picked" in get_calibration(run)["why_not_corrected"]
    run.add_labels([{"id": f"c{n}", "value": int(true_labels[n])} for n in range(0, 400, 5)], random=True)
    assert get_calibration(run)["random_labels"] == 80
    assert run.labels()[-1].probability == 0.2


def test_graded_correction_uses_metric_scale_and_excludes_unscored_cases():
    scores = [2 + n % 4 for n in range(200)] + [ERROR] * 20
    run = Run(build_scored_run("a", scores, low=1, high=5, threshold=4))
    run.add_labels([row | {"value": 1 + int(row["id"][1:]) % 4} for row in run.queue(60).rows])
    calibration = get_calibration(run)
    assert calibration["random_labels"] < 60
    assert (calibration["scale"], calibration["judge"]["mean"]) == ("score", 3.5)
    assert calibration["corrected"]["mean"] == pytest.approx(2.5, abs=0.03)
    assert calibration["agreement"]["rank_correlation"]["value"] == pytest.approx(1)
    assert "補正後" in shinsa.calibrate(run).to_html("ja")
