"""Limits a reviewer's rubric edit to the datasets, configs and agents that the edited rubric belongs to."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from shinsa.core import Case, Plan, Rubric, RunRecord
from shinsa.engine.fingerprints import compute_input_key, fingerprint
from shinsa.metrics.rubrics.writer_reuse import is_revision, join_instructions
from shinsa.store.evaluation.labels import Label, RubricScope

MAX_SAMPLED_CASES = 50
"""The number of cases by which a dataset is recognized under another path."""


def compute_rubric_key(rubric: Rubric) -> str:
    """Hashes the id and text, so that an edit no longer applies once the rubric's author changes the text."""
    return fingerprint([rubric.id, rubric.text])


def build_rubric_scope(run: RunRecord, rubric_keys: Sequence[str]) -> RubricScope | None:
    """Returns the scope of an edit to the rubric of `run` that has one of `rubric_keys`, or None if there is none."""
    all_usages = (
        (attempt.case, verdict.rubric.group == metric.removesuffix("_v1"))
        for result in run.results
        for attempt in result.attempts
        for metric, score in attempt.scores.items()
        for verdict in score.verdicts
        if verdict.rubric and compute_rubric_key(verdict.rubric) in rubric_keys
    )
    if not (usages := list(islice(all_usages, MAX_SAMPLED_CASES))):
        return None
    case, is_generated = usages[0]
    return RubricScope(
        sources=_list_datasets(run.plan) + ([] if is_generated else _list_shared_sources(run.plan)),
        input_keys=sorted({compute_input_key(case) for case, _ in usages}),
        instruction=join_instructions(case),
    )


def build_addition_scope(plan: Plan, cases: Sequence[Case]) -> RubricScope:
    """Returns the scope of a rubric that a reviewer adds to `cases`."""
    return RubricScope(
        sources=_list_datasets(plan),
        input_keys=sorted({compute_input_key(case) for case in cases[:MAX_SAMPLED_CASES]}),
        instruction=join_instructions(cases[0]),
    )


class RubricEditFilter:
    """Selects the rubric edits that apply to one plan and its cases."""

    def __init__(self, plan: Plan, cases: Sequence[Case]) -> None:
        self._sources = {*_list_datasets(plan), *_list_shared_sources(plan)}
        self._cases = cases

    @cached_property
    def _cases_by_input(self) -> dict[str, Case]:
        return {compute_input_key(case): case for case in self._cases}

    def accepts(self, edit: Label) -> bool:
        if (scope := edit.scope) is None or not self._sources.isdisjoint(scope.sources):
            return True
        instructions = (join_instructions(case) for key in scope.input_keys if (case := self._cases_by_input.get(key)))
        return any(not (text and scope.instruction) or is_revision(text, scope.instruction) for text in instructions)


def _list_datasets(plan: Plan) -> list[str]:
    return [f"data:{Path(plan.directory, suite.source)}" for suite in plan.suites if suite.source]


def _list_shared_sources(plan: Plan) -> list[str]:
    """Returns the plan's config files and agent, whose hand-written rubrics serve several datasets."""
    configs = [f"config:{Path(plan.directory, suite.config.source)}" for suite in plan.suites if suite.config.source]
    return [*configs, *([f"agent:{plan.agent}"] if plan.agent else [])]
