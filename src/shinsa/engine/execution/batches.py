"""Exports a run's pending judge requests as batch files, and imports their results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal

from shinsa.core import InputError, Message, RunRecord, join_messages
from shinsa.judge.sampler import MAX_ATTEMPTS
from shinsa.models.batch import BatchResult, read_batch_results, write_batch
from shinsa.models.cost import split_spend
from shinsa.models.pool import ModelPool
from shinsa.models.replies import parse_json
from shinsa.models.settings import GenerationSettings
from shinsa.models.tokens import compute_next_token_limit
from shinsa.store import Store
from shinsa.store.evaluation.judge_cache import BatchLine

MAX_LISTED_ITEMS = 5
DEFAULT_OUTPUT_TOKENS = 4096
"""The assumed length of a truncated reply that reports no usage."""
NOT_JSON = Message("the reply is not a JSON object")

type PendingRequests = Mapping[str, tuple[BatchLine, dict[str, Any]]]
"""By `custom_id`, the stored record of a request and its line in the batch file."""


def write_pending_requests(store: Store, run: RunRecord, directory: Path, pending: PendingRequests) -> str:
    """Writes the run's next batch files, and returns instructions for the user."""
    return export_batch_round(store, run.id, directory, pending, command="resume")[1]


def export_batch_round(
    store: Store, run_id: str, directory: Path, pending: PendingRequests, command: Literal["resume", "align"]
) -> tuple[list[Path], str]:
    """Writes the next round's batch files. Returns their paths, and instructions to continue with `command`."""
    lines = [line for line, _ in pending.values()]
    store.judge_cache.save_batch_lines(run_id, lines)
    prefix = f"{run_id}-{'round' if command == 'resume' else command}"
    round_number = next(number for number in count(1) if not any(directory.glob(f"{prefix}{number}[.-]*")))
    max_tokens = min(filter(None, (line.model.max_batch_tokens for line in lines)), default=None)
    files = write_batch(directory, f"{prefix}{round_number}", (pending[key][1] for key in sorted(pending)), max_tokens)
    descriptions = join_messages(
        ", ", (Message(t"{file.path} (about {file.token_count:,} input tokens)") for file in files)
    )
    return [file.path for file in files], (
        Message(
            t"{len(pending)} judge request(s) are waiting in {descriptions}. Submit them to a batch service, then run: "
            t"shinsa {command} {run_id} --batch-results FILE"
        )
    )


def store_batch_results(store: Store, run: RunRecord, paths: Sequence[Path]) -> list[str]:
    """Stores every usable result in `paths`, and returns a note for each kind of unusable line."""
    lines = store.judge_cache.get_batch_lines(run.id)
    models = ModelPool()
    if not paths:
        return []
    if not lines:
        raise InputError(Message(t"Run {run.id} wrote no batch file, so it accepts no batch results."))
    problems: dict[str, list[str]] = defaultdict(list)
    seen_ids: set[str] = set()
    for path in paths:
        for result in read_batch_results(path):
            location = Message(t"{path.name} line {result.line}")
            line = lines.get(result.custom_id)
            if not result.custom_id:
                problems[Message("could not be read")].append(Message(t"{location} ({result.error})"))
            elif line is None:
                problems[Message("have a custom_id that is not in this run")].append(location)
            elif line.answered:
                problems[Message("are duplicates, and the first result is kept")].append(location)
            else:
                _store_result(store, run, models, line, result, is_duplicate=result.custom_id in seen_ids)
                if not line.answered:
                    problem = (
                        Message("failed, and are not retried")
                        if line.error
                        else Message("failed, and are exported again")
                    )
                    problems[problem].append(Message(t"{location} ({result.error or NOT_JSON})"))
            seen_ids.add(result.custom_id)
    run.spend = store.runs.get_spend(run.id)
    notes: list[str] = [
        Message(t"{len(locations)} line(s) {problem}: {_format_truncated_list(locations)}.")
        for problem, locations in problems.items()
    ]
    if missing := [key for key, line in lines.items() if not (line.answered or line.error or key in seen_ids)]:
        missing_ids = _format_truncated_list(missing)
        notes.append(
            Message(t"{len(missing)} request(s) are missing from the results, and are exported again: {missing_ids}.")
        )
    return notes


def _store_result(
    store: Store, run: RunRecord, models: ModelPool, line: BatchLine, result: BatchResult, *, is_duplicate: bool
) -> None:
    if result.samples or result.usage:
        # The batch provider and its discount are unknown, so only a price that the user set is used.
        cost = models.get(line.model).compute_cost(result.usage) if line.model.price else None
        spend = split_spend(line.model.name, result.usage, cost, line.purposes, result.served_model)
        store.runs.add_spend(run.id, spend)
    if replies := [sample for sample in result.samples if isinstance(parse_json(sample), dict)]:
        store.judge_cache.save_batch_votes(line, replies, result.served_model)
        line.answered, line.error = True, None
    elif not is_duplicate:
        _record_failure(line, result)
    store.judge_cache.save_batch_lines(run.id, [line])


def _record_failure(line: BatchLine, result: BatchResult) -> None:
    """Raises the line's output token limit after truncation, and sets its `error` if it must not be exported again."""
    line.failure_count += 1
    if result.is_truncated:
        configured_limit = GenerationSettings.from_spec(line.model).max_output_tokens
        output_tokens = result.usage.output if result.usage else DEFAULT_OUTPUT_TOKENS
        line.max_output_tokens = compute_next_token_limit(line.max_output_tokens, configured_limit, output_tokens)
    if result.is_permanent or line.failure_count >= MAX_ATTEMPTS:
        line.error = (result.error or NOT_JSON).rstrip(".")


def _format_truncated_list(items: Sequence[str]) -> str:
    return join_messages(", ", items[:MAX_LISTED_ITEMS]) + (
        Message(", and more") if len(items) > MAX_LISTED_ITEMS else ""
    )
