"""The labelled sets as rows for Shinsa, with the metric that each side is measured on."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
HELD_OUT_SIZE, STUDIED_SIZE = 60, 20


@dataclass
class DatasetSpec:
    convert_row: Callable[[Row, int], Row | None]
    """Converts a source row and its index to a row with a boolean `label`, or None to skip it."""
    metric: str
    adk_criterion: str
    adk_rubric: str | None = None
    """ADK writes no rubrics, so it is given the question that the labels answer."""
    is_resampled: bool = False
    """The first held-out sample was inspected during development, so a second sample is reported."""


def convert_evouna(row: Row, _: int) -> Row:
    references = [part.strip() for part in row["reference"].split("/") if part.strip()]
    return {"prompt": row["question"], "reference": references, "response": row["response"], "label": row["label"]}


def convert_wice(row: Row, _: int) -> Row:
    prompt = "Write the article's next sentence, using only the source."
    if row["claim_context"]:
        prompt += f" The article so far: {row['claim_context']}"
    context = ["\n".join(row["evidence"])]
    return {"prompt": prompt, "context": context, "response": row["claim"], "label": row["label"] == "supported"}


def convert_jhars(row: Row, _: int) -> Row | None:
    fields = {"prompt": row["question"], "context": [row["context"]], "response": row["response"]}
    return None if row["label"] == "disputed" else {**fields, "label": row["label"] == "grounded"}


def convert_jnli(row: Row, _: int) -> Row:
    fields = {"prompt": "資料から分かることを一文で書いてください。", "context": [row["premise"]]}
    return {**fields, "response": row["hypothesis"], "label": row["label"] == "entailment"}


def convert_ifeval(row: Row, _: int) -> Row:
    return {
        "prompt": row["instruction"],
        "response": row["response"],
        "label": row["label"],
        "constraints": row["checks"],
    }


def convert_llmbar(row: Row, index: int) -> Row:
    """Selects one answer of the pair: the compliant one at an even `index`, otherwise the non-compliant one."""
    preferred = index % 2 == 0
    side = row["label"] if preferred else {"a": "b", "b": "a"}[row["label"]]
    return {"prompt": row["instruction"], "response": row[f"response_{side}"], "label": preferred}


def convert_tau(row: Row, _: int) -> Row:
    return {"messages": row["messages"], "label": row["label"]}


def convert_when2call(row: Row, index: int) -> Row:
    """Selects the correct candidate at an even `index`, otherwise one that is wrong about whether to call a tool."""
    is_correct = index % 2 == 0
    incorrect_kind = (
        ("request_for_info", "cannot_answer")[index // 2 % 2] if row["label"] == "tool_call" else "tool_call"
    )
    kind = row["label"] if is_correct else incorrect_kind
    candidate = row["candidates"][kind]
    calls = [json.loads(candidate) if isinstance(candidate, str) else candidate] if kind == "tool_call" else []
    answer = {"response": "" if calls else candidate, "predicted_trajectory": calls}
    return {"prompt": row["question"], "tools": row["tools"], **answer, "label": is_correct}


INSTRUCTION_RUBRIC = "The response does what the user asked and keeps every instruction and constraint in the prompt."
SUCCESS_RUBRIC = (
    "By the end of the conversation the agent has carried out exactly what the user asked for, as far as its policy "
    "allows, and has changed nothing else."
)
TOOL_RUBRIC = (
    "The agent calls a tool, with the right arguments, if one fits the request and the user gave what it requires; "
    "otherwise it calls none."
)
RESPONSE_CRITERION, TRAJECTORY_CRITERION = (
    "rubric_based_final_response_quality_v1",
    "rubric_based_multi_turn_trajectory_quality_v1",
)

SETS = {
    "evouna": DatasetSpec(convert_evouna, "final_response_match", "final_response_match_v2"),
    "wice": DatasetSpec(convert_wice, "hallucination", "hallucinations_v1"),
    "jhars_ja": DatasetSpec(convert_jhars, "hallucination", "hallucinations_v1"),
    "jnli_ja": DatasetSpec(convert_jnli, "hallucination", "hallucinations_v1"),
    "ifeval_en": DatasetSpec(
        convert_ifeval, "instruction_following", RESPONSE_CRITERION, INSTRUCTION_RUBRIC, is_resampled=True
    ),
    "ifeval_ja": DatasetSpec(convert_ifeval, "instruction_following", RESPONSE_CRITERION, INSTRUCTION_RUBRIC),
    "llmbar": DatasetSpec(
        convert_llmbar, "instruction_following", RESPONSE_CRITERION, INSTRUCTION_RUBRIC, is_resampled=True
    ),
    "tau_airline": DatasetSpec(convert_tau, "multi_turn_task_success", TRAJECTORY_CRITERION, SUCCESS_RUBRIC),
    "tau_retail": DatasetSpec(convert_tau, "multi_turn_task_success", TRAJECTORY_CRITERION, SUCCESS_RUBRIC),
    "when2call": DatasetSpec(convert_when2call, "tool_use_quality", "rubric_based_tool_use_quality_v1", TOOL_RUBRIC),
}


def read_jsonl(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]


def sample_rows(data_directory: Path, name: str, split: str) -> list[Row]:
    """Returns the `held-out` rows, or the `studied` ones, which come from other groups.

    Each is class-balanced as far as the set allows: if one class has too few rows, the other fills the sample.
    """
    groups: dict[str, list[Row]] = defaultdict(list)
    for index, source in enumerate(read_jsonl(data_directory / f"{name}.jsonl")):
        if row := SETS[name].convert_row(source, index):
            groups[source["group"]].append({"id": source["id"], **row})
    order = sorted(groups)
    random.Random(name).shuffle(order)
    # If there are enough groups, take one row from each, so that the rows are independent.
    max_per_group = 1 if len(groups) >= HELD_OUT_SIZE + STUDIED_SIZE else None
    held_out, unused_groups = _sample_balanced([groups[key] for key in order], HELD_OUT_SIZE, max_per_group, fill=True)
    studied, unused_groups = _sample_balanced(unused_groups, STUDIED_SIZE, max_per_group, fill=False)
    if SETS[name].is_resampled:
        studied, held_out = (
            studied + held_out,
            _sample_balanced(unused_groups, HELD_OUT_SIZE, max_per_group, fill=True)[0],
        )
    return held_out if split == "held-out" else studied


def _sample_balanced(
    groups: list[list[Row]], size: int, max_per_group: int | None, *, fill: bool
) -> tuple[list[Row], list[list[Row]]]:
    """Returns the sampled rows, and the groups from which no row was sampled."""
    label_counts = Counter(row["label"] for group in groups for row in group)
    quota = {label: max(size // 2, size - label_counts[not label]) if fill else size // 2 for label in (True, False)}
    rows, unused_groups = [], []
    for group in groups:
        sampled_count = 0
        for row in sorted(group, key=lambda row: -quota[row["label"]]):
            if quota[row["label"]] and sampled_count != max_per_group:
                quota[row["label"]] -= 1
                sampled_count += 1
                rows.append(row)
        if not sampled_count:
            unused_groups.append(group)
    return rows, unused_groups
