"""Maps a table's column names to canonical names."""

from collections.abc import Iterable, Sequence
from typing import Any

from shinsa.core import InputError, Message, join_messages
from shinsa.formats.tables.cells import is_blank
from shinsa.formats.tables.spreadsheets import normalize_column_name

_ALIASES = {
    "prompt": "question input query prompts user_input user_query user_message user_prompt"
    " 質問 質問文 質問内容 入力 プロンプト 問題 問い合わせ 問い合わせ内容",
    "response": "answer output responses prediction completion actual actual_output generated_answer model_answer"
    " model_output final_response 回答 回答文 回答内容 応答 出力 返答",
    "reference": "expected references ground_truth ground_truths expected_output expected_answer expected_response"
    " reference_answer correct_answer gold gold_answer ideal 正解 正答 模範解答 模範回答 期待値 期待する回答"
    " 期待される回答 期待回答 想定回答 参照回答",
    "id": "case_id eval_id eval_case_id test_id custom_id ケースid",
    "context": "contexts retrieved_contexts retrieval_context コンテキスト 文脈 参考資料 参照文書",
    "messages": "conversation conversations contents",
    "request": "",
    "reference_trajectory": "expected_calls expected_tool_calls expected_tool_use expected_trajectory",
    "predicted_trajectory": "tool_calls",
    "tags": "tag タグ",
    "instruction": "system_instruction developer_instruction system_prompt instructions 指示 システムプロンプト",
    "tools": "tool_declarations",
    "rubrics": "rubric 評価基準",
    "error": "エラー",
    "conversation_history": "history chat_history 会話履歴",
    "session_inputs": "session_input",
    **dict.fromkeys(("steps", "reference_steps", "tool_stubs", "final_session_state", "rubric_groups"), ""),
    **dict.fromkeys(("intermediate_events", "agent_data", "agents", "previous_turns", "run_details"), ""),
    **dict.fromkeys(("starting_prompt", "conversation_plan", "user_persona", "latency_in_seconds"), ""),
}
_MEDIA_NAMES = (
    "media video videos image images audio video_path image_path audio_path video_url image_url 動画 画像 音声"
)
MEDIA_COLUMNS = tuple(_MEDIA_NAMES.split())
RESPONSE_MEDIA_COLUMNS = ("response_media", "response_image", "response_video", "response_audio")

CANONICAL_NAMES = {name: name for name in (*_ALIASES, *MEDIA_COLUMNS, *RESPONSE_MEDIA_COLUMNS)}
CANONICAL_NAMES |= {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}

# Real words that are one edit away from a canonical column name.
_NOT_TYPOS = ("agent", "content", "contest", "deference", "preference", "message", "requests")
_LONG_NAMES = [name for name in _ALIASES if len(name) > 5]
_MAIN_COLUMNS = ("prompt", "response", "reference")
_UNAMBIGUOUS_RESPONSE_NAMES = (
    "actual",
    "actual_output",
    "prediction",
    "generated_answer",
    "model_output",
    "final_response",
)
"""Other aliases, such as `answer`, may hold the reference, so they never replace an empty `response`."""


class ColumnMapping:
    """Maps the column names of one table to canonical names.

    Of several columns with one meaning, the canonical name is preferred. The others can fill its empty cells.
    """

    def __init__(
        self, names: Iterable[str], rows: Sequence[dict[str, Any]], source: str, *, typed: bool, for_agent: bool
    ) -> None:
        self._typed = typed
        keys = {name: normalize_column_name(name) for name in names}
        self.mapping, self._fallbacks = _map_columns(keys, rows, source)
        if for_agent:
            # An `answer` column may hold the reference, and the agent's response would overwrite it.
            self.mapping = {
                name: target for name, target in self.mapping.items() if target != "response" or keys[name] == target
            }
            self._fallbacks = {name: target for name, target in self._fallbacks.items() if target != "response"}
        self._typos = {
            name: intended
            for name, key in keys.items()
            if key not in CANONICAL_NAMES and (intended := _find_intended_name(key))
        }
        self.notes = _build_warnings(keys, self.mapping | self._fallbacks, source)

    def split_row(self, row: dict[str, Any], location: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the recognized cells under their canonical names, and the extra cells.

        Blank cells are omitted, except `response`, where an empty string is a valid answer.
        """
        cells: dict[str, Any] = {}
        extra_cells = {}
        for name, value in row.items():
            if (canonical := self.mapping.get(name)) is None:
                if not is_blank(value) or (self._typed and value is not None):
                    extra_cells[name] = value
            elif canonical == "response" or not is_blank(value):
                if not is_blank(cells.get(canonical)):
                    raise InputError(Message(t"{location}: two columns are named {canonical!r}: {', '.join(row)}."))
                cells[canonical] = value
        for name, canonical in self._fallbacks.items():
            if _is_empty(cells.get(canonical), canonical) and not _is_empty(row.get(name), canonical):
                cells[canonical] = extra_cells.pop(name)
        for name, intended in self._typos.items():
            if name in extra_cells and intended not in cells:
                raise InputError(
                    Message(
                        t"{location}: unknown column {name!r}. Did you mean {intended!r}? If not, give it another name."
                    )
                )
        return cells, extra_cells


def _is_empty(value: Any, canonical: str) -> bool:
    """An empty list is a value, such as "no calls", except as the context."""
    return is_blank(value) or (canonical == "context" and value in ([], "[]"))


def _map_columns(
    keys: dict[str, str], rows: Sequence[dict[str, Any]], source: str
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the canonical name of each preferred column, and of each fallback for its empty cells."""

    def has_conflict(aliases: Sequence[str], canonical: str) -> bool:
        names = [name for name, key in keys.items() if key in aliases]
        filled_cells = ([row[name] for name in names if not _is_empty(row.get(name), canonical)] for row in rows)
        return any(value != values[0] for values in filled_cells for value in values[1:])

    candidates: dict[str, list[str]] = {}
    for key in dict.fromkeys(keys.values()):
        if key in CANONICAL_NAMES:
            candidates.setdefault(CANONICAL_NAMES[key], []).append(key)
    selected: dict[str, str] = {}
    fallbacks: dict[str, str] = {}
    for canonical, aliases in candidates.items():
        if canonical == "instruction" and canonical in aliases and len(aliases) > 1 and "prompt" not in candidates:
            selected[canonical] = "prompt"  # with a system prompt column, `instruction` is the user's message
            aliases.remove(canonical)
        preferred = min(aliases, key=lambda alias: (alias != canonical, alias not in _UNAMBIGUOUS_RESPONSE_NAMES))
        others = [alias for alias in aliases if alias != preferred]
        mergeable = [
            alias
            for alias in others
            if (canonical != "response" or alias in _UNAMBIGUOUS_RESPONSE_NAMES)
            # Columns that disagree in any row have different meanings, but any documents can serve as context.
            and (preferred == "context" or not has_conflict(aliases, canonical))
        ]
        if preferred != canonical and mergeable != others:
            alias_list = " and ".join(map(repr, aliases))
            raise InputError(
                Message(t"{source}: {alias_list} could each be the {canonical}. Rename the right one to {canonical!r}.")
            )
        selected[preferred] = canonical
        fallbacks |= dict.fromkeys(mergeable, canonical)
    return (
        {name: selected[key] for name, key in keys.items() if key in selected},
        {name: fallbacks[key] for name, key in keys.items() if key in fallbacks},
    )


def _find_intended_name(key: str) -> str | None:
    if key in _NOT_TYPOS or key[-1:].isdigit() or not key.isascii():
        return None
    from rapidfuzz.distance import OSA

    return next((name for name in _LONG_NAMES if OSA.distance(key, name, score_cutoff=1) <= 1), None)


def _build_warnings(keys: dict[str, str], mapping: dict[str, str], source: str) -> list[str]:
    """Returns a warning for each alias of a main column, and for each ignored column that resembles one."""
    notes: list[str] = []
    if inferred := [
        Message(t"{name!r} as the {target}")
        for name, target in mapping.items()
        if target in _MAIN_COLUMNS and keys[name] != target
    ]:
        notes.append(Message(t"{source}: read {join_messages(', ', inferred)}."))
    missing = [name for name in (*_MAIN_COLUMNS, "context") if name not in mapping.values()]
    for name, key in keys.items():
        if name in mapping:
            continue
        if CANONICAL_NAMES.get(key) == "response" and "reference" in missing:
            notes.append(
                Message(t"{source}: {name!r} is not read. If it contains the expected answer, rename it 'reference'.")
            )
        elif intended := next((main for main in missing if _resembles_column(key, main)), None):
            notes.append(
                Message(t"{source}: {name!r} is not read. If it contains the {intended}, rename it {intended!r}.")
            )
    return notes


def _resembles_column(key: str, name: str) -> bool:
    from rapidfuzz.distance import OSA

    aliases = [alias for alias, canonical in CANONICAL_NAMES.items() if canonical == name]
    if key.startswith((*(f"{alias}_" for alias in aliases), *(alias for alias in aliases if not alias.isascii()))):
        return not key.endswith(("_id", "_tokens"))
    if key in _NOT_TYPOS:
        return False
    is_near = any(OSA.distance(key, alias, score_cutoff=1) <= 1 for alias in aliases if len(alias) > 4)
    return is_near or key.rstrip("_0123456789") in aliases or OSA.distance(key, name, score_cutoff=2) <= 2
