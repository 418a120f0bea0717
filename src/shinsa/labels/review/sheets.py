"""Builds review sheets, and lists stored labels."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console

from shinsa.core import Case, MetricInfo, Status, to_json
from shinsa.engine.label_selection import COUNTING_RULE
from shinsa.labels.review.label_rows import LabelImport
from shinsa.labels.review.labelled_run import Review
from shinsa.labels.review.queues import WHOLE_CASE_INFO, Item, list_undecided_metrics, normalize_turn
from shinsa.report import numbers
from shinsa.report.messages import format_examples
from shinsa.report.terminal import escape_text, print_blocks, render_table, wrap_text
from shinsa.results.exports.rows import escape_spreadsheet_cell
from shinsa.results.pages.explanations import format_call, truncate_line, truncate_text
from shinsa.store.evaluation.labels import Label, ReviewSample

MAX_TERMINAL_LABELS = 50


def _join_turns(case: Case, texts: Sequence[str]) -> str:
    """Joins one text for each turn, prefixed with the turn number if `case` has several turns."""
    if len(case.turns) == 1:
        return texts[0]
    return "\n".join(f"[{number}] {turn_text}" for number, turn_text in enumerate(texts, 1) if turn_text)


def _build_case_columns(case: Case) -> dict[str, str]:
    """Returns the columns that a reviewer needs to assess the answer. They exclude the judge's output."""
    turns = case.turns
    calls = [
        [f"{format_call(c)} → {truncate_text(c.error or to_json(c.result))}" for c in turn.all_calls] for turn in turns
    ]
    files = [media.uri or media.mime_type for turn in turns for media in (*turn.media, *turn.response_media)]
    return {
        "earlier_turns": "\n".join(f"User: {turn.prompt}\nAgent: {turn.response}" for turn in case.history),
        "prompt": _join_turns(case, [turn.prompt for turn in turns]),
        "attachments": "\n".join(files),
        "context": "\n\n".join(case.context),
        "calls": _join_turns(case, ["\n".join(turn_calls) for turn_calls in calls]),
        "response": _join_turns(case, [turn.response or "" for turn in turns]),
        "steps": to_json(case.columns["steps"]) if "steps" in case.columns else "",
        "expected_answer": _join_turns(case, ["\n".join(turn.references) for turn in turns]),
        "expected_calls": _join_turns(case, ["\n".join(map(format_call, turn.expected_calls or ())) for turn in turns]),
    }


def _join_instructions(case: Case) -> str:
    return "\n\n".join(agent.instruction for agent in case.agents if agent.instruction)


def _describe_scale(info: MetricInfo, item: Item) -> str:
    if item.verdict:
        levels = item.verdict.rubric.levels if item.verdict.rubric else {}
        return "; ".join(f"{grade}: {meaning}" for grade, meaning in levels.items()) or "pass/fail"
    if info is WHOLE_CASE_INFO or info.allows_minor_faults:
        return "pass/fail"
    return "a number" if info.low is None or info.high is None else f"pass/fail, or {info.low:g} to {info.high:g}"


def _build_sheet_row(review: Review, item: Item, sample: ReviewSample | None) -> dict[str, Any]:
    answer, verdict = item.answer, item.verdict
    info = review.metrics.get(item.metric, WHOLE_CASE_INFO)
    turn = normalize_turn(answer, verdict.turn) if verdict else None
    row: dict[str, Any] = {
        "id": answer.case.id,
        "set": answer.result.suite if len(review.run.plan.suites) > 1 else "",
        "repeat": answer.repeat + 1 if len(answer.result.attempts) > 1 else "",
        "metric": item.metric,
        "rubric": verdict.id if verdict else "",
        "turn": "" if turn is None else turn + 1,
        "question": verdict.text if verdict else info.description,
        "instruction": _join_instructions(answer.case),
        **_build_case_columns(review.corrections.apply(answer.case, answer.result.suite)),
    }
    if info is WHOLE_CASE_INFO:
        reasons = [f"{name}: {answer.attempt.scores[name].reason}" for name in list_undecided_metrics(answer)]
        row |= {"doubt": ", ".join(item.review_reasons), "judge_verdict": Status.UNDECIDED.value, "judge_score": None}
        row["judge_reason"] = "\n".join(reasons)
    elif not sample:
        decision = verdict or answer.attempt.scores[item.metric]
        status = verdict.label if verdict else answer.attempt.scores[item.metric].status.value
        row |= {"doubt": ", ".join(item.review_reasons), "judge_verdict": status, "judge_score": decision.value}
        row["judge_reason"] = decision.reason
    row |= {"scale": _describe_scale(info, item), "value": "", "reference": "", "note": ""}
    sampling = (
        {"sampling": "random", "probability": round(sample.probability, 6)} if sample else {"sampling": "doubtful"}
    )
    return row | sampling | {"ticket": str(item.row_key)}


def build_sheet_rows(review: Review, items: Sequence[Item], sample: ReviewSample | None) -> list[dict[str, Any]]:
    """The reviewer fills in `value`, `reference` and `note`. Other columns are omitted if empty in every row."""
    rows = [_build_sheet_row(review, item, sample) for item in items]
    used_columns = {
        "response",
        "value",
        "reference",
        "note",
        *(name for row in rows for name in row if row[name] != ""),
    }
    return [{name: cell for name, cell in row.items() if name in used_columns} for row in rows]


def sheet_to_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([*rows[:1], *(map(escape_spreadsheet_cell, row.values()) for row in rows)])
    return buffer.getvalue().encode("utf-8-sig", "replace")


def describe_label_import(label_import: LabelImport) -> Iterator[str]:
    labels = [label for label in label_import.labels if label.kind == "label"]
    random_count = sum(label.sampling == "random" for label in labels)
    correction_count = len(label_import.labels) - len(labels)
    yield (
        f"Stored {numbers.pluralize(len(labels), 'label')} ({random_count:,} from a random sample) and "
        f"{numbers.pluralize(correction_count, 'corrected reference')}."
    )
    if label_import.unchanged:
        yield f"Already stored: {label_import.unchanged:,}."
    if label_import.blank:
        yield f"Rows left blank: {label_import.blank:,}."
    if label_import.replaced:
        reviewers = format_examples(list(dict.fromkeys(label.by for label in label_import.replaced)))
        cases = _format_case_ids(label_import.replaced)
        yield f"Replaced {len(label_import.replaced):,} by {reviewers}: {cases}. `shinsa labels undo` restores one."
    if label_import.disputed:
        rule = "These overrule the earlier labels." if label_import.overrule else f"{COUNTING_RULE} See --overrule."
        yield f"Reviewers disagree on {_format_case_ids(label_import.disputed)}. Every label is kept. {rule}"


def _format_case_ids(labels: Sequence[Label]) -> str:
    return format_examples(list(dict.fromkeys(label.case_id for label in labels)))


def label_to_row(label: Label, is_counted: bool | None) -> dict[str, Any]:
    return {
        "revision": label.revision,
        "kind": label.kind,
        "id": label.case_id,
        "metric": label.metric,
        "rubric": label.rubric,
        "turn": None if label.turn is None else label.turn + 1,
        "value": label.value,
        "expected": label.expected or None,
        "note": label.note,
        "by": label.by,
        "counts": is_counted,
        "overrules": label.precedence > 0,
        "edited_by": label.edited_by or None,
        "time": datetime.fromtimestamp(label.created).astimezone().isoformat(timespec="seconds"),
        "sampling": label.sampling,
        "probability": label.probability,
        "run": label.run,
        "withdrawn": label.withdrawn,
    }


def format_label_value(label: Label) -> str:
    if label.withdrawn:
        return "(withdrawn)"
    if label.kind == "label":
        if isinstance(label.value, float):
            return f"{label.value:g}"
        return "pass" if label.value else "fail"
    if label.kind == "reference":
        return truncate_line(" | ".join(label.expected), 30) or "(removed)"
    if label.kind == "rubric":
        return truncate_line(label.expected[0]["text"], 30) if label.expected else "(dropped)"
    return numbers.pluralize(len(label.expected), "step")


def print_labels(console: Console, labels: Sequence[Label], is_counted: Mapping[int, bool]) -> None:
    """`is_counted` maps the revision of each current label to whether it counts."""
    rows = [
        [
            label.case_id,
            f"{label.metric or label.kind}{f' “{truncate_line(label.rubric, 24)}”' if label.rubric else ''}",
            format_label_value(label) + ("" if is_counted.get(label.revision, True) else " (not counted)"),
            label.sampling if label.kind == "label" else "",
            label.by,
            f"{datetime.fromtimestamp(label.created).astimezone():%Y-%m-%d %H:%M}",
            str(label.revision),
        ]
        for label in labels[-MAX_TERMINAL_LABELS:]
    ]
    table = render_table(
        console.width, ("case", "about", "says", "sampling", "by", "when", "revision"), rows, left_aligned=6
    )
    overflow_note = (
        [escape_text(f"… and {len(labels) - MAX_TERMINAL_LABELS:,} older ones, which --json holds.", "dim")]
        if labels[MAX_TERMINAL_LABELS:]
        else []
    )
    if not all(is_counted.values()):
        overflow_note += wrap_text(console, COUNTING_RULE, style="dim")
    print_blocks(
        console,
        table + overflow_note
        if labels
        else [escape_text("There are no labels. `shinsa labels queue RUN` writes a sheet.")],
    )
