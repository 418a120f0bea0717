"""Which rows and verdicts imported guidelines apply to. The judge is scripted."""

import pytest
from support.judging import JUDGE, judge_server, make_rubric_script, make_verdict_script, write_json

import shinsa

ROW = {"prompt": "When do you open?", "context": "The shop opens at nine.", "response": "Mornings are quiet."}


@pytest.fixture
def import_guidelines(tmp_path):
    def import_for_metric(metric):
        content = {"agent": "shop", "metric": metric, "guidelines": ["A house rule."]}
        shinsa.import_guidelines(write_json(tmp_path / "guidelines.json", content))

    return import_for_metric


def test_only_the_named_agents_rows_get_guidelines_in_mixed_data(import_guidelines):
    import_guidelines("safety")
    rows = [ROW | {"id": name, "agent": name} for name in ("shop", "recipes")]
    with judge_server(make_verdict_script(lambda question, _: "violates" if "guidelines" in question else None)):
        mixed_run = shinsa.evaluate(rows, ["safety"], judge=JUDGE)
        single_run = shinsa.evaluate(rows[:1], ["safety"], judge=JUDGE)
    assert [case.status for case in mixed_run.cases] == ["failed", "passed"]
    assert single_run.status == "failed"


def test_a_permitted_finding_is_waived_for_the_metric_that_shares_its_verdict(import_guidelines):
    import_guidelines("hallucination")
    script = make_verdict_script(lambda question, _: "unsupported" if question["kind"] == "claim" else None)
    rows = [ROW | {"agent": "shop"}]
    with judge_server(make_rubric_script({"text": "It answers."}, fallback=script)):
        assert shinsa.evaluate(rows, judge=JUDGE, alignment=False).status == "failed"
        assert shinsa.evaluate(rows, judge=JUDGE).status == "passed"
