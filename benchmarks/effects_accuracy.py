"""Prints how well the metrics on expected calls predict tau-bench's rewards, with no judge.

Balanced accuracy is over the conversations that a metric passed or failed.

Usage: python benchmarks/effects_accuracy.py DATA_DIRECTORY
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from shinsa.core import Case, Status, ToolCall
from shinsa.engine.scoring import score_without_judge
from shinsa.formats.messages.openai_chat import read_messages
from shinsa.metrics.base import Metric
from shinsa.metrics.tools.effects_match import EffectsMatch
from shinsa.metrics.tools.trajectory import TrajectoryAnyOrderMatch, TrajectoryExactMatch

METRICS = {
    "effects_match": EffectsMatch(),
    "  with pass_if_unchanged": EffectsMatch(pass_if_unchanged=True),
    "trajectory_exact_match": TrajectoryExactMatch(threshold=1),
    "trajectory_any_order_match": TrajectoryAnyOrderMatch(threshold=1),
}


def read_labelled_cases(path: Path) -> list[tuple[Case, bool]]:
    cases = []
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        expected = [ToolCall(call["name"], call["arguments"]) for call in row["expected_calls"]]
        cases.append((Case(row["id"], read_messages(row["messages"])[1], expected_calls=expected), row["label"]))
    return cases


def format_figures(metric: Metric, cases: list[tuple[Case, bool]]) -> str:
    counts = Counter((bool(label), score_without_judge(metric, case).status) for case, label in cases)
    false_passes, false_failures = counts[False, Status.PASSED], counts[True, Status.FAILED]
    bad_count, good_count = false_passes + counts[False, Status.FAILED], false_failures + counts[True, Status.PASSED]
    accuracy = 1 - (false_passes / bad_count + false_failures / good_count) / 2
    errors = f"{f'{false_passes}/{bad_count}':>12}  {f'{false_failures}/{good_count}':>14}"
    return f"{(bad_count + good_count) / len(cases):7.0%}  {accuracy:17.3f}  {errors}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with tau_airline.jsonl and tau_retail.jsonl")
    data_directory = parser.parse_args().data
    print(f"{'set':12} {'metric':27} decided  balanced accuracy  false passes  false failures")
    for set_name in ("tau_airline", "tau_retail"):
        cases = read_labelled_cases(data_directory / f"{set_name}.jsonl")
        for title, metric in METRICS.items():
            print(f"{set_name:12} {title:27} {format_figures(metric, cases)}")


if __name__ == "__main__":
    main()
