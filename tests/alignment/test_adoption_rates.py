"""Simulates how often guidelines are adopted, with a scripted judge whose writer finds a rule even in noise."""

import asyncio
import json
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.aligning import decide_question, infer_guidelines

from shinsa.alignment.labelled_answers import LabelledAnswer, split_folds
from shinsa.alignment.validation import GuidelineLearner
from shinsa.core import Case, MetricInfo, ModelSpec, Score, Status, Turn, Verdict
from shinsa.judge.judge import Judge
from shinsa.judge.questions import JudgeSpec
from shinsa.stats.adoption import compute_adoption_test

INFO = MetricInfo("quality", threshold=1.0, judge="scripted")
WORDS = ["alpha", "bravo", "delta", "gamma", "kappa", "omega", "sigma", "theta"]
TRIAL_COUNT = 200


class ScriptedSampler:
    """Answers in memory. It inverts each verdict on the guidelines with the probability `error_rate`."""

    def __init__(self, rng, error_rate):
        self.rng, self.error_rate = rng, error_rate

    async def check_judge(self, spec):
        pass

    def resolve_cache_key(self, request):
        return ""

    async def get_samples(self, request, numbers, read, key=None):
        record = json.loads(request.prompt.parts[0])
        if "answers" in record:
            return [read(json.dumps(infer_guidelines(record)))]
        verdict = decide_question(record["questions"]["q1"], record["evidence"])
        if self.rng.random() < self.error_rate:
            verdict = "violates" if verdict == "acceptable" else "acceptable"
        return [read(json.dumps({"verdict": verdict}))]


def build_answer(index, *, passed, judge_passed=True, response="", case_id=None, prompt=None):
    value = float(judge_passed)
    score = Score(value, status=Status.PASSED if judge_passed else Status.FAILED, verdicts=[Verdict("v", "", value)])
    case = Case(case_id or str(index), [Turn(prompt or f"Question {index}", response=response)])
    return LabelledAnswer(key=str(index), suite="s", case=case, info=INFO, score=score, passed=passed, labels=[])


def count_adoptions(get_label, error_rate=0.0):
    """Each trial has 30 answers. Exactly 10 have "alpha", and the judge fails about a fifth."""
    adoption_count = 0
    for seed in range(TRIAL_COUNT):
        rng, answers = random.Random(seed), []
        for index in range(30):
            words = ["answer", *WORDS[: index < 10], *(word for word in WORDS[1:] if rng.random() < 0.3)]
            judge_passed = rng.random() > 0.2
            label = get_label(rng, words, judge_passed)
            answers.append(build_answer(index, passed=label, judge_passed=judge_passed, response=" ".join(words)))
        sampler = ScriptedSampler(rng, error_rate)
        context = SimpleNamespace(sampler=sampler, judge=Judge(sampler))
        panels = {"s": JudgeSpec(ModelSpec("scripted"))}
        learner = GuidelineLearner(context=context, agent="a", judge_specs=panels, current=None, seed=seed)
        adoption_count += asyncio.run(learner.learn_guidelines(answers)).status == "adopted"
    print(f"{adoption_count} of {TRIAL_COUNT} adopted")
    return adoption_count


@pytest.mark.parametrize("pass_rate", [0.2, 0.5, 0.8])
def test_random_labels_are_rarely_adopted(pass_rate):
    assert count_adoptions(lambda rng, *_: rng.random() < pass_rate) <= 0.015 * TRIAL_COUNT


def test_random_disagreement_with_a_good_judge_is_rarely_adopted():
    assert count_adoptions(lambda rng, _, passed: passed != (rng.random() < 0.2)) <= 0.015 * TRIAL_COUNT


@pytest.mark.parametrize(("error_rate", "min_rate"), [(0.0, 0.97), (0.03, 0.9)])
def test_consistent_reviewer_rule_is_reliably_adopted(error_rate, min_rate):
    adoption_count = count_adoptions(lambda _, words, passed: passed and "alpha" not in words, error_rate)
    assert adoption_count >= min_rate * TRIAL_COUNT


def test_giving_the_most_common_label_gains_but_is_not_significant():
    test = compute_adoption_test([False] * 25 + [True] * 5, [True] * 30, [False] * 30)
    assert (test.fixed_count, test.broken_count, test.has_gain, test.is_significant) == (25, 5, True, False)


@given(st.lists(st.tuples(st.booleans(), *[st.none() | st.booleans()] * 2), min_size=1, max_size=40))
def test_a_significant_change_always_has_a_net_gain(rows):
    test = compute_adoption_test(*zip(*rows, strict=True))
    assert 0 <= test.association_p_value <= 1
    assert not test.has_gain or test.fixed_count >= test.broken_count + 3


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20), st.booleans()), max_size=25), st.integers())
def test_folds_partition_the_answers_and_share_no_case_or_prompt(rows, seed):
    answers = [
        build_answer(index, passed=passed, case_id=f"c{case}", prompt=f"p{prompt}")
        for index, (case, prompt, passed) in enumerate(rows)
    ]
    folds = split_folds(answers, 3, seed)
    assert sorted(answer.key for fold in folds for answer in fold) == sorted(answer.key for answer in answers)
    names = [{name for answer in fold for name in (answer.case.id, answer.case.prompt)} for fold in folds]
    assert sum(map(len, names)) == len(set().union(*names))


def test_folds_are_stratified_and_depend_on_the_seed():
    answers = [build_answer(index, passed=index >= 9) for index in range(30)]
    folds = split_folds(answers, 3, 0)
    assert [(len(fold), sum(answer.passed for answer in fold)) for fold in folds] == [(10, 7)] * 3
    assert folds == split_folds(answers, 3, 0) != split_folds(answers, 3, 1)
