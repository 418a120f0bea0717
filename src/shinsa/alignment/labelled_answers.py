"""Collects a metric's labelled answers from a run, and splits them into folds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shinsa.core import Case, MetricInfo, Score, Status
from shinsa.engine.fingerprints import fingerprint
from shinsa.engine.guidelines import is_scored, remove_adjustment, supports_guidelines
from shinsa.engine.settlement import WHOLE_CASE
from shinsa.labels.agreement import label_to_rating
from shinsa.labels.review.labelled_run import Review, ReviewedAnswer
from shinsa.labels.review.queues import normalize_turn
from shinsa.metrics.aggregation import aggregate_verdicts
from shinsa.store.evaluation.labels import Label


@dataclass(frozen=True, kw_only=True)
class LabelledAnswer:
    """An answer, its score without guidelines, and the reviewers' verdict on it."""

    key: str
    suite: str
    case: Case
    info: MetricInfo
    score: Score
    passed: bool
    labels: list[Label]
    """The labels on the whole score, on turns and on rubrics."""

    @property
    def note(self) -> str:
        return " ".join(dict.fromkeys(label.note for label in self.labels if label.note))


def collect_labelled_answers(review: Review, metric: str, *, use_case_labels: bool) -> list[LabelledAnswer]:
    """Returns, ordered by key, the scored answers whose labels on `metric` imply a pass or a failure.

    With `use_case_labels`, a label on the whole case is used where the answer has none on `metric`.
    """
    labels_by_key: dict[str, list[Label]] = {}
    for label in sorted(review.labels, key=lambda label: label.subject):
        if label.metric == metric:
            labels_by_key.setdefault(label.key, []).append(review.merge_notes(label))
    for label in review.labels if use_case_labels else ():
        if label.metric == WHOLE_CASE and _is_attributable(review.answers[label.key], label, metric):
            labels_by_key.setdefault(label.key, [review.merge_notes(label)])
    infos = {suite.id: info for suite in review.run.plan.suites for info in suite.metrics if info.name == metric}
    collected = []
    for key, labels in sorted(labels_by_key.items()):
        answer = review.answers[key]
        suite, score = answer.result.suite, answer.attempt.scores.get(metric)
        if score is None or not is_scored(score) or not supports_guidelines(infos[suite]):
            continue
        score = remove_adjustment(score)
        if (passed := _derive_verdict(answer, infos[suite], score, labels)) is not None:
            collected.append(
                LabelledAnswer(
                    key=key, suite=suite, case=answer.case, info=infos[suite], score=score, passed=passed, labels=labels
                )
            )
    return collected


def split_folds(answers: Sequence[LabelledAnswer], fold_count: int, seed: int) -> list[list[LabelledAnswer]]:
    """Returns up to `fold_count` non-empty folds, stratified by label and status, with each group in one fold."""
    groups = _group_answers(answers)
    groups.sort(key=lambda group: (-len(group), fingerprint([seed, group[0].key])))
    folds: list[list[LabelledAnswer]] = [[] for _ in range(fold_count)]
    stratum_counts: list[Counter[tuple[bool, Status]]] = [Counter() for _ in folds]
    for group in groups:
        strata = [(answer.passed, answer.score.status) for answer in group]
        loads = [
            (bool(fold), sum(counts[stratum] for stratum in strata), len(fold))
            for fold, counts in zip(folds, stratum_counts, strict=True)
        ]
        index = loads.index(min(loads))
        folds[index] += group
        stratum_counts[index].update(strata)
    return [fold for fold in folds if fold]


def _is_attributable(answer: ReviewedAnswer, label: Label, metric: str) -> bool:
    """A failing label on a case says nothing about `metric` if another metric has failed that case."""
    if not isinstance(label.value, bool):
        return False
    scores = answer.attempt.scores
    return label.value or not any(score.status is Status.FAILED for name, score in scores.items() if name != metric)


def _group_answers(answers: Sequence[LabelledAnswer]) -> list[list[LabelledAnswer]]:
    """Returns the connected components of answers that share a case or a first prompt."""
    parents: dict[str, str] = {}

    def find_root(node: str) -> str:
        while parents.setdefault(node, node) != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    case_nodes = [fingerprint(["case", answer.suite, answer.case.id]) for answer in answers]
    for answer, node in zip(answers, case_nodes, strict=True):
        first_turn = answer.case.turns[0]
        prompt_node = fingerprint(["prompt", " ".join(first_turn.prompt.casefold().split()), first_turn.media])
        if first_turn.prompt.strip() or first_turn.media:
            parents[find_root(node)] = find_root(prompt_node)
    groups: dict[str, list[LabelledAnswer]] = {}
    for answer, node in zip(answers, case_nodes, strict=True):
        groups.setdefault(find_root(node), []).append(answer)
    return list(groups.values())


def _derive_verdict(answer: ReviewedAnswer, info: MetricInfo, score: Score, labels: Sequence[Label]) -> bool | None:
    """A label on the whole score decides. Otherwise those on turns do, and then those on rubrics or sentences."""
    passed_by_turn = {
        label.turn: label_to_rating(info, label.required_value).passed for label in labels if label.rubric is None
    }
    if None in passed_by_turn:
        return passed_by_turn[None]
    if passed_by_turn and (not all(passed_by_turn.values()) or len(passed_by_turn) == len(answer.case.turns)):
        return all(passed_by_turn.values())
    values = {(label.rubric, label.turn): float(label.required_value) for label in labels if label.rubric}
    corrected, is_changed = [], False
    for verdict in score.verdicts:
        value = values.get((verdict.text, normalize_turn(answer, verdict.turn)))
        is_changed |= value is not None
        if value is None and verdict.remark:
            value = 1.0
        corrected.append(verdict if value is None else replace(verdict, value=value, doubt=None, remark=False))
    total = aggregate_verdicts(corrected)
    if not is_changed or total.value is None or info.low is None or info.high is None:
        return None
    passed = (
        total.status is not Status.FAILED
        and label_to_rating(info, info.low + total.value * (info.high - info.low)).passed
    )
    return None if passed and total.status is Status.UNDECIDED else passed
