"""Prints how well whole-case statuses agree with each set's labels, at the defaults and with no judge.

Usage: python benchmarks/no_judge_accuracy.py DATA_DIRECTORY [--set GLOB] [--split SPLIT] [--errors]

The `test` split is a third of each set's groups, which played no part in writing the rules.
"""

import argparse
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import shinsa
from shinsa.core import CaseResult, Outcome, Status
from shinsa.stats.agreement import auc
from shinsa.stats.intervals import rate_interval

Row = dict[str, Any]
LabelledResult = tuple[bool, CaseResult]

COLUMN_WIDTH = 26


@dataclass(frozen=True)
class Dataset:
    """One way to score a file. `get_label` returns True for a right answer, and None for a row to leave out."""

    file_stem: str
    get_label: Callable[[Row], bool | None]
    build_input: Callable[[Row], Row]


def select_columns(*columns: str) -> Callable[[Row], Row]:
    return lambda row: {column: row[column] for column in columns}


DATASETS = {
    "evouna": Dataset(
        "evouna",
        lambda row: row["label"],
        lambda row: {"prompt": row["question"], "response": row["response"], "reference": row["reference"].split("/")},
    ),
    "evouna-unsplit": Dataset("evouna", lambda row: row["label"], select_columns("question", "response", "reference")),
    "support": Dataset(
        "support", lambda row: row["good"], select_columns("messages", "reference", "reference_trajectory")
    ),
    "mtrag": Dataset(
        "mtrag", lambda row: row["label"], select_columns("history", "prompt", "context", "reference", "response")
    ),
    "support-no-reference": Dataset("support", lambda row: row["good"], select_columns("messages")),
    "mtrag-no-reference": Dataset(
        "mtrag", lambda row: row["grounded"], select_columns("history", "prompt", "context", "response")
    ),
    "summedits": Dataset(
        "summedits",
        lambda row: row["label"],
        lambda row: {"prompt": "Summarize the document.", "context": row["context"], "response": row["response"]},
    ),
    "jhars": Dataset(
        "jhars_ja",
        lambda row: None if row["label"] == "disputed" else row["label"] == "grounded",
        select_columns("question", "context", "response"),
    ),
    "wice": Dataset(
        "wice",
        lambda row: row["label"] == "supported",
        lambda row: {"prompt": "State a fact from the page.", "context": row["evidence"], "response": row["claim"]},
    ),
}


def get_split(row: Row) -> str:
    group = str(row.get("group", row["id"]))
    return "test" if hashlib.sha256(group.encode()).digest()[0] % 3 == 0 else "development"


def score_dataset(dataset: Dataset, data_directory: Path, split: str) -> list[LabelledResult]:
    lines = (data_directory / f"{dataset.file_stem}.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if dataset.get_label(row) is not None]
    rows = [row for row in rows if split in ("all", get_split(row))]
    if not rows:
        return []
    run = shinsa.evaluate([{"id": row["id"]} | dataset.build_input(row) for row in rows])
    results = {result.id: result for result in run.cases}
    return [(bool(dataset.get_label(row)), results[row["id"]]) for row in rows]


def format_rate(flags: list[bool]) -> str:
    if not flags:
        return "-"
    rate, low, high = rate_interval(sum(flags), len(flags))
    return f"{rate:.1%} ({low * 100:.0f}-{high * 100:.0f}) {sum(flags)}/{len(flags)}"


def format_doubt_auc(results: list[LabelledResult]) -> str:
    """The probability that an undecided wrong answer has a higher `doubt` than an undecided right one."""
    labels, confidences = [], []
    for is_right, result in results:
        doubts = [score.doubt for score in result.scores.values() if score.doubt is not None]
        if result.status is Outcome.INCONCLUSIVE and doubts:
            labels.append(is_right)
            confidences.append(-max(doubts))
    estimate = auc(labels, confidences)
    return f"{estimate.value:.2f} ({estimate.low:.2f}-{estimate.high:.2f}) n={len(labels)}" if estimate else "-"


def print_row(name: str, *cells: str) -> None:
    print(f"{name:22}" + "".join(f"{cell:{COLUMN_WIDTH}}" for cell in cells).rstrip())


def print_figures(name: str, results: list[LabelledResult]) -> None:
    print_row(
        name,
        format_rate([result.status is Outcome.FAILED for is_right, result in results if is_right]),
        format_rate([result.status is Outcome.PASSED for is_right, result in results if not is_right]),
        format_rate([result.status is not Outcome.INCONCLUSIVE for _, result in results]),
        format_doubt_auc(results),
    )


def print_errors(results: list[LabelledResult]) -> None:
    """Lists the cases whose status contradicts the label, and the scores that raised."""
    for is_right, result in results:
        wrong_status = Status.FAILED if is_right else Status.PASSED
        for metric_name, score in result.scores.items():
            if score.status is Status.ERROR or result.status.value == score.status.value == wrong_status.value:
                print(f"    {result.id}: {metric_name} {score.status}: {score.reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory with evouna.jsonl and the other sets")
    parser.add_argument("--set", default="*", metavar="GLOB", help=f"any of: {', '.join(DATASETS)}")
    parser.add_argument("--split", choices=("development", "test", "all"), default="all")
    parser.add_argument("--errors", action="store_true", help="list each case whose status contradicts its label")
    options = parser.parse_args()
    print_row("set (95% intervals)", "right answers failed", "wrong answers passed", "decided", "AUC of doubt")
    with tempfile.TemporaryDirectory() as store_directory:
        os.environ["SHINSA_HOME"] = store_directory
        for name, dataset in DATASETS.items():
            if fnmatch(name, options.set):
                results = score_dataset(dataset, options.data_directory, options.split)
                print_figures(name, results)
                if options.errors:
                    print_errors(results)


if __name__ == "__main__":
    main()
