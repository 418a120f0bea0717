"""A quality statement leads with what reviewers would give."""

import pytest

import shinsa


def score_rows(metrics=("exact_match=1",), count=40):
    """Every answer passes. Even cases are tagged `day`, and odd ones `night`."""
    rows = [
        {"id": f"c{n}", "prompt": f"p{n}", "response": "ok", "reference": "ok", "tags": ["night" if n % 2 else "day"]}
        for n in range(count)
    ]
    return shinsa.evaluate(rows, list(metrics))


def is_day(row):
    return int(row["id"][1:]) % 2 == 0


def get_figures(run):
    return {row["condition"]: row for row in reversed(run.statement().to_dict()["figures"])}


@pytest.mark.parametrize("metrics", [["exact_match=1"], ["rouge_l=0.5", "exact_match=1"]])
def test_random_sample_corrects_the_overall_figure_and_each_condition(metrics):
    run = score_rows(metrics)
    rows = run.queue(20, metrics="exact_match", seed=1).rows
    run.add_labels([row | {"value": is_day(row)} for row in rows])
    figures = get_figures(run)
    assert figures[None]["mean"] == pytest.approx(sum(map(is_day, rows)) / 20)
    assert (figures[None]["uncorrected_mean"], figures[None]["reviewed"]) == (1, 20)
    assert (figures["day"]["mean"], figures["night"]["mean"]) == (1, 0)
    assert "random sample of 20 cases" in run.statement().to_html("en")
    assert "無作為抽出した20件" in run.statement().to_html("ja")
    assert shinsa.load_run(run.id).to_dict()["pass_rate"]["corrected"]["mean"] == figures[None]["mean"]


def test_pass_rate_is_corrected_by_labels_on_one_of_its_metrics():
    rows = [{"id": f"c{n}", "prompt": "p", "response": "a b", "reference": "a b" if n else "a c"} for n in range(20)]
    run = shinsa.evaluate([*rows, rows[0] | {"id": "d", "reference": "x"}], ["rouge_l=0.4", "rouge_1=0.9"])
    run.add_labels([row | {"value": "fail"} for row in run.queue(12, metrics="rouge_l").rows])
    figure = run.statement().to_dict()["figures"][0]
    assert (figure["metric"], figure["mean"]) == ("cases passed", 0)


def test_condition_without_a_sampled_case_has_no_figure():
    run = score_rows()
    [row] = run.queue(1).rows
    run.add_labels([row | {"value": "fail"}])
    figure = get_figures(run)["night" if is_day(row) else "day"]
    assert (figure["mean"], figure["low"], figure["high"]) == (None, 0, 1)
    assert "100%</b>" not in run.statement().to_html()


def test_skipped_rows_give_a_range():
    run = score_rows()
    run.add_labels([row | {"value": "fail"} for row in run.queue(20).rows[2:]])
    assert get_figures(run)[None]["mean_range"] == pytest.approx((0, 0.1))


def test_labels_outside_a_sample_replace_their_cases_and_limit_the_estimate():
    run = score_rows()
    run.add_labels([{"id": f"c{n}", "value": "fail"} for n in range(10)])
    assert get_figures(run)[None]["mean"] == 0.75
    assert "not a random sample" in run.statement().to_dict()["method"][0]
    run.add_labels([{"id": f"c{n}", "value": "pass"} for n in range(10, 20)], random=True)
    assert get_figures(run)[None]["mean"] == 0.75
