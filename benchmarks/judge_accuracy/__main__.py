"""Measures Shinsa's judge and ADK's against labels, one vote each, through batch files.

    scripts/loopback .venv/bin/python benchmarks/judge_accuracy DATA WORK [--split studied] [--only NAME ...]

Each invocation writes the pending requests to WORK/pending/NAME.jsonl, and reads the batch results
from WORK/answers/NAME*.jsonl, in OpenAI's Batch format. Call it again until nothing is pending.

The sides: `shinsa` writes its own rubrics; `given` is Shinsa on the same criterion and rubric as `adk`; `shared` is
`shinsa` with other metrics' questions in the same request.
"""

import argparse
import json
import logging
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import adk_side
import adversarial_cases
import constraints
import sets

import shinsa
from shinsa import metrics
from shinsa.formats.data import read_data
from shinsa.metrics.registry import METRICS
from shinsa.models.batch import read_batch_results
from shinsa.stats.agreement import Confusion, kappa, rank_correlation
from shinsa.stats.intervals import rate_interval

Decisions = dict[str, bool | None]

ADVERSARIAL_SETS = {
    "own_matches": (adversarial_cases.build_match_rows, sets.SETS["evouna"]),
    "own_bookings": (adversarial_cases.build_booking_rows, sets.SETS["jnli_ja"]),
}
SHARING_SETS = ("jhars_ja", "jnli_ja", "own_bookings")
EXTRA_RUBRICS = ["The answer is polite.", "The answer is in the user's language.", "The answer is concise."]


class BatchRunner:
    """Runs Shinsa or ADK on the batch results in `work_directory`, and writes the pending requests."""

    def __init__(self, work_directory: Path) -> None:
        self.work_directory = work_directory
        self.pending_count = 0
        os.environ["SHINSA_HOME"] = str(work_directory / "store")
        for directory in ("pending", "answers"):
            (work_directory / directory).mkdir(parents=True, exist_ok=True)

    def run_shinsa(self, name: str, rows: list[sets.Row], selected_metrics: list[Any]) -> shinsa.Run | None:
        batch = self.work_directory / "batches" / name
        if batch.exists():
            run = shinsa.resume(name, batch_results=self._list_result_paths(name))
        else:
            run = shinsa.evaluate(rows, selected_metrics, judge="openai/frontier", votes=1, batch=batch, name=name)
            batch.mkdir(parents=True, exist_ok=True)
        is_pending = run.record.state == "waiting"
        self._write_pending(name, sets.read_jsonl(max(batch.iterdir(), key=os.path.getmtime)) if is_pending else [])
        return None if is_pending else run

    def run_adk(self, name: str, rows: list[sets.Row], spec: sets.DatasetSpec) -> Decisions | None:
        decisions_path = self.work_directory / f"{name}.json"
        if not decisions_path.exists():
            results = [result for path in self._list_result_paths(name) for result in read_batch_results(path)]
            recorder = adk_side.Recorder({result.custom_id: result.samples[0] for result in results if result.samples})
            decisions = {}
            pending = {}
            for case in read_data(rows).cases:
                value = adk_side.score_case(case, spec.adk_criterion, spec.adk_rubric)
                decisions[case.id] = None if value is None else value == 1
                # A case's later requests depend on the answer to its first.
                pending |= {request["custom_id"]: request for request in recorder.unanswered[:1]}
                recorder.unanswered.clear()
            self._write_pending(name, [pending[key] for key in sorted(pending)])
            if pending:
                return None
            decisions_path.write_text(json.dumps(decisions))
        return json.loads(decisions_path.read_text())

    def _list_result_paths(self, name: str) -> list[Path]:
        return sorted((self.work_directory / "answers").glob(f"{name}.*jsonl"))

    def _write_pending(self, name: str, requests: list[sets.Row]) -> None:
        path = self.work_directory / "pending" / f"{name}.jsonl"
        path.unlink(missing_ok=True)
        if requests:
            self.pending_count += len(requests)
            path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in requests), encoding="utf-8")


def get_decisions(run: shinsa.Run | None, metric: str) -> Decisions | None:
    statuses = {"passed": True, "failed": False}
    return run and {case.id: statuses.get(case.scores[metric].status) for case in run.cases}


def format_interval(estimate: Any) -> str:
    return "{:.2f} ({:.2f}–{:.2f})".format(*estimate) if estimate else "-"


def print_report(
    name: str, rows: list[sets.Row], decisions: Decisions | None, errors_by_side: dict[str, dict[str, bool]]
) -> None:
    """A row without a verdict counts as an error."""
    if decisions is None:
        print(f"{name:24} waiting")
        return
    labels = [row["label"] for row in rows]
    verdicts = [not row["label"] if decisions[row["id"]] is None else decisions[row["id"]] for row in rows]
    errors = {
        f"{name.split('-')[1]}/{row['id']}": verdict != row["label"]
        for row, verdict in zip(rows, verdicts, strict=True)
    }
    errors_by_side.setdefault(name.split("-")[0], {}).update(errors)
    confusion = Confusion.of(labels, verdicts)
    print(
        f"{name:24} {len(rows)} rows, {sum(labels)} good  "
        f"balanced accuracy {format_interval(confusion.balanced_accuracy)}  "
        f"kappa {format_interval(kappa(labels, verdicts))}  passed {confusion.false_pass} bad, "
        f"failed {confusion.false_fail} good, {sum(value is None for value in decisions.values())} without a verdict"
    )


def measure_recipe_ratings(runner: BatchRunner, data_directory: Path) -> None:
    source = sets.read_jsonl(data_directory / "recipe_ratings.jsonl")
    agreement = ("disagree fully", "disagree", "rather disagree", "rather agree", "agree", "agree fully")
    levels = {grade: f"A reader would {words}." for grade, words in enumerate(agreement, 1)}
    rubrics = [shinsa.Rubric(key, rating["statement"], levels=levels) for key, rating in source[0]["ratings"].items()]
    rows = [{"id": row["id"], "prompt": "Write the steps of the recipe.", "response": row["text"]} for row in source]
    if run := runner.run_shinsa("shinsa-recipe_ratings", rows, [metrics.FinalResponseReferenceFree(rubrics=rubrics)]):
        for number, rubric in enumerate(rubrics):
            judge_values = [case.scores["final_response_reference_free"].verdicts[number].value for case in run.cases]
            human_values = [row["ratings"][rubric.id]["mean"] for row in source]
            correlation = format_interval(rank_correlation(human_values, judge_values))
            print(f"recipe_ratings {rubric.id:10} rank correlation {correlation}")


def print_totals(errors_by_side: dict[str, dict[str, bool]]) -> None:
    errors_by_side["given"] = errors_by_side.get("shinsa", {}) | errors_by_side.get("given", {})
    for left, right in (("given", "adk"), ("shinsa", "adk"), ("shinsa", "shared")):
        common_keys = [key for key in errors_by_side.get(right, ()) if key in errors_by_side.get(left, ())]
        if common_keys := [key for key in common_keys if right == "shared" or not key.startswith("own_")]:
            pairs = Counter((errors_by_side[left][key], errors_by_side[right][key]) for key in common_keys)
            rates = [
                format_interval(rate_interval(sum(errors_by_side[side][key] for key in common_keys), len(common_keys)))
                for side in (left, right)
            ]
            print(
                f"Error rate over {len(common_keys)} rows: {left} {rates[0]}, {right} {rates[1]}. Both wrong on "
                f"{pairs[True, True]}, only {left} on {pairs[True, False]}, only {right} on {pairs[False, True]}."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of labelled sets")
    parser.add_argument("work", type=Path, help="a directory for this measurement")
    parser.add_argument("--split", choices=["held-out", "studied"], default="held-out")
    parser.add_argument("--only", nargs="*", default=[*sets.SETS, *ADVERSARIAL_SETS, "recipe_ratings"])
    parser.add_argument("--sides", nargs="*", default=["shinsa", "given", "adk", "shared"])
    options = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    runner = BatchRunner(options.work)
    errors_by_side = {}
    checks = Counter()
    for name in (name for name in options.only if name != "recipe_ratings"):
        spec = ADVERSARIAL_SETS[name][1] if name in ADVERSARIAL_SETS else sets.SETS[name]
        rows = (
            ADVERSARIAL_SETS[name][0]()
            if name in ADVERSARIAL_SETS
            else sets.sample_rows(options.data, name, options.split)
        )
        run = runner.run_shinsa(f"shinsa-{name}", rows, [spec.metric]) if rows and "shinsa" in options.sides else None
        print_report(f"shinsa-{name}", rows, get_decisions(run, spec.metric), errors_by_side)
        if run and name.startswith("ifeval"):
            checks += constraints.count_outcomes(run.cases)
        if "given" in options.sides and spec.adk_rubric:
            adk_metric = METRICS.get_plugin(spec.adk_criterion)(rubrics=[spec.adk_rubric])
            print_report(
                f"given-{name}",
                rows,
                get_decisions(runner.run_shinsa(f"given-{name}", rows, [adk_metric]), adk_metric.key),
                errors_by_side,
            )
        if "adk" in options.sides:
            print_report(f"adk-{name}", rows, runner.run_adk(f"adk-{name}", rows, spec), errors_by_side)
        if run and "shared" in options.sides and name in SHARING_SETS:
            extra_metrics = ["safety", "coherence", metrics.RubricBasedFinalResponseQuality(rubrics=EXTRA_RUBRICS)]
            shared = runner.run_shinsa(f"shared-{name}", rows, [*extra_metrics, spec.metric])
            print_report(f"shared-{name}", rows, get_decisions(shared, spec.metric), errors_by_side)
    if "recipe_ratings" in options.only and "shinsa" in options.sides:
        measure_recipe_ratings(runner, options.data)
    print_totals(errors_by_side)
    if by_code := checks["right"] + checks["wrong"]:
        print(f"IFEval: code decided {by_code} of {checks.total()} constraints, {checks['right']} of them rightly.")
    print(f"{runner.pending_count} request(s) are pending in {options.work / 'pending'}.")


main()
