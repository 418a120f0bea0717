"""Pairs the cases of two runs, and detects differences in the runs' setup."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec.structs import replace

from shinsa.core import Case, CaseResult, MetricInfo, RunRecord, ToolCall
from shinsa.core.messages import Message, gettext_noop
from shinsa.engine.fingerprints import compute_answer_key
from shinsa.report.messages import format_examples

Pair = tuple[CaseResult, CaseResult]

_GROUND_TRUTH_COLUMNS = ("reference_steps", "procedure")


def _get_input_key(case: Case) -> tuple[str, ...]:
    """Returns the agent's input. For a simulated user that is the scenario, since the prompts vary between runs."""
    if case.scenario:
        return case.scenario.starting_prompt, case.scenario.plan
    turns = (*case.history, *case.turns[:1])  # A crash can drop the later turns.
    return *(turn.prompt for turn in turns), *(m.digest or m.uri or "" for turn in turns for m in turn.media)


def _index_by_unique_key(
    results: Sequence[CaseResult], key: Callable[[CaseResult], Hashable]
) -> dict[Hashable, CaseResult]:
    keys = [key(result) for result in results]
    counts = Counter(keys)
    return {key_value: result for key_value, result in zip(keys, results, strict=True) if counts[key_value] == 1}


def pair_cases(first: RunRecord, second: RunRecord) -> list[Pair]:
    """Pairs by suite and id, or by id alone if the suite names differ.

    Rows without ids are numbered, so inserting one shifts the others. If an id has different prompts in the two runs,
    the case is therefore matched by its prompt first, provided that the prompt is unique in both runs.
    """
    shared_sets = {result.suite for result in first.results} & {result.suite for result in second.results}

    def get_shared_suite(result: CaseResult) -> str | None:
        return result.suite if result.suite in shared_sets else None

    keys: list[Callable[[CaseResult], Hashable]] = [
        lambda result: (get_shared_suite(result), result.id, _get_input_key(result.case))
    ]
    if {result.id for result in first.results} & {result.id for result in second.results}:
        keys.append(lambda result: (get_shared_suite(result), _get_input_key(result.case)))
    keys.append(lambda result: (get_shared_suite(result), result.id))

    matches: dict[int, CaseResult] = {}
    for key in keys:
        paired_ids = set(map(id, matches.values()))
        unpaired = {
            key_value: result
            for key_value, result in _index_by_unique_key(second.results, key).items()
            if id(result) not in paired_ids
        }
        for key_value, result in _index_by_unique_key(first.results, key).items():
            if key_value in unpaired:
                matches.setdefault(id(result), unpaired[key_value])
        if len(matches) == len(first.results):
            break
    return [(result, matches[id(result)]) for result in first.results if id(result) in matches]


def _prompts_differ(first: CaseResult, second: CaseResult) -> bool:
    a, b = first.case, second.case
    if _get_input_key(a) != _get_input_key(b) or a.context != b.context or a.session != b.session or a.stubs != b.stubs:
        return True
    if a.scenario or (len(a.turns) != len(b.turns) and not (a.error or b.error)):
        return not a.scenario
    return any((x.prompt, x.media) != (y.prompt, y.media) for x, y in zip(a.turns, b.turns, strict=False))


def _get_call_expectations(calls: list[ToolCall] | None) -> list[tuple[str, Any]] | None:
    """Omits call ids, which no metric compares."""
    return None if calls is None else [(call.name, call.args) for call in calls]


def _get_ground_truth(case: Case, turn_count: int) -> list[Any]:
    """Returns what the scores of the first `turn_count` turns depend on, other than the input and the output."""
    turns = [
        (set(turn.references), _get_call_expectations(turn.expected_calls), [note.text for note in turn.expected_notes])
        for turn in case.turns[:turn_count]
    ]
    rubrics = [
        sorted((replace(rubric, id="") for rubric in group), key=lambda rubric: rubric.text)
        for group in (case.rubrics, *(turn.rubrics for turn in case.turns[:turn_count]))
    ]
    columns = [case.columns.get(name) for name in _GROUND_TRUTH_COLUMNS]
    return [turns, rubrics, columns, _get_call_expectations(case.expected_calls), case.expected_state]


def _ground_truths_differ(first: CaseResult, second: CaseResult) -> bool:
    turn_count = min(len(first.case.turns), len(second.case.turns))  # A crash can drop the later turns.
    return _get_ground_truth(first.case, turn_count) != _get_ground_truth(second.case, turn_count)


def have_same_answers(first: CaseResult, second: CaseResult) -> bool:
    """Returns whether both results hold the same answers to the same input, with the same expectations."""
    if _ground_truths_differ(first, second):
        return False
    first_keys, second_keys = (
        sorted(compute_answer_key(a.case) for a in result.attempts) for result in (first, second)
    )
    return first_keys == second_keys


def _collect_rubrics(result: CaseResult) -> dict[str, set[tuple[str, float, bool]]]:
    scores = result.attempts[0].scores
    rubrics_by_metric = {
        name: {(v.rubric.text, v.rubric.weight, v.rubric.must_pass) for v in score.verdicts if v.rubric}
        for name, score in scores.items()
    }
    return {name: rubrics for name, rubrics in rubrics_by_metric.items() if rubrics}


def _list_metrics_with_other_rubrics(first: CaseResult, second: CaseResult) -> list[str]:
    a, b = _collect_rubrics(first), _collect_rubrics(second)
    return [name for name in a.keys() & b.keys() if a[name] != b[name]]


def find_incomparable_pairs(first: RunRecord, second: RunRecord, pairs: Sequence[Pair]) -> frozenset[int]:
    """Returns the indexes of the `pairs` that the two runs scored against different ground truth.

    Rubrics that a config lists or a reviewer edited are ground truth. Those that a model wrote for each run are not.
    """
    versions = {name: info.version for name, info in first.metrics.items()}
    has_other_edits = first.plan.rubric_edits != second.plan.rubric_edits
    edited = {name for name, info in second.metrics.items() if has_other_edits or info.version != versions.get(name)}
    return frozenset(
        index
        for index, pair in enumerate(pairs)
        if _ground_truths_differ(*pair) or (edited and edited.intersection(_list_metrics_with_other_rubrics(*pair)))
    )


def have_same_cases(first: RunRecord, second: RunRecord) -> bool:
    """Returns whether both runs have the same inputs and ground truth, so that their means are comparable."""
    pairs = pair_cases(first, second)
    return (
        len(pairs) == len(first.results) == len(second.results)
        and not any(_prompts_differ(*pair) for pair in pairs)
        and not find_incomparable_pairs(first, second, pairs)
    )


_CASE_CHECKS: list[tuple[Callable[[CaseResult, CaseResult], object], str]] = [
    (
        lambda first, second: first.id != second.id,
        gettext_noop("Cases paired by their prompts, since their ids differ: %(cases)s."),
    ),
    (_prompts_differ, gettext_noop("The prompts or other inputs differ between the runs in: %(cases)s.")),
    (_list_metrics_with_other_rubrics, gettext_noop("The rubrics differ between the runs in: %(cases)s.")),
]


def _describe_metric_difference(name: str, first: MetricInfo | None, second: MetricInfo | None) -> Message | None:
    if not second:
        return Message(gettext_noop("%(metric)s was scored in the first run only."), {"metric": name})
    if not first:
        return Message(gettext_noop("%(metric)s was scored in the second run only."), {"metric": name})
    if first.judge != second.judge:
        message = gettext_noop(
            "The judges of %(metric)s differ (%(first)s and %(second)s), which alone can move the score."
        )
        return Message(message, {"metric": name, "first": first.judge or "-", "second": second.judge or "-"})
    if first.threshold != second.threshold:
        message = gettext_noop("The thresholds of %(metric)s differ (%(first)s and %(second)s).")
        return Message(message, {"metric": name, "first": str(first.threshold), "second": str(second.threshold)})
    if (first.version, first.low, first.high) != (second.version, second.low, second.high):
        message = gettext_noop("The options or version of %(metric)s differ, which alone can move the score.")
        return Message(message, {"metric": name})
    return None


def describe_setup_differences(first: RunRecord, second: RunRecord, pairs: Sequence[Pair]) -> list[Message]:
    """Describes the differences, other than the agent, that might explain a change in scores."""
    notes = []
    paired = {id(result) for pair in pairs for result in pair}
    for run, message in (
        (first, gettext_noop("The cases differ. Only in the first run, and left out: %(cases)s.")),
        (second, gettext_noop("The cases differ. Only in the second run, and left out: %(cases)s.")),
    ):
        if unpaired_ids := [result.id for result in run.results if id(result) not in paired]:
            notes.append(Message(message, {"cases": format_examples(unpaired_ids)}))
        if run.state != "finished":
            notes.append(Message(gettext_noop("Run %(run)s has not finished."), {"run": run.name or run.id}))
    for differs, message in _CASE_CHECKS:
        if ids := [pair[0].id for pair in pairs if differs(*pair)]:
            notes.append(Message(message, {"cases": format_examples(ids)}))
    first_models = {judge.name: judge.served_model for judge in (first.plan.judges or {}).values()}
    for judge in (second.plan.judges or {}).values():
        if judge.served_model and (first_model := first_models.get(judge.name)) and first_model != judge.served_model:
            message = gettext_noop("The judge %(name)s was served by different models: %(first)s and %(second)s.")
            values = {"name": judge.name, "first": first_model, "second": judge.served_model}
            notes.append(Message(message, values))
    first_metrics, second_metrics = first.metrics, second.metrics
    notes += filter(
        None,
        (
            _describe_metric_difference(name, first_metrics.get(name), second_metrics.get(name))
            for name in first_metrics | second_metrics
        ),
    )
    return notes
