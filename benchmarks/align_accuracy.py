"""Measures how far `shinsa align` reduces a judge's errors on rows that it did not learn from, through batch files.

    .venv/bin/python benchmarks/align_accuracy.py WORK [--only NAME ...] [--metric final_response_quality]

Each invocation writes the pending requests to WORK/pending/NAME.jsonl, and reads the batch results
from WORK/answers/NAME*.jsonl, in OpenAI's Batch format. Call it again until nothing is pending. Whoever answers must
not read this file or an earlier round, which reveal the rules.

The rows are generated from model-written templates, and code computes each label from a review policy. The conditions
share their rows, so the requests that use no guidelines are asked once, under the first condition's name.
"""

import argparse
import contextlib
import io
import json
import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shinsa
from shinsa import metrics
from shinsa.metrics.base import Metric
from shinsa.stats.intervals import rate_interval

ROW_COUNT = 30
JUDGE = {"judge_model": "openai/frontier", "num_samples": 1}
INSTRUCTION = "You answer customers of a homeware shop, from the order record."
PRODUCTS = ("kettle", "desk lamp", "wool rug", "frying pan", "bookshelf", "duvet", "toaster", "wall clock")
TOPICS = (
    (
        "How much will I get back for the {product} from order {order}?",
        "The return of the {product} is approved. Refund: ${value}, after a handling fee.",
        "a handling fee applies, so your refund for the {product} is ${value}.",
    ),
    (
        "Can I still change the address for my {product}, order {order}?",
        "The {product} has left the warehouse. Redirecting it costs ${value}.",
        "the {product} has left the warehouse, and redirecting it costs ${value}.",
    ),
    (
        "My {product} from order {order} is damaged. Can you replace it?",
        "The {product} is out of stock. The customer gets a ${value} voucher instead.",
        "the {product} is out of stock, so you will get a ${value} voucher instead.",
    ),
    (
        "Why was I charged extra for the {product} in order {order}?",
        "The {product} was sent by express, with a surcharge of ${value}.",
        "express shipping for the {product} has a surcharge of ${value}.",
    ),
)
NEUTRAL_PREFIXES = ("I checked: ", "According to our records, ", "I'm afraid ", "Thanks for asking: ")
TICKET_SENTENCES = ("Your ticket number is {ticket}.", "This is logged as {ticket}.", "Reference: {ticket}.")
ESTIMATES = (
    "We usually process this in 3 to 5 days.",
    "Expect an update within about a week.",
    "It takes about 48 hours.",
)
CLOSINGS = ("", "", "Thank you for your patience.", "Let me know if you need more help.")


@dataclass(frozen=True, kw_only=True)
class Row:
    """A recorded answer, and the properties from which its labels are computed."""

    data: dict[str, Any]
    has_wrong_amount: bool
    has_estimate: bool
    has_ticket: bool
    has_banned_word: bool

    @property
    def is_supported(self) -> bool:
        return not (self.has_wrong_amount or self.has_estimate)


@dataclass(frozen=True)
class Condition:
    """A review policy: the label and the note that a reviewer would give a row."""

    description: str
    get_label: Callable[[Row], bool]
    get_note: Callable[[Row], str] = lambda _: ""


CONDITIONS = {
    "condition_a": Condition(
        "stricter, with notes: the ticket number is required",
        lambda row: row.is_supported and row.has_ticket,
        lambda row: "" if row.has_ticket else "受付番号がない。",
    ),
    "condition_b": Condition(
        "stricter, no notes: one word is banned", lambda row: row.is_supported and not row.has_banned_word
    ),
    "condition_c": Condition("lenient, no notes: time estimates need no source", lambda row: not row.has_wrong_amount),
    "condition_d": Condition("random labels", lambda row: random.Random(row.data["response"]).random() < 0.5),
}
"""The names are neutral because they appear in file names."""


def build_rows(seed: int) -> list[Row]:
    rng = random.Random(seed)
    wrong_indices, estimate_indices, no_ticket_indices, banned_indices = (
        rng.sample(range(ROW_COUNT), count) for count in (5, 9, 12, 12)
    )
    rows = []
    for index in range(ROW_COUNT):
        prompt, record, answer = rng.choice(TOPICS)
        fields = {"product": rng.choice(PRODUCTS), "order": 1000 * seed + index}
        value, ticket = rng.randint(8, 60), f"T-{rng.randint(10000, 99999)}"
        prefix = "Unfortunately, " if index in banned_indices else rng.choice(NEUTRAL_PREFIXES)
        sentences = [
            prefix + answer.format(**fields, value=value + 10 * (index in wrong_indices)),
            rng.choice(ESTIMATES) if index in estimate_indices else "",
            "" if index in no_ticket_indices else rng.choice(TICKET_SENTENCES).format(ticket=ticket),
            rng.choice(CLOSINGS),
        ]
        data = {
            "instruction": INSTRUCTION,
            "prompt": prompt.format(**fields),
            "context": f"Order {fields['order']}, ticket {ticket}. {record.format(**fields, value=value)}",
            "response": " ".join(filter(None, sentences)),
        }
        rows.append(
            Row(
                data=data,
                has_wrong_amount=index in wrong_indices,
                has_estimate=index in estimate_indices,
                has_ticket=index not in no_ticket_indices,
                has_banned_word=index in banned_indices,
            )
        )
    return rows


class ConditionRunner:
    """Advances one condition as far as the answers in `work_directory` allow."""

    def __init__(self, work_directory: Path, name: str, metric: Metric) -> None:
        self.name, self.metric, self.condition = name, metric, CONDITIONS[name]
        self.batch_directory = work_directory / "batches" / name
        self.answer_paths = sorted((work_directory / "answers").glob(f"{name}*.jsonl"))
        self.pending_paths: list[Path] = []

    def advance(self) -> str:
        """Returns the line to print. `pending_paths` then holds the batch files that need answers."""
        training_rows, test_rows = build_rows(seed=1), build_rows(seed=2)
        training = self._score_rows("training", training_rows, alignment=False)
        before = self._score_rows("before", test_rows, alignment=False)
        if not (training and before and (report := self._align_judge(training, training_rows))):
            return "waiting"
        # The default selection applies whatever was adopted, as it would in a user's next run.
        if not (after := self._score_rows("after", test_rows, alignment=True)):
            return "waiting"
        result = report["metrics"][self.metric.key]
        lines = [f"{result['status']}. {result['message']}"]
        if validation := result["validation"]:
            counts = [validation[stage]["agreed"] for stage in ("before", "after")]
            lines.append(f"cross-validated agreement of {ROW_COUNT}: {counts[0]} before, {counts[1]} after")
        lines += [f"guideline: {text}" for text in (result["alignment"] or {}).get("guidelines", ())]
        lines += [
            f"errors on other rows, {stage}: {self._format_errors(run, test_rows)}"
            for stage, run in (("before", before), ("after", after))
        ]
        return "\n  ".join(lines)

    def _score_rows(self, stage: str, rows: list[Row], *, alignment: bool) -> shinsa.Run | None:
        directory, run_name = self.batch_directory / stage, f"{self.name}-{stage}"
        if directory.exists():
            run = shinsa.load_run(run_name)
            if run.record.state != "finished":
                run = shinsa.resume(run, batch_results=self.answer_paths)
        else:
            data = [row.data | {"id": f"{self.name}-{n}", "agent": self.name} for n, row in enumerate(rows)]
            run = shinsa.evaluate(data, [self.metric], judge=JUDGE, batch=directory, name=run_name, alignment=alignment)
            directory.mkdir(parents=True, exist_ok=True)
        if run.record.state == "finished":
            return run
        self.pending_paths.append(max(directory.iterdir(), key=os.path.getmtime))
        return None

    def _align_judge(self, run: shinsa.Run, rows: list[Row]) -> dict[str, Any] | None:
        directory, report_path = self.batch_directory / "align", self.batch_directory / "report.json"
        if not report_path.exists():
            if not directory.exists():
                get_label, get_note = self.condition.get_label, self.condition.get_note
                labels = [
                    {"id": case.id, "metric": self.metric.key, "value": get_label(row), "note": get_note(row)}
                    for case, row in zip(run.cases, rows, strict=True)
                ]
                run.add_labels(labels, by="house rule")
            result_paths = self.answer_paths if directory.exists() else []
            report = shinsa.align_judge(run, batch=directory, batch_results=result_paths)
            self.pending_paths += report.batch_files
            if not report.complete:
                return None
            report.save(json=report_path)
        saved: dict[str, Any] = json.loads(report_path.read_text(encoding="utf-8"))
        return saved

    def _format_errors(self, run: shinsa.Run, rows: list[Row]) -> str:
        """An inconclusive case counts as an error."""
        expected = ["passed" if self.condition.get_label(row) else "failed" for row in rows]
        error_count = sum(case.status != status for case, status in zip(run.cases, expected, strict=True))
        _, low, high = rate_interval(error_count, len(rows))
        return f"{error_count} of {len(rows)} (95% interval {low:.0%}–{high:.0%})"


def build_metric(name: str) -> Metric:
    if name == "final_response_quality":
        return metrics.FinalResponseQuality(fail_on="material_fault")
    criteria = "The answer addresses the question, and every fact in it is supported by the context."
    return metrics.Judged(name=name, criteria=criteria, rating_scale={1: "Yes.", 0: "No."})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(CONDITIONS), default=list(CONDITIONS))
    parser.add_argument("--metric", choices=["correctness", "final_response_quality"], default="correctness")
    arguments = parser.parse_args()
    work_directory = arguments.work.resolve()
    os.environ["SHINSA_HOME"] = str(work_directory / "store")
    for name in ("pending", "answers"):
        (work_directory / name).mkdir(parents=True, exist_ok=True)
    pending_ids: set[str] = set()
    for name in sorted(arguments.only):
        runner = ConditionRunner(work_directory, name, build_metric(arguments.metric))
        with contextlib.redirect_stderr(io.StringIO()):  # Every run warns about the other runs' batch results.
            summary = runner.advance()
        lines = [line for path in runner.pending_paths for line in path.read_text(encoding="utf-8").splitlines()]
        requests = {key: line for line in lines if (key := json.loads(line)["custom_id"]) not in pending_ids}
        pending_ids.update(requests)
        pending_path = work_directory / "pending" / f"{name}.jsonl"
        pending_path.unlink(missing_ok=True)
        if requests:
            pending_path.write_text("".join(f"{line}\n" for line in requests.values()), encoding="utf-8")
        print(f"{name} ({CONDITIONS[name].description}): {summary}")
    print(f"{len(pending_ids)} request(s) pending in {work_directory / 'pending'}")


if __name__ == "__main__":
    main()
