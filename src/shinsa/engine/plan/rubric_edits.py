"""Applies reviewers' edits to rubrics from a config, the data or a model."""

from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from shinsa.core import Case, Message, Plan, Rubric
from shinsa.engine.fingerprints import compute_input_key
from shinsa.engine.plan.job import Job, describe_metrics
from shinsa.engine.rubric_scope import RubricEditFilter, compute_rubric_key
from shinsa.metrics.criteria import to_criterion
from shinsa.metrics.rubrics.base import RubricMetric
from shinsa.store.evaluation.labels import Label

_ADDITIONS = "additions"
"""The entry of `Plan.rubric_edits` that lists the added rubrics. One that was removed since has only its id."""
EDITED_RUBRICS_NOTE = Message(
    "Some rubrics are as a reviewer edited them in the console. --no-corrections uses them as first written."
)


def index_rubric_edits(labels: Iterable[Label], plan: Plan, cases: Sequence[Case]) -> dict[str, Label]:
    """Returns the latest edit that applies to `plan`, by the key of the rubric's original and each edited text."""
    edit_filter = RubricEditFilter(plan, cases)
    edits = [label for label in labels if label.kind == "rubric" and edit_filter.accepts(label)]
    edits.sort(key=lambda label: label.revision)
    return {key: label for label in edits for key in label.replaces}


def apply_job_rubric_edits(job: Job, labels: Iterable[Label]) -> None:
    """Edits the metrics' rubrics, and stores the edits in the plan for generated rubrics and for resuming."""
    plan = job.plan
    edits = index_rubric_edits(labels, plan, [entry.attempt.case for entry in job.entries])
    plan.rubric_edits = {key: edit.expected for key, edit in edits.items() if not (edit.withdrawn or edit.addition)}
    if additions := [
        {"id": edit.key} | (edit.expected[0] | asdict(edit.addition) if edit.expected and not edit.withdrawn else {})
        for edit in edits.values()
        if edit.addition
    ]:
        plan.rubric_edits[_ADDITIONS] = additions
    for suite in plan.suites:
        metrics = job.metrics[suite.id]
        for index, metric in enumerate(metrics):
            if isinstance(metric, RubricMetric) and (rubrics := _apply_edits(metric.rubrics, plan)) != metric.rubrics:
                metrics[index] = metric.model_copy(update={"rubrics": rubrics})
                explicit_keys = {info.name for info in suite.metrics if info.asked}
                suite.metrics[: len(metrics)] = describe_metrics(metrics, explicit_keys)
                suite.config.criteria = [to_criterion(suite_metric) for suite_metric in metrics]


def apply_case_rubric_edits(case: Case, plan: Plan) -> Case:
    """Returns an edited copy of `case`, or `case` itself if nothing changes."""
    if not plan.rubric_edits:
        return case
    turns = [replace(turn, rubrics=_apply_edits(turn.rubrics, plan)) for turn in case.turns]
    edited_case = replace(case, rubrics=_apply_additions(_apply_edits(case.rubrics, plan), case, plan), turns=turns)
    return case if edited_case == case else edited_case


def _apply_additions(rubrics: list[Rubric], case: Case, plan: Plan) -> list[Rubric]:
    """A case from an earlier run may already contain an outdated version of an added rubric, which is replaced."""
    if not (additions := plan.rubric_edits.get(_ADDITIONS)):
        return rubrics
    added_ids, input_key = {fields["id"] for fields in additions}, compute_input_key(case)
    added = [
        Rubric(**{name: value for name, value in fields.items() if name != "input_keys"})
        for fields in additions
        if "text" in fields and input_key in (fields["input_keys"] or [input_key])
    ]
    if added and EDITED_RUBRICS_NOTE not in plan.notes:
        plan.notes.append(EDITED_RUBRICS_NOTE)
    return [*(rubric for rubric in rubrics if rubric.id not in added_ids), *added]


def _apply_edits(rubrics: list[Rubric], plan: Plan) -> list[Rubric]:
    edited = []
    for rubric in rubrics:
        for fields in plan.rubric_edits.get(compute_rubric_key(rubric), [{}]):
            # `check` and `gap` were derived from the old text.
            stale = {"check": None, "gap": None} if fields.get("text", rubric.text) != rubric.text else {}
            edited.append(replace(rubric, **fields, **stale))
    if edited != rubrics and EDITED_RUBRICS_NOTE not in plan.notes:
        plan.notes.append(EDITED_RUBRICS_NOTE)
    return edited
