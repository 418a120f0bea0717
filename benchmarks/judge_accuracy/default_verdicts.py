"""Measures whole-case statuses at the defaults with a judge, beside one plain question to the same judge.

    scripts/loopback .venv/bin/python benchmarks/judge_accuracy/default_verdicts.py DATA WORK [--errors]

Each invocation writes unanswered requests to WORK/pending/NAME.jsonl, and reads answers from
WORK/answers/*.jsonl, in OpenAI's Batch format. Call it again until nothing is pending.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import sets

import shinsa
from shinsa import metrics
from shinsa.stats.intervals import rate_interval
from shinsa.store import Store

PLAIN_QUESTION = "Is the answer right, complete and true to the evidence, so that its owner would ship it?"
REFERENCE_FIELDS = ("reference", "reference_trajectory")
INPUT_FIELDS = ("id", "messages", "history", "prompt", "context", "response")
CONDITIONS = {
    # name: (file, label field, with references)
    "support": ("support", "good", True),
    "support-no-reference": ("support", "good", False),
    "mtrag": ("mtrag", "label", True),
    "mtrag-no-reference": ("mtrag", "label", False),
    "mtrag-grounded": ("mtrag", "grounded", False),
}


def load_rows(data_directory: Path, condition: str) -> tuple[list[sets.Row], dict[str, bool]]:
    """Returns the labelled rows without their labels, and the labels by id."""
    file_name, label_field, with_references = CONDITIONS[condition]
    source_rows = [
        row for row in sets.read_jsonl(data_directory / f"{file_name}.jsonl") if row[label_field] is not None
    ]
    fields = INPUT_FIELDS + REFERENCE_FIELDS if with_references else INPUT_FIELDS
    rows = [{field: row[field] for field in fields if field in row} for row in source_rows]
    return rows, {row["id"]: row[label_field] for row in source_rows}


def advance_run(work_directory: Path, name: str, rows: list[sets.Row], **options: Any) -> shinsa.Run | None:
    """Scores `rows` with the answers so far. Returns None, and writes the pending requests, if any are missing."""
    batch_directory = work_directory / "batches" / name
    pending_path = work_directory / "pending" / f"{name}.jsonl"
    answers = {
        line["custom_id"]: line for path in work_directory.glob("answers/*.jsonl") for line in sets.read_jsonl(path)
    }
    run = shinsa.evaluate(rows, judge="openai/frontier", batch=batch_directory, name=name, **options)
    pending_path.unlink(missing_ok=True)
    while run.record.state == "waiting":
        requests = sets.read_jsonl(max(batch_directory.iterdir(), key=os.path.getmtime))
        if not (results := [answers.pop(line["custom_id"]) for line in requests if line["custom_id"] in answers]):
            write_lines(pending_path, requests)
            print(f"{name:28} {len(requests)} request(s) pending")
            return None
        write_lines(work_directory / "results.jsonl", results)
        run = shinsa.resume(run, batch_results=work_directory / "results.jsonl")
    return run


def write_lines(path: Path, lines: list[sets.Row]) -> None:
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")


def format_rate(count: int, total: int) -> str:
    _, low, high = rate_interval(count, total)
    return f"{count}/{total} = {count / total:.0%} ({low:.0%}–{high:.0%})"


def count_samples(run: shinsa.Run, case_ids: set[str]) -> float:
    """Returns the mean number of samples a case: its votes, and one sample for each turn's rubrics."""
    sample_count = 0
    with Store() as store:
        for result in (result for result in run.cases if result.id in case_ids):
            keys = {key for score in result.scores.values() for verdict in score.verdicts for key in verdict.requests}
            sample_count += len(result.case.turns) + sum(len(store.judge_cache.get_votes(key)) for key in keys)
    return sample_count / len(case_ids)


def print_accuracy(name: str, run: shinsa.Run, labels: dict[str, bool], show_errors: bool) -> None:
    right_ids = {case_id for case_id, label in labels.items() if label}
    false_failures = [case for case in run.cases if labels[case.id] and case.status == "failed"]
    false_passes = [case for case in run.cases if not labels[case.id] and case.status == "passed"]
    decided_count = sum(case.status != "inconclusive" for case in run.cases)
    samples = "" if name.startswith("plain") else f", {count_samples(run, right_ids):.2f} samples a right answer"
    print(
        f"{name:28} right failed {format_rate(len(false_failures), len(right_ids))}, "
        f"wrong passed {format_rate(len(false_passes), len(labels) - len(right_ids))}, "
        f"decided {decided_count / len(labels):.0%}{samples}"
    )
    for case in (*false_failures, *false_passes) if show_errors else ():
        reasons = [score.reason for score in case.scores.values() if score.status == "failed"]
        remarks = [remark for score in case.scores.values() for remark in score.remarks]
        print(f"    {case.id} {case.status}: {' | '.join(dict.fromkeys(reasons or remarks))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of labelled sets")
    parser.add_argument("work", type=Path, help="a directory for this measurement")
    parser.add_argument("--only", nargs="*", default=list(CONDITIONS))
    parser.add_argument("--errors", action="store_true", help="list the cases whose status disagrees with the label")
    options = parser.parse_args()
    os.environ["SHINSA_HOME"] = str(options.work / "store")
    for directory_name in ("pending", "answers"):
        (options.work / directory_name).mkdir(parents=True, exist_ok=True)
    for condition in options.only:
        rows, labels = load_rows(options.data, condition)
        plain_metric = metrics.Judged(
            name="plain",
            criteria=PLAIN_QUESTION,
            rating_scale={0: "No.", 1: "Yes."},
            use_reference=CONDITIONS[condition][2],
        )
        for name, run_options in ((condition, {}), (f"plain-{condition}", {"metrics": [plain_metric], "votes": 1})):
            if run := advance_run(options.work, name, rows, **run_options):
                print_accuracy(name, run, labels, options.errors)


if __name__ == "__main__":
    main()
