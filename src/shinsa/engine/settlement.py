"""Settles undecided scores with reviewers' labels.

The store keeps each score as its metric gave it. Labels are applied to a copy when a run is concluded or loaded, so
withdrawing a label makes the score undecided again.
"""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from shinsa.core import Attempt, Case, CaseResult, MetricInfo, Outcome, Repeats, RunRecord, Score, Status
from shinsa.engine.fingerprints import compute_answer_key
from shinsa.engine.label_context import build_context, is_label_applicable
from shinsa.engine.label_loader import load_labels
from shinsa.engine.label_selection import index_by_reviewer, list_active_labels, select_counted_label
from shinsa.engine.plan.corrections import Corrections
from shinsa.engine.repeats.aggregation import combine_attempts
from shinsa.engine.scoring import compute_outcome
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label

WHOLE_CASE = "(case)"
"""The `metric` of a label on a whole answer. It settles each undecided score that has no label of its own."""
UNDECIDED_INDEX = "undecidedCases"
"""The kind of the document that lists a run's undecided cases, so that a list of runs need not load any results."""

LabelIndex = Mapping[str | None, Label]
"""The labels that count for one answer, by metric name."""


def load_settled_run(store: Store, reference: str) -> RunRecord:
    """Returns the run with the id or name `reference`, with its results and the current labels applied."""
    return settle_run(store, store.runs.load(reference))


def settle_run(store: Store, run: RunRecord) -> RunRecord:
    """Applies the labels in `store` to `run`. It reads no labels if the metrics decided every score."""
    return apply_labels(run, load_labels(store)) if list_undecided_case_ids(run) else run


def apply_labels(run: RunRecord, latest_labels: Mapping[str, Label]) -> RunRecord:
    """Returns a copy of `run` in which only `latest_labels` settle the undecided scores."""
    labels_by_key: dict[str, list[Label]] = {}
    for label in list_settling_labels(latest_labels):
        labels_by_key.setdefault(label.key, []).append(label)
    case_ids = {labels[0].case_id for labels in labels_by_key.values()}
    corrections, metrics = Corrections(latest_labels.values(), run.plan), run.metrics

    def index_labels(case: Case, suite_id: str) -> LabelIndex:
        context, case_corrections = build_context(case, run.plan, suite_id), corrections.list_applicable(case, suite_id)
        labels = labels_by_key.get(compute_answer_key(case), ())
        index = index_by_reviewer(
            label for label in labels if is_label_applicable(label, case, context, case_corrections)
        )
        groups = filter(None, (list_active_labels(by_reviewer.values()) for by_reviewer in index.values()))
        return {group[0].metric: select_counted_label(group, metrics.get(group[0].metric or "")) for group in groups}

    suites = {suite.id: suite for suite in run.plan.suites}
    search_paths = [Path(directory) for directory in (run.plan.directory, *run.plan.search)]
    infos_by_suite = {suite.id: {i.name: _infer_range(i, run) for i in suite.metrics} for suite in run.plan.suites}
    results = []
    for result in run.results:
        is_affected = result.id in case_ids or any(s.settled_by for a in result.attempts for s in a.scores.values())
        if is_affected and result.scores and _has_undecided_score(result):
            suite, infos = suites[result.suite], infos_by_suite[result.suite]
            attempts = [_settle_attempt(a, infos, index_labels(a.case, suite.id)) for a in result.attempts]
            result = combine_attempts(
                result.id, suite.id, attempts, suite.metrics, suite.config.repeats or Repeats(), search_paths
            )
            _copy_reviewers(result)
        results.append(result)
    tally = {status: sum(result.status is status for result in results) for status in Outcome}
    return replace(run, results=results, tally=tally)


def list_settling_labels(latest_labels: Mapping[str, Label]) -> list[Label]:
    """Returns the revisions that can affect a score: those on a whole answer, including withdrawn ones."""
    return [
        label
        for label in latest_labels.values()
        if label.kind == "label" and label.turn is None and label.rubric is None
    ]


def was_undecided(score: Score) -> bool:
    """Returns whether the metric left `score` undecided, even if a label has settled it since."""
    return score.status is Status.UNDECIDED or score.settled_by is not None


def list_undecided_case_ids(run: RunRecord) -> list[str]:
    """Returns the ids of the cases in which a metric left a score undecided."""
    return [result.id for result in run.results if _has_undecided_score(result)]


def save_undecided_index(store: Store, run: RunRecord) -> None:
    """`run` must have no labels applied."""
    case_ids = list_undecided_case_ids(run)
    if case_ids or store.documents.find(UNDECIDED_INDEX, run.id):
        index = {"case_ids": case_ids, "undecided_count": sum(result.is_undecided for result in run.results)}
        store.documents.attach(run.id, {(UNDECIDED_INDEX, run.id): index})


def _infer_range(info: MetricInfo, run: RunRecord) -> MetricInfo:
    return info.infer_range(result.scores[info.name].value for result in run.results if info.name in result.scores)


def _has_undecided_score(result: CaseResult) -> bool:
    return any(was_undecided(score) for attempt in result.attempts for score in attempt.scores.values())


def _settle_attempt(attempt: Attempt, infos: Mapping[str, MetricInfo], labels: LabelIndex) -> Attempt:
    scores = dict(attempt.scores)
    for name, score in attempt.scores.items():
        if was_undecided(score):
            label = labels.get(name) or labels.get(WHOLE_CASE)
            scores[name] = _settle_score(_remove_settlement(score), infos[name], label)
    return Attempt(attempt.case, scores, compute_outcome(attempt.case, scores))


def _remove_settlement(score: Score) -> Score:
    if score.settled_by is None:
        return score
    turns = [_remove_settlement(turn) for turn in score.turns]
    return replace(score, value=None, status=Status.UNDECIDED, settled_by=None, turns=turns)


def _settle_score(score: Score, info: MetricInfo, label: Label | None) -> Score:
    if label is None:
        return score
    if isinstance(label.required_value, bool):
        passed: bool | None = label.required_value
        value = info.best_value if passed else info.worst_value
    else:
        passed, value = info.classify_value(label.required_value), label.required_value
    if passed is None:
        return score
    # A failing label does not say which turn failed, so only a passing one settles the turns.
    turns = [_settle_score(t, info, label) if passed and t.status is Status.UNDECIDED else t for t in score.turns]
    status = Status.PASSED if passed else Status.FAILED
    return replace(score, value=value, status=status, settled_by=label.by or "a reviewer", turns=turns)


def _copy_reviewers(result: CaseResult) -> None:
    """Sets `settled_by` on each score combined over repeats whose status includes a settled repeat."""
    for name, combined in result.scores.items():
        scores = (attempt.scores[name] for attempt in result.attempts if name in attempt.scores)
        reviewers = dict.fromkeys(score.settled_by for score in scores if score.settled_by)
        if reviewers and combined.status in (Status.PASSED, Status.FAILED):
            combined.settled_by = ", ".join(reviewers)
