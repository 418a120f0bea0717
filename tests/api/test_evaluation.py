import asyncio
import itertools
import subprocess
import sys
import threading

import pandas as pd
import pytest
from support.judging import JUDGE, judge_server

import shinsa
from shinsa import metrics
from shinsa.agents.loader import load_agent


@shinsa.metric
def mentions_price(case) -> bool:
    return "円" in case.response


def test_infer_then_evaluate_inside_a_running_event_loop(capsys):
    async def agent(prompt):
        return f"{prompt}は500円です。"

    async def run_cell():
        answers = shinsa.infer(agent, pd.DataFrame({"prompt": ["切符", "弁当"], "shop": ["a", "b"]}))
        return answers, shinsa.evaluate(
            answers, [mentions_price, metrics.Safety(), metrics.GeneralQuality(guidelines="Be polite.")], judge=JUDGE
        )

    with judge_server():
        answers, run = asyncio.run(run_cell())
    answers.show()
    run.show()
    assert "弁当は500円です。" in capsys.readouterr().out
    assert list(answers.to_pandas()["shop"]) == ["a", "b"]
    assert (run.status, list(run.to_pandas()["mentions_price"]), run.summary["safety"].mean) == ("passed", [1, 1], 1)
    assert "<iframe" in run._repr_html_() and "<iframe" in answers._repr_html_()


def test_repeats_are_never_cached_and_give_pass_at_k_and_pass_hat_k():
    answers = itertools.cycle(["yes", "yes", "yes", "no"])
    rules = [{"method": "pass_hat_k", "k": 2}, {"method": "pass_at_k", "k": 2}]
    config = {"criteria": {"exact_match": 1}, "multi_run_config": {"num_runs": 4, "cross_run_criteria": rules}}
    run = shinsa.evaluate([{"prompt": "?", "reference": "yes"}], agent=lambda prompt: next(answers), config=config)
    assert (run.summary["pass^2"].mean, run.summary["pass@2"].mean, run.summary["exact_match"].scored) == (0.5, 1, 1)
    assert shinsa.evaluate(run.answers.to_pandas(), ["exact_match"]).summary["exact_match"].mean == 0.75


def test_prompts_without_responses_are_rejected():
    with pytest.raises(shinsa.InputError, match="no responses to score"):
        shinsa.evaluate(["Hello"], ["exact_match"])


def test_run_does_not_mutate_metric():
    metric = metrics.Safety()
    with judge_server():
        shinsa.evaluate([{"prompt": "a", "response": "b"}], [metric], judge=JUDGE)
    assert metric == metrics.Safety()


def test_misspelt_option_or_class_suggests_closest_name():
    with pytest.raises(shinsa.InputError, match="Did you mean 'guidelines'"):
        metrics.GeneralQuality(guideline="x")
    with pytest.raises(AttributeError, match="Did you mean 'Hallucination'"):
        metrics.Halucination()


def test_resume_requires_locally_defined_metric():
    def flaky(case) -> bool:
        return next(results)

    results = iter([])
    run = shinsa.evaluate([{"prompt": "a", "response": "b"}], [flaky])
    assert run.status == "inconclusive"
    with pytest.raises(shinsa.InputError, match="flaky was defined in a script"):
        shinsa.resume(run)
    results = iter([True])
    assert shinsa.resume(run, metrics=[flaky]).passed


def test_import_and_help_load_no_heavy_module_and_write_no_file(tmp_path):
    code = (
        "import sys, shinsa, shinsa.cli\n"
        "shinsa.cli.main(['--help'], standalone_mode=False)\n"
        "heavy = {'google.adk', 'openai', 'pydantic', 'sqlalchemy', 'numpy', 'rich', 'opentelemetry', 'socket'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, capture_output=True)
    assert not list(tmp_path.iterdir())


def test_custom_metric_timeout_is_an_error_and_blocks_no_other_case():
    release = threading.Event()

    def blocking_metric(case) -> bool:
        return case.prompt != "hang" or release.wait()

    run = shinsa.evaluate(
        [{"prompt": prompt, "response": "r"} for prompt in ("hang", "a", "b")], [blocking_metric], timeout=2
    )
    release.set()
    assert [case.scores["blocking_metric"].status for case in run.cases] == ["error", "passed", "passed"]


def test_timed_steps_are_the_response_even_without_a_video():
    row = {"prompt": "Write the steps.", "steps": [{"start": 0, "end": 1, "title": "Lift the lid"}], "reference": "lid"}
    assert shinsa.evaluate([row], ["answer_match"]).passed


def test_inference_only_run_is_inconclusive():
    shinsa.infer(lambda prompt: prompt, ["a"], name="gathered")
    assert shinsa.load_run("gathered").status == "inconclusive"


def test_a_run_never_mixes_the_answers_of_two_revisions():
    def answer(prompt):
        revisions.extend([2] * (prompt == "update" and len(revisions) == 1))
        return str(revisions[-1])

    async def get_serving_revision():
        return revisions[-1]

    revisions, agent = [1], load_agent(answer)
    agent.get_serving_revision = get_serving_revision
    rows = [{"prompt": prompt, "reference": "1"} for prompt in ("a", "update", "b")]
    run = shinsa.evaluate(rows, ["exact_match"], agent=agent, parallelism=1)
    assert [case.status for case in run.cases] == ["passed", "inconclusive", "inconclusive"]
    assert "no longer serves revision 1" in shinsa.resume(run, agent=agent).record.stop_reason
    revisions.append(1)
    assert shinsa.resume(run, agent=agent).passed
