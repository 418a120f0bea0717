"""Asks a judge which of two stored outputs is better. It sees each pair in both orders, without agent names."""

import asyncio
from statistics import fmean
from typing import Any

from shinsa.comparison.analysis import PairedMetric, Preference, RunPair
from shinsa.comparison.case_pairs import Pair
from shinsa.core import Case, MetricInfo, Verdict
from shinsa.core.messages import Message, gettext_noop
from shinsa.judge.evidence import Evidence, omit_empty_fields
from shinsa.judge.judge import Judge
from shinsa.judge.questions import JudgeSpec, Question, QuestionType
from shinsa.report.messages import format_examples

METRIC_NAME = "pairwise_preference"
DEFAULT_CRITERION = "Which agent served the user better?"
_MAX_CONCURRENT_CASES = 32
"""The model's rate limits separately bound the number of concurrent requests."""

_QUESTION_TYPE = QuestionType(
    "preference",
    "Two agents, A and B, were given the same task. Decide which did better by the question's text. Weigh first "
    "whether each answer is correct, given the tool results, the context and any accepted answers; then whether it "
    "does all that the user asked; then how clear it is. Which is shown first and which is longer count for nothing. "
    "Say tie when neither is better in a way that the user would care about.",
    {"A": 1.0, "tie": 0.5, "B": 0.0},
    view="alone",
)


def _remove_agent_names(record: dict[str, Any]) -> dict[str, Any]:
    """Removes agent names from a turn, step or call, but not from tool arguments and results."""
    return {
        key: [_remove_agent_names(item) for item in value] if key in ("steps", "calls", "inside") else value
        for key, value in record.items()
        if key not in ("agent", "answered_by")
    }


def _build_question(a: Case, b: Case, judge_spec: JudgeSpec, criterion: str) -> Question:
    evidence = Evidence()
    sides = {
        side: omit_empty_fields(
            context=case.context,
            earlier_turns=[
                _remove_agent_names(evidence.serialize_turn(turn, include_steps=False)) for turn in case.history
            ],
            conversation=[_remove_agent_names(evidence.serialize_turn(turn)) for turn in case.turns],
        )
        for side, case in (("A", a), ("B", b))
    }
    accepted = omit_empty_fields(accepted_answers=sorted({*a.references, *b.references}))
    return Question(
        METRIC_NAME, _QUESTION_TYPE, judge_spec, criterion, data=sides | accepted, media=tuple(evidence.media)
    )


async def _judge_pair(judge: Judge, first: Case, second: Case, judge_spec: JudgeSpec, criterion: str) -> Preference:
    if first.error or second.error:
        return Preference(0.5 + (bool(first.error) - bool(second.error)) / 2, "An agent that crashes loses.")
    if any(case.fault or not case.turns or case.turns[-1].response is None for case in (first, second)):
        return Preference(None, "One of the runs has no output for this case.")
    questions = (
        _build_question(second, first, judge_spec, criterion),
        _build_question(first, second, judge_spec, criterion),
    )
    if questions[0].data["A"] == questions[0].data["B"]:
        return Preference(0.5, "The outputs are the same.")

    async def decide(question: Question) -> Verdict:
        # One request for each order, or the judge would see that they are the same pair.
        return (await judge.decide_checks(first, {METRIC_NAME: [question]}))[METRIC_NAME][0]

    as_a, as_b = await asyncio.gather(*map(decide, questions))
    if as_a.value is None or as_b.value is None:
        return Preference(None, as_a.error or as_b.error or "")
    if as_a.value != 1 - as_b.value:
        return Preference(0.5, "The judge's choice changed with the order, so this is a tie.", consistent=False)
    return Preference(as_a.value, f"(A is the first run, B the second.) {as_b.reason}")


async def add_preferences(run_pair: RunPair, judge: Judge, judge_spec: JudgeSpec, criterion: str | None = None) -> None:
    """Adds the judge's preference to `run_pair` as a further metric. Repeats are paired in order."""
    criterion = criterion or DEFAULT_CRITERION
    preferences_by_index: dict[int, Preference] = {}
    pending_pairs = iter(enumerate(run_pair.pairs))

    async def judge_attempts(pair: Pair) -> Preference:
        attempt_pairs = zip(pair[0].attempts, pair[1].attempts, strict=False)
        preferences = [
            await _judge_pair(judge, first.case, second.case, judge_spec, criterion) for first, second in attempt_pairs
        ]
        if failed := next((p for p in preferences if p.share is None), None):
            return failed
        return Preference(
            fmean(p.share or 0 for p in preferences), preferences[0].reason, all(p.consistent for p in preferences)
        )

    async def run_worker() -> None:
        for index, pair in pending_pairs:
            preferences_by_index[index] = await judge_attempts(pair)

    await asyncio.gather(*(run_worker() for _ in range(_MAX_CONCURRENT_CASES)))
    if judge.sampler.stop_error:
        raise judge.sampler.stop_error
    run_pair.preferences = [preferences_by_index[index] for index in range(len(run_pair.pairs))]
    values = [
        (None, None) if preference.share is None else (1 - preference.share, preference.share)
        for preference in run_pair.preferences
    ]
    info = MetricInfo(
        METRIC_NAME, "How often the judge prefers this run; a tie counts half.", judge=judge_spec.model.name
    )
    run_pair.columns.append(PairedMetric(info, values, None))
    _add_notes(run_pair)


def _add_notes(run_pair: RunPair) -> None:
    cases = [(pair[0].id, preference) for pair, preference in zip(run_pair.pairs, run_pair.preferences, strict=True)]
    if inconsistent_ids := [case_id for case_id, preference in cases if not preference.consistent]:
        message = gettext_noop("The judge's preference changed with the order, which counts as a tie, in: %(cases)s.")
        run_pair.notes.append(Message(message, {"cases": format_examples(inconsistent_ids)}))
    if failed := {case_id: preference.reason for case_id, preference in cases if preference.share is None}:
        message = gettext_noop("No preference could be had in: %(cases)s. The first cause: %(cause)s")
        run_pair.notes.append(
            Message(message, {"cases": format_examples(list(failed)), "cause": next(iter(failed.values()))})
        )
