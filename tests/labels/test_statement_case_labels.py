"""Labels on whole cases correct a statement's pass rate."""

import pytest

import shinsa

ROWS = [{"id": str(n), "prompt": f"質問{n}", "response": "東京", "reference": "東京"} for n in range(60)]


@pytest.mark.parametrize(
    ("value", "is_random", "expected_mean"), [("不合格", True, 0), ("合格", True, 1), ("不合格", False, 40 / 60)]
)
def test_statement_leads_with_the_labelled_pass_rate(value, is_random, expected_mean):
    run = shinsa.evaluate(ROWS)
    labels = [{"id": str(n), "metric": "(case)", "value": value} for n in range(0, 60, 3)]
    run.add_labels(labels, by="Aiko", random=is_random)
    figure = run.statement().to_pandas().iloc[0]
    assert figure["mean"] == pytest.approx(expected_mean) and figure["reviewed"] == 20
