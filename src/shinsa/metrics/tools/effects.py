"""Whether a tool changes state, and whether a call failed, as far as code can prove it."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import msgspec

from shinsa.core import ToolCall
from shinsa.text.tokens import fold_case_and_width

ToolKind = Literal["read", "write", "unknown"]

_READ_VERBS = "get|fetch|retrieve|find|search|lookup|look_up|list|read|query|describe|calculate|compare|think"
_WRITE_VERBS = (
    "create|update|delete|remove|insert|modify|edit|set|save|write|cancel|send|submit|approve|reject|assign|register"
    "|reserve|reschedule|revoke|withdraw|escalate|pay|buy|publish|upload|rename|replace|enable|disable"
)
_READ_NAME = re.compile(
    rf"(?:{_READ_VERBS}|check(?!_(?:in|out|off)(?:_|$))(?=_))(?:_.*)?|.*_(?:search|lookup)|.*(?:検索|取得|照会|一覧)"
)
# The second group of verbs are also nouns (`exchange_rate`, `book_reviews`), so they count only with these objects.
_WRITE_NAME = re.compile(
    rf"(?:{_WRITE_VERBS})(?:_.*)?|book|.*(?:作成|登録|更新|変更|削除|取消|送信)"
    r"|(?:add|book|exchange|issue|place|refund|return|schedule|transfer)_(?:.*_)?"
    r"(?:appointment|cart|flight|funds|hotel|items?|meeting|money|order|refund|reservation|room|seat|table|ticket"
    r"|trip)"
)
_NOT_ONLY_READ = re.compile(rf"(?:^|_)(?:and|or|then|add|for_sale|{_WRITE_VERBS})(?:_|$)|して")
_NOT_ONLY_WRITE = re.compile(rf"_(?:{_READ_VERBS}|history|policy|preview|fees?)$")
_HANDOFF_NAME = re.compile(
    r"(transfer|handoff|hand_off)_(back_)?to_(\w+_)?(agent|human)s?|exit_loop|set_model_response|final_answer"
    r"|(pre)?load_(memory|artifacts|web_page)"
)
_NAMESPACE = re.compile(r"__|[.:/]|_\d+_(?=[A-Z])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")


def is_handoff(name: str) -> bool:
    """Whether the tool is a framework's own, which only steers the conversation."""
    return bool(_HANDOFF_NAME.fullmatch(_to_snake_case(name)))


@lru_cache(maxsize=4096)
def classify_tool(name: str, read_only: bool | None = None) -> ToolKind:
    """Returns the kind that the `read_only` hint gives, else the one that `name` gives if it is unambiguous."""
    if read_only is not None:
        return "read" if read_only else "write"
    local_name = _to_snake_case(_NAMESPACE.split(name)[-1])
    if is_handoff(name) or (_READ_NAME.fullmatch(local_name) and not _NOT_ONLY_READ.search(local_name)):
        return "read"
    if _WRITE_NAME.fullmatch(local_name) and not _NOT_ONLY_WRITE.search(local_name):
        return "write"
    return "unknown"


def _to_snake_case(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


_ERROR_MESSAGE = re.compile(
    r"""\W*(?:
        (?:\w*(?:error|exception)|failed|failure|エラー|失敗)(?:\s?\d{3})?\s*(?:[:\]】(!。]|-\s|\.?$)
      | error\ (?:executing|calling|while|occurred|in\b) | an?\ (?:\w+\ )?error\ (?:has\ )?occurred
      | failed\ to\b | traceback\ \( | [a-z]+\ failed(?:[:.]|$) | エラーが発生
      | (?:(?!ました)[^。\n]){0,60}(?:失敗しました|できませんでした)
    )""",
    re.VERBOSE,
)
_POSSIBLE_REFUSAL = re.compile(
    r"\b(?:cannot|can't|could not|couldn't|unable|sorry|failed|denied|declined|rejected|refused|invalid|unavailable"
    r"|insufficient|sold out|not (?:found|allowed|available|possible|eligible))\b"
    r"|できません|失敗|不可|却下|拒否|満[席室]"
)
_WRAPPER_KEYS = ("result", "output", "response", "content", "message", "結果")
_CODE_KEYS = ("status", "status_code", "statusCode")
_STATUS_KEYS = ("status", "result", "outcome", "ステータス", "結果")
_ERROR_KEYS = ("error", "errors", "error_message", "isError", "is_error", "エラー")
_ERROR_STATUSES = {"error", "failed", "failure", "fail", "ng", "エラー", "失敗"}
_SUCCESS_STATUSES = {"success", "succeeded", "ok", "confirmed", "completed", "成功", "完了"}

_Outcome = Literal["error", "possible_error", "no_error"]


def has_failed(call: ToolCall) -> bool:
    """Whether the call raised, or its result is an error in a conventional form. A call with no result did not fail."""
    return call.error is not None or _classify_result(call.result, call.args) == "error"


def may_have_failed(call: ToolCall) -> bool:
    """Whether the result has the wording of a refusal, so that code can prove neither success nor failure."""
    return call.error is None and _classify_result(call.result, call.args) == "possible_error"


def _classify_result(result: Any, args: dict[str, Any]) -> _Outcome:
    if isinstance(result, str) and result.lstrip().startswith("{"):
        with suppress(msgspec.DecodeError, RecursionError):
            result = msgspec.json.decode(result)
    if isinstance(result, dict):
        return _classify_object(result, args)
    text = fold_case_and_width(result[:200]) if isinstance(result, str) else ""
    if _ERROR_MESSAGE.match(text):
        return "error"
    return "possible_error" if _POSSIBLE_REFUSAL.search(text) else "no_error"


def _classify_object(result: dict[str, Any], args: dict[str, Any]) -> _Outcome:
    # A status that the call itself set, as in update_job(status="failed"), says nothing about the call.
    values = [result[key] for key in _STATUS_KEYS if key in result and result[key] not in args.values()]
    statuses = {fold_case_and_width(value) for value in values if isinstance(value, str)}
    flags = [result[key] for key in ("success", "ok") if isinstance(result.get(key), bool)]
    if any(flags) or statuses & _SUCCESS_STATUSES:
        return "no_error"
    if flags or statuses & _ERROR_STATUSES or any(result.get(key) in range(400, 600) for key in _CODE_KEYS):
        return "error"
    if any(error and error not in ("none", "None", "null", "なし") for error in map(result.get, _ERROR_KEYS)):
        return "error"
    if len(result) == 1 and (key := next(iter(result))) in _WRAPPER_KEYS:
        return _classify_result(result[key], args)
    return "possible_error" if any(_POSSIBLE_REFUSAL.search(status[:200]) for status in statuses) else "no_error"
