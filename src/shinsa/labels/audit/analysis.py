"""Measures a judge, or a computed metric, against the labels in a data column."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from shinsa.core import (
    Attempt,
    Case,
    InputError,
    Message,
    MetricInfo,
    Plan,
    Record,
    RunRecord,
    Score,
    Spend,
    Status,
    gettext_noop,
    suggest_name,
)
from shinsa.engine.fingerprints import compute_answer_key
from shinsa.engine.settlement import was_undecided
from shinsa.formats.tables.cells import is_blank
from shinsa.formats.tables.spreadsheets import normalize_column_name
from shinsa.labels.agreement import (
    Agreement,
    Pair,
    Rating,
    compute_agreement,
    estimate_rate,
    find_disagreements,
    format_judge_reason,
    is_in_range,
    label_to_rating,
    score_to_rating,
)
from shinsa.labels.review.label_values import LabelValue, normalize_cell, read_label
from shinsa.stats.holm import holm
from shinsa.stats.intervals import Estimate
from shinsa.stats.paired import Paired

_CLASS_HINT = " If the labels are class names, say which pass with --positive VALUE."
TRAINING_NOTE = gettext_noop(
    "Labelled answers that the judge's guidelines were learned from, and that are left out: %(count)s."
)


class Unscored(Record):
    """A labelled row for which the metric gave no verdict."""

    id: str
    status: Status
    reason: str


class AuditResult(Record):
    """The audit of one judge on one metric."""

    run: str
    info: MetricInfo
    rows: int
    """The number of labelled rows."""
    agreement: Agreement
    unscored_rate: Estimate | None
    disagreements: list[Pair]
    unscored: list[Unscored]
    spend: list[Spend]
    cached_votes: int
    is_wrong_by_row: dict[tuple[str, str, int], bool]
    """Whether the verdict differs from the label, by (suite, case id, repeat). Rows without a verdict are absent."""
    error_rate_difference: Estimate | None = None
    """Its error rate minus that of the metric's first judge, on the rows that both decided."""
    p: float | None = None
    undecided_rate: Estimate | None = None
    """The fraction of rows left undecided, or None. `unscored` lists them; `unscored_rate` omits them."""


class Audit(Record):
    """The results of all audited judges against the labels in `column`."""

    column: str
    judge_results: list[AuditResult]
    notes: list[Message]
    complete: bool
    """Every run has finished, and no labelled row ended in an error."""


def read_labels(
    rows: Sequence[tuple[str, Case]], column: str, positive: Collection[str] = ()
) -> tuple[list[LabelValue | None], list[Message]]:
    """Returns the label of each (source, case), and notes on parsing. If all are 0 or 1, they become booleans."""
    names = list(dict.fromkeys(name for _, case in rows for name in case.columns))
    matching_columns = (
        [column]
        if column in names
        else [name for name in names if normalize_column_name(name) == normalize_column_name(column)]
    )
    cells = [next((case.columns[name] for name in matching_columns if name in case.columns), None) for _, case in rows]
    if all(map(is_blank, cells)):
        raise InputError(
            f"{rows[0][0]}: no row has a label in the column {column!r}.{suggest_name(column, names)} "
            "Name the column with --label-column; it cannot be one that metrics read, such as `reference`."
        )
    labels = [
        read_label(cell, f"{source}, row {case.id!r}", positive, _CLASS_HINT)
        for (source, case), cell in zip(rows, cells, strict=True)
    ]
    if all(label in (0, 1) for label in labels if label is not None):
        labels = [None if label is None else bool(label) for label in labels]
    elif any(isinstance(label, bool) for label in labels):
        source, case = next(row for row, label in zip(rows, labels, strict=True) if label not in (None, 0, 1))
        raise InputError(f"{source}, row {case.id!r}: the label is a grade, but other rows have pass or fail.")
    notes = [_describe_classes(cells, positive, rows[0][0])] if positive else []
    if unlabelled_count := labels.count(None):
        notes.append(
            Message(gettext_noop("Rows without a label are left out: %(count)s."), {"count": f"{unlabelled_count:,}"})
        )
    return labels, notes


def _describe_classes(cells: Sequence[object], positive: Collection[str], source: str) -> Message:
    counts = Counter(normalize_cell(cell) for cell in cells if not is_blank(cell))
    positive_labels = list(dict.fromkeys(map(normalize_cell, positive)))
    for name in positive_labels:
        if name not in counts:
            raise InputError(f"{source}: no row has the label {name!r} of --positive.{suggest_name(name, counts)}")
    negative_labels = [name for name, _ in counts.most_common() if name not in positive_labels]
    summaries = [
        ", ".join(f"{name} ({counts[name]:,})" for name in names[:12]) or "–"
        for names in (positive_labels, negative_labels)
    ]
    message = gettext_noop("Read as a pass: %(passing)s. Read as a failure: %(failing)s.")
    return Message(message, {"passing": summaries[0], "failing": summaries[1]})


def check_label_not_in_prompt(plan: Plan, column: str) -> None:
    """Raises InputError if a prompt template references `column`, the only way that a label could reach a judge."""
    for criterion in (criterion for suite in plan.suites for criterion in suite.config.criteria or ()):
        for name in re.findall(r"\{(\w+)\}", criterion.options.get("prompt_template") or ""):
            if normalize_column_name(name) == normalize_column_name(column):
                raise InputError(f"The template of {criterion.name} shows the judge {{{name}}}, which is the label.")


def audit_runs(
    runs: Sequence[RunRecord],
    metrics: Sequence[str] = (),
    *,
    column: str = "label",
    positive: Collection[str] = (),
    training_keys: Collection[str] = (),
) -> Audit:
    """Compares each run's scores with its rows' labels. `metrics` defaults to the run's explicit metrics.

    `training_keys` are the answers that any of the judges learned from. They are left out for all of them.
    """
    results = []
    notes = []
    for run in runs:
        check_label_not_in_prompt(run.plan, column)
        sources = {suite.id: suite.source or suite.id for suite in run.plan.suites}
        rows = [
            ((result.suite, result.id, repeat), attempt)
            for result in run.results
            for repeat, attempt in enumerate(result.attempts)
        ]
        labels, label_notes = read_labels([(sources[key[0]], attempt.case) for key, attempt in rows], column, positive)
        labelled = [(*row, label) for row, label in zip(rows, labels, strict=True) if label is not None]
        if training_keys:
            held_out_rows = [row for row in labelled if compute_answer_key(row[1].case) not in training_keys]
            if excluded_count := len(labelled) - len(held_out_rows):
                notes.append(Message(TRAINING_NOTE, {"count": f"{excluded_count:,}"}))
            labelled = held_out_rows
        infos = select_metric_infos(run, metrics)
        results += [_audit_metric(run, info, labelled) for info in infos]
        notes += [*label_notes, *_build_run_notes(run)]
    _compare_judges(results)
    notes += [message for result in results for message in _build_result_notes(result)]
    has_errors = any(row.status is Status.ERROR for result in results for row in result.unscored)
    complete = (
        not has_errors
        and all(run.state == "finished" for run in runs)
        and all(result.agreement.count for result in results)
    )
    return Audit(
        column=column,
        judge_results=results,
        notes=list({str(message): message for message in notes}.values()),
        complete=complete,
    )


def select_metric_infos(run: RunRecord, names: Sequence[str]) -> list[MetricInfo]:
    """Returns the metrics in `names`, else the run's explicit metrics, else those that have an upper bound."""
    metrics_by_name = run.metrics
    for name in names:
        if name not in metrics_by_name:
            raise InputError(f"Run {run.id} has no metric {name!r}.{suggest_name(name, metrics_by_name)}")
    explicit_metrics = [info for info in metrics_by_name.values() if info.asked]
    return (
        [metrics_by_name[name] for name in names]
        or explicit_metrics
        or [info for info in metrics_by_name.values() if info.high is not None]
    )


def _audit_metric(
    run: RunRecord, info: MetricInfo, rows: Sequence[tuple[tuple[str, str, int], Attempt, LabelValue]]
) -> AuditResult:
    is_same_scale = all(isinstance(label, bool) or is_in_range(info, label) for _, _, label in rows)
    pairs, unscored = [], []
    is_wrong_by_row = {}
    for key, attempt, label in rows:
        case = attempt.case
        score = attempt.scores.get(info.name)
        if score is None or (judge_rating := score_to_rating(info, score)) is None:
            unscored.append(_describe_unscored(case, score))
            continue
        label_rating = label_to_rating(info, label) if is_same_scale else Rating(label, None)
        pairs.append(
            pair := Pair(
                id=case.id,
                person=label_rating,
                judge=judge_rating,
                reason=format_judge_reason(score),
                rubric=None,
                prompt=case.prompt,
                response=case.response,
            )
        )
        if None not in (label_rating.passed, judge_rating.passed):
            is_wrong_by_row[key] = pair.is_disagreement
    spend = [entry for entry in run.spend if info.judge and entry.purpose in (info.name, "rubrics")]
    agreement = compute_agreement(pairs, lower_is_better=info.lower_is_better)
    undecided_count = sum(row.status is Status.UNDECIDED for row in unscored)
    return AuditResult(
        run=run.id,
        info=info,
        rows=len(rows),
        agreement=agreement,
        unscored_rate=estimate_rate(len(unscored) - undecided_count, len(rows)),
        undecided_rate=estimate_rate(undecided_count, len(rows)) if undecided_count else None,
        disagreements=find_disagreements(pairs),
        unscored=unscored,
        spend=spend,
        cached_votes=run.cached_votes if info.judge else 0,
        is_wrong_by_row=is_wrong_by_row,
    )


def _describe_unscored(case: Case, score: Score | None) -> Unscored:
    if score is None:
        return Unscored(case.id, Status.ERROR, "")
    return Unscored(case.id, Status.UNDECIDED if was_undecided(score) else score.status, score.reason)


def _compare_judges(results: Sequence[AuditResult]) -> None:
    """Sets `error_rate_difference` and the Holm-corrected `p` of each result after the first of its metric."""
    baselines: dict[str, AuditResult] = {}
    tests = []
    for result in results:
        baseline = baselines.setdefault(result.info.name, result)
        changes = [
            float(is_wrong - baseline.is_wrong_by_row[key])
            for key, is_wrong in result.is_wrong_by_row.items()
            if key in baseline.is_wrong_by_row
        ]
        if baseline is not result and changes:
            tests.append((result, Paired(changes, 1.0)))
    for (result, test), corrected in zip(tests, holm([test.p for _, test in tests]), strict=True):
        result.error_rate_difference, result.p = test.interval(corrected.alpha), corrected.p


def _build_run_notes(run: RunRecord) -> list[Message]:
    notes = [Message("%(reason)s", {"reason": run.stop_reason})] if run.stop_reason else []
    if run.state != "finished":
        message = gettext_noop("Once run %(run)s has finished, `shinsa audit %(run)s` gives its figures.")
        notes.append(Message(message, {"run": run.id}))
    if run.plan.agent_name:
        notes.append(
            Message(gettext_noop("An agent wrote these answers anew, so the labels may describe other answers."))
        )
    return notes


def _build_result_notes(result: AuditResult) -> list[Message]:
    agreement = result.agreement
    messages = []
    if agreement.count and not agreement.confusion:
        messages.append(
            gettext_noop(
                "%(metric)s: the labels are not on its scale, or it has no threshold, so only ranks are compared."
            )
        )
    elif agreement.count and not agreement.balanced_accuracy:
        messages.append(gettext_noop("%(metric)s: balanced accuracy needs labels that pass and labels that fail."))
    if agreement.confusion and result.info.threshold is None:
        messages.append(gettext_noop("%(metric)s has no threshold, so the better half of its range passes."))
    if result.undecided_rate:
        messages.append(gettext_noop("%(metric)s: agreement is measured only on the rows that it decided."))
    notes = [Message(message, {"metric": result.info.name}) for message in messages]
    if result.cached_votes:
        notes.append(
            Message(gettext_noop("Some votes came from the cache and cost nothing. --no-cache gives the full cost."))
        )
    return notes
