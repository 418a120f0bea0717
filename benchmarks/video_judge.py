"""Measures `step_support` against labels, with frames and without, one vote each, through batch files.

    .venv/bin/python benchmarks/video_judge.py DATA WORK

Each invocation writes the pending requests to WORK/pending/NAME.jsonl, and reads the batch results from
WORK/answers/NAME.*jsonl, in OpenAI's Batch format. Call it again until nothing is pending. Whoever answers the
`without-frames` files must not have seen the others.
"""

import argparse
import json
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import shinsa
from shinsa import metrics
from shinsa.demo import clips
from shinsa.stats.agreement import Confusion

Row = dict[str, Any]
NO_ERROR = "true"

# Each step's start, end, hand and title, then what is wrong with it. The hands in the stove clip are model-labelled.
INJECTED_ERRORS = {
    "stove_inspection": [
        (1, 5, "right", "コンロのつまみを回して点火する", NO_ERROR),
        (5, 6, "left", "つまみを指差し確認する", "wrong hand"),
        (6, 10, "right", "魚焼きグリルを開けて、閉じる", NO_ERROR),
        (10, 12, "right", "布巾でコンロの天板を拭く", "invented"),
        (12, 14, "right", "電池ケースの乾電池を指差し確認する", NO_ERROR),
        (14, 15, "right", "ガスの元栓を閉める", "wrong object"),
    ],
    "synthetic_pickup": [
        (0.5, 2.5, "right", "Pick up the blue block", "swapped"),
        (2.5, 5, "right", "Put the red block on the tray", NO_ERROR),
        (5.5, 7.5, "left", "Pick up the red block", "swapped"),
        (7.5, 10, "left", "Put the blue block on the tray", NO_ERROR),
    ],
    "synthetic_assembly_shadow": [
        (0.5, 3, "left", "Pick up the blue plate", NO_ERROR),
        (3, 5.5, "left", "Pick up the red block", "wrong hand"),
        (6, 8.5, "both", "Attach the red block to the plate", NO_ERROR),
        (9, 11.5, "left", "Screw the plate to the tray with a screwdriver", "invented"),
    ],
    "synthetic_rotation_shadow": [
        (2, 5.5, "right", "Turn the yellow dial", NO_ERROR),
        (6, 8.5, "right", "Press the red button", "wrong object"),
    ],
}


def load_followed_rows(data_directory: Path) -> list[Row]:
    lines = (data_directory / "video_step_followed.jsonl").read_text(encoding="utf-8").splitlines()
    return [
        {
            "id": row["id"],
            "video": str(data_directory / row["video"]),
            "steps": [{"start": 0, "end": row["duration_s"], "title": row["instruction"]}],
            "truth": [row["error_type"] or NO_ERROR],
        }
        for row in map(json.loads, lines)
    ]


def build_injected_rows(data_directory: Path, work_directory: Path) -> list[Row]:
    clip_directory = clips.render(work_directory / "clips").parent
    return [
        {
            "id": name,
            "video": str(
                (clip_directory if name.startswith("synthetic") else data_directory / "video") / f"{name}.mp4"
            ),
            "steps": [dict(zip(("start", "end", "hand", "title"), step, strict=False)) for step in steps],
            "truth": [step[-1] for step in steps],
        }
        for name, steps in INJECTED_ERRORS.items()
    ]


def build_text_only_row(row: Row) -> Row:
    """Returns the row for a text-only judge: the manual, and a rubric for each step."""
    rubrics = [f"Step {number} is what the worker did." for number in range(1, len(row["steps"]) + 1)]
    manual = json.dumps(row["steps"], ensure_ascii=False)
    return {"id": row["id"], "prompt": clips.PROMPTS["en"], "response": manual, "rubrics": rubrics}


def judge_rows(name: str, rows: list[Row], metric: Any, work_directory: Path) -> list[str] | None:
    """Returns the label of each step, or None while requests are pending."""
    batch, pending = work_directory / "batches" / name, work_directory / "pending" / f"{name}.jsonl"
    if batch.exists():
        run = shinsa.resume(name, batch_results=sorted((work_directory / "answers").glob(f"{name}.*jsonl")))
    else:
        run = shinsa.evaluate(rows, [metric], judge="openai/frontier", votes=1, batch=batch, name=name)
    pending.unlink(missing_ok=True)
    if run.record.state == "waiting":
        shutil.copyfile(max(batch.iterdir(), key=os.path.getmtime), pending)
        return None
    return [verdict.label for case in run.cases for verdict in case.scores[metric.key].verdicts]


def print_report(name: str, rows: list[Row], labels: list[str] | None) -> None:
    if labels is None:
        print(f"{name}: waiting")
        return
    expected_kinds = [kind for row in rows for kind in row["truth"]]
    passed = [label in ("supported", "yes") for label in labels]
    accuracy = Confusion.of([kind == NO_ERROR for kind in expected_kinds], passed).balanced_accuracy
    print("{}: {} steps, balanced accuracy {:.2f} ({:.2f}–{:.2f})".format(name, len(expected_kinds), *accuracy))
    for kind in sorted(set(expected_kinds)):
        print(
            f"  {kind:14}",
            dict(
                Counter(
                    label for label, expected_kind in zip(labels, expected_kinds, strict=True) if expected_kind == kind
                )
            ),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of labelled sets")
    parser.add_argument("work", type=Path, help="a directory for this measurement")
    options = parser.parse_args()
    data_directory, work_directory = options.data.resolve(), options.work.resolve()
    os.environ["SHINSA_HOME"] = str(work_directory / "store")
    for directory in ("pending", "answers"):
        (work_directory / directory).mkdir(parents=True, exist_ok=True)
    for name, rows in (
        ("followed", load_followed_rows(data_directory)),
        ("planted", build_injected_rows(data_directory, work_directory)),
    ):
        variants = {
            f"{name}-with-frames": (rows, metrics.StepSupport()),
            f"{name}-without-frames": (list(map(build_text_only_row, rows)), metrics.FinalResponseReferenceFree()),
        }
        for variant, (variant_rows, metric) in variants.items():
            print_report(variant, rows, judge_rows(variant, variant_rows, metric, work_directory))


main()
