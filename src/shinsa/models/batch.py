"""Writes requests as OpenAI Batch input files, and reads the result files."""

import codecs
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from shinsa.core import InputError, Message, ModelSpec, Record, Usage, to_json
from shinsa.core.output_guard import check_input
from shinsa.models.endpoints import resolve_endpoint
from shinsa.models.images import tile_images
from shinsa.models.limits.failures import Failure, FailureKind, classify_response, extract_error_message
from shinsa.models.prompt import Prompt
from shinsa.models.providers.base import ProviderCall, get_served_model
from shinsa.models.providers.openai import OpenAI, get_prompt_text, read_completion
from shinsa.models.settings import GenerationSettings
from shinsa.models.tokens import IMAGE_TOKENS, estimate_text_tokens

MAX_LINES = 50_000
MAX_BYTES = 200_000_000
"""OpenAI's limits on one input file."""


class BatchResult(Record):
    """One line of a batch output or error file."""

    line: int
    custom_id: str
    """Empty if the line is malformed."""
    samples: list[str] = []
    usage: Usage | None = None
    error: str | None = None
    """Set exactly when there is no sample."""
    served_model: str | None = None
    is_truncated: bool = False
    is_permanent: bool = False
    """True if the same request would fail again."""


def build_batch_line(
    custom_id: str, spec: ModelSpec, prompt: Prompt, samples: int, max_output_tokens: int | None = None
) -> dict[str, Any]:
    """Returns a request line with the body of a live OpenAI-compatible call. Needs no API key or known provider."""
    provider = OpenAI(resolve_endpoint(spec), GenerationSettings.from_spec(spec))
    provider.omit_unsupported_sampling()
    prompt = tile_images(prompt, spec.max_images) if spec.max_images else prompt
    max_output_tokens = max_output_tokens or provider.settings.max_output_tokens
    body = provider.build_body(ProviderCall(prompt, samples, max_output_tokens=max_output_tokens))
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


@dataclass
class BatchFile:
    """A batch input file and the size of its content."""

    path: Path
    line_count: int = 0
    byte_count: int = 0
    token_count: int = 0
    """The estimated input tokens, which providers limit for all the queued batches of a model."""


def write_batch(
    directory: Path, stem: str, lines: Iterable[dict[str, Any]], max_tokens: int | None = None
) -> list[BatchFile]:
    """Writes `STEM.jsonl`, `STEM-2.jsonl` and so on, each for one model and within the limits. Replaces no file."""
    batch_files: list[BatchFile] = []
    open_files: dict[str, tuple[BatchFile, BinaryIO]] = {}
    try:
        with ExitStack() as stack:
            for line in lines:
                data, token_count = msgspec.json.encode(line) + b"\n", _estimate_input_tokens(line["body"])
                model = line["body"]["model"]
                if model not in open_files or not _has_capacity(
                    open_files[model][0], len(data), token_count, max_tokens
                ):
                    directory.mkdir(parents=True, exist_ok=True)
                    name = f"{stem}-{len(batch_files) + 1}.jsonl" if batch_files else f"{stem}.jsonl"
                    if model in open_files:
                        open_files[model][1].close()
                    batch_files.append(BatchFile(directory / name))
                    open_files[model] = batch_files[-1], stack.enter_context((directory / name).open("xb"))
                batch_file, file = open_files[model]
                batch_file.byte_count += file.write(data)
                batch_file.line_count += 1
                batch_file.token_count += token_count
    except OSError as error:
        raise InputError(
            Message(t"{error.filename or directory}: cannot write the batch file: {error.strerror}.")
        ) from None
    return batch_files


def _has_capacity(batch_file: BatchFile, byte_count: int, token_count: int, max_tokens: int | None) -> bool:
    return (
        batch_file.line_count < MAX_LINES
        and batch_file.byte_count + byte_count <= MAX_BYTES
        and (max_tokens is None or batch_file.token_count + token_count <= max_tokens)
    )


def _estimate_input_tokens(body: dict[str, Any]) -> int:
    parts = [
        part for message in body["messages"] if isinstance(message["content"], list) for part in message["content"]
    ]
    text = get_prompt_text(body) + to_json(body.get("response_format", ""))
    return estimate_text_tokens(text) + IMAGE_TOKENS * sum(part["type"] != "text" for part in parts)


def read_batch_results(path: Path | str) -> Iterator[BatchResult]:
    """Reads the output and error files of OpenAI and `vllm run-batch`. A malformed line has `error` set."""
    check_input(path)
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(Message(t"{path}: cannot be read: {error.strerror}.")) from None
    with file:
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise InputError(Message(t"{path}: the file is encoded in UTF-16. Save it as UTF-8."))
        for line_number, line in enumerate(file, 1):
            if line.strip():
                yield _parse_result(line_number, line)


def _parse_result(line_number: int, line: bytes) -> BatchResult:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        return BatchResult(line_number, "", error=Message(t"the line is not JSON: {getattr(error, 'msg', error)}"))
    if not isinstance(row, dict) or not isinstance(custom_id := row.get("custom_id"), str):
        return BatchResult(line_number, "", error=Message("the line has no custom_id"))
    if "response" not in row and "method" in row:
        return BatchResult(line_number, "", error=Message("the line is a request, not a result"))
    try:
        return _read_response(line_number, custom_id, row)
    except Failure as failure:
        return BatchResult(line_number, custom_id, error=str(failure))
    except AttributeError, LookupError, TypeError, ValueError:
        return BatchResult(line_number, custom_id, error=Message("the line has no chat completion in response.body"))


def _read_response(line_number: int, custom_id: str, row: dict[str, Any]) -> BatchResult:
    response = row.get("response") or {}
    body = response.get("body") or {}
    status = response.get("status_code") or 200
    result = BatchResult(line_number, custom_id)
    if (error := row.get("error") or body.get("error")) or status != 200:
        details = json.dumps(error or body)
        result.error = ("" if status == 200 else Message(t"HTTP {status}: ")) + extract_error_message(details)[:600]
        # FATAL errors, such as a wrong key or no credit, are not caused by the request.
        permanent_kinds = (FailureKind.INVALID_REQUEST, FailureKind.REQUEST_TOO_LARGE)
        result.is_permanent = classify_response(status, details).kind in permanent_kinds
        return result
    raw_reply = read_completion(body)
    result.samples, result.usage, result.served_model = raw_reply.samples, raw_reply.usage, get_served_model(body)
    if raw_reply.samples:
        return result
    result.is_permanent, result.is_truncated = bool(raw_reply.blocked), bool(raw_reply.truncated)
    if raw_reply.blocked:
        result.error = Message(t"the reply was blocked: {raw_reply.blocked}")
    else:
        result.error = (
            Message("the reply reached the output token limit")
            if raw_reply.truncated
            else Message("the reply is empty")
        )
    return result
