"""Reads and writes timed steps, given as a list, as JSON text or inside an agent's response."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from shinsa.core import Case, Hand, InputError, Media, Message, Step, split_reasoning, suggest_name
from shinsa.core.steps import UNKNOWN, StepFormat
from shinsa.formats.fields import expect_type
from shinsa.formats.tables.cells import as_text, is_blank, parse_structure
from shinsa.formats.tables.spreadsheets import normalize_column_name

MAX_STEPS = 10_000

_FIELD_ALIASES = {
    "start": "start start_time start_timestamp begin begin_time 開始 開始時刻 開始時間 開始秒 開始位置",
    "end": "end end_time end_timestamp finish stop 終了 終了時刻 終了時間 終了秒 終了位置",
    "range": "time_in_video time_range time timestamp timestamps 時間 時刻 時間帯 区間",
    "duration": "duration 所要時間 作業時間",
    "title": "title name text instruction タイトル 作業名 手順 work_step step_title step_name step task operation label"
    " annotation 手順名 工程名 作業手順 作業 要素作業 工程 ステップ ラベル",
    "description": "description detail details 説明 詳細 作業内容 how_to_do_it step_description 内容",
    "hand": "hand hands hand_used 手 使用する手 使う手 使用手",
    "action": "action verb 動作",
    "object": "object 対象 対象物",
}
_FIELDS_BY_ALIAS = {
    alias: (name, rank) for name, aliases in _FIELD_ALIASES.items() for rank, alias in enumerate(aliases.split())
}
FIELD_NAMES = ("start", "end", "title", "description", "hand", "action", "object")
_TIME_FIELDS = ("start", "end", "range", "duration")
_SUPERSEDED_FIELDS = {"start": "range", "end": "duration"}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "seconds", "秒", "ss.msec"), 1.0),
    **dict.fromkeys(("ms", "msec", "milliseconds", "ミリ秒"), 0.001),
    **dict.fromkeys(("min", "minutes", "分"), 60.0),
}
_UNIT_SUFFIX = re.compile(r"(.+?)_?[(\[]_?(.+?)_?[)\]]|(.+)_([^_]+)")
_NUMBERING_KEY = re.compile(
    r"#|no\.?|id|index|order|seq|(step_?)?(no\.?|num|number|id|index)|(手順|工程|作業)?(番号|no\.?)|順番?"
)
_ORDINAL_KEYS = ("step", "手順", "工程", "ステップ")
"""Each holds either a step's number or its title."""
_GENERATED_KEYS = ("review", "to_review", "要確認", "key_frame", "画像")
"""Shinsa's manuals add these, and they are not part of a step."""
_UNKNOWN_ALIASES = (UNKNOWN, "unclear", "not visible", "n/a", "?", "不明", "わからない", "見えない")
_HAND_ALIASES: dict[Hand, tuple[str, ...]] = {
    "left": ("left", "l", "左", "左手", "ひだりて"),
    "right": ("right", "r", "右", "右手", "みぎて"),
    "both": ("both", "two", "left and right", "right and left", "両", "両手", "両方", "左右", "りょうて"),
    "unknown": (*_UNKNOWN_ALIASES, "", "none", "-", "なし"),
}
_HANDS_BY_ALIAS = {name: hand for hand, names in _HAND_ALIASES.items() for name in names}

_NUMBER = r"\d{1,9}(?:\.\d+)?(?:e[+-]?0?\d)?"
_CLOCK_TIME = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]?\d(?:\.\d+)?)(?:s|sec|秒)?")
# `1,500` alone is not matched, because its comma may separate thousands.
_FRACTION = re.compile(r"(?<=:\d\d)[,:](?=\d{3}s?$)|,(?=\d\d?s?$)")
_RANGE_SEPARATOR = re.compile(r"-->|->|[-–—−~〜→]|to|から")
_UNIT_TIME = re.compile(
    rf"(?:({_NUMBER})(?:h|時間))?(?:({_NUMBER})(?:min|m|分))?(?:({_NUMBER})(?:seconds?|sec|s|秒)?)?"
)
_FENCE = re.compile(r"^ *```", re.MULTILINE)
_LIST_START = re.compile(r"\{\s*[\"']|\[\s*[{\]]")


def has_steps(case: Case) -> bool:
    """Returns whether `case` is a video-step case. A `steps` column counts only with a video: the name is common."""
    return "reference_steps" in case.columns or ("steps" in case.columns and get_video(case) is not None)


def get_video(case: Case) -> Media | None:
    """Returns the last video in the user's messages, or None."""
    videos = [media for turn in (*case.history, *case.turns) for media in turn.media if media.is_video]
    return videos[-1] if videos else None


def read_steps(value: Any, location: str, step_format: StepFormat | None = None) -> list[Step]:
    """Reads a list of steps, preserving their order. In an object, it is `steps` or the only list of timed objects.

    A string may have reasoning, prose or a code fence around its JSON. `step_format` overrides the detection of the
    list and of the field names.
    """
    if isinstance(value, str):
        value = parse_structure(_extract_json(split_reasoning(value)[1], location), location)
    field_names = step_format.fields if step_format else {}
    if step_format and step_format.path:
        value = _resolve_path(value, step_format.path, location)
    else:
        value = _find_step_list(value, field_names, location)
    if not isinstance(value, list | tuple):
        raise InputError(
            Message(t'{location}: must be a list of steps, such as [{{"start": 0, "end": 2.5, "title": "..."}}].')
        )
    if len(value) > MAX_STEPS:
        raise InputError(Message(t"{location}: has {len(value):,} steps; the limit is {MAX_STEPS:,}."))
    return [
        item if isinstance(item, Step) else read_step(item, Message(t"{location}: step {number}"), field_names)
        for number, item in enumerate(value, 1)
    ]


def write_steps(steps: Iterable[Step]) -> list[dict[str, Any]]:
    """Returns JSON values with every field, which `read_steps` reads back."""
    return [{name: getattr(step, name) for name in FIELD_NAMES} | step.extra for step in steps]


def format_extra_fields(step: Step) -> dict[str, str]:
    """Returns the values of `step.extra` as display text."""
    return {
        name: ", ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        for name, value in step.extra.items()
    }


def get_field_name(key: str) -> str | None:
    """Returns the step field that a JSON key or column header names, such as `start` for `開始 (秒)`."""
    return match[0] if (match := _match_field(key)) else None


def has_time_range(item: Mapping[Any, Any]) -> bool:
    """Returns whether `item` has keys for a start and an end or duration, or one value with both times."""
    names = {key: get_field_name(str(key)) for key in item}
    if "start" in names.values() and not {"end", "duration"}.isdisjoint(names.values()):
        return True
    return any(name == "range" and _split_range(item[key]) for key, name in names.items())


def read_time(value: Any, location: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e9:
        return float(value)
    text = _FRACTION.sub(".", _normalize_text(value).replace(" ", "")) if isinstance(value, str) else ""
    if text and (match := _CLOCK_TIME.fullmatch(text) or _UNIT_TIME.fullmatch(text)):
        return math.fsum(float(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True))
    raise InputError(Message(t"{location}: must be seconds from the start, or mm:ss, not {str(value)[:40]!r}."))


def parse_hand(value: Any) -> Hand | None:
    return _HANDS_BY_ALIAS.get(_normalize_hand(value))


def _normalize_hand(value: Any) -> str:
    return re.sub(r"[ _-]?hands?$", "", _normalize_text(as_text(value)))


def read_hand(value: Any, location: str) -> Hand:
    if (name := _normalize_hand(value)) not in _HANDS_BY_ALIAS:
        raise InputError(
            Message(t"{location}: unknown hand {as_text(value)[:40]!r}.{suggest_name(name, _HAND_ALIASES)}")
        )
    return _HANDS_BY_ALIAS[name]


def _extract_json(text: str, location: str) -> str:
    fenced = next((block for block in _FENCE.split(text)[1::2] if _LIST_START.search(block)), text)
    if not (json_start := _LIST_START.search(fenced)):
        raise InputError(Message(t"{location}: holds no list of steps in JSON: {text.strip()[:60]!r}."))
    end = fenced.rfind("}" if json_start[0][0] == "{" else "]")
    return fenced[json_start.start() : end + 1 if end > json_start.start() else None]


def _resolve_path(value: Any, path: str, location: str) -> Any:
    for key in path.removeprefix("$").replace("[", ".").replace("]", "").strip(".").split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif key:
            raise InputError(Message(t"{location}: has no {key!r}, which the path {path!r} requires."))
    return value


def _find_step_list(value: Any, field_names: Mapping[str, str], location: str) -> Any:
    """Returns the list of steps in `value`, or `value` itself if it contains none."""
    steps = value.get("steps", value.get("手順")) if isinstance(value, dict) else None
    if isinstance(steps, list | tuple) and (not steps or any(_is_timed(item, field_names) for item in steps)):
        return steps
    candidates = dict(_iter_timed_lists(value, field_names, ""))
    if len(candidates) > 1:
        paths = ", ".join(list(candidates)[:5])
        raise InputError(
            Message(t"{location}: has several lists of timed objects: {paths}. Set step_format.path in the config.")
        )
    if candidates or not isinstance(value, dict):
        return next(iter(candidates.values()), value)
    lists = [item for item in value.values() if isinstance(item, list)]
    return value.get("steps", value.get("手順", lists[0] if len(lists) == 1 else value))


def _iter_timed_lists(value: Any, field_names: Mapping[str, str], path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and any(_is_timed(item, field_names) for item in value):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_timed_lists(item, field_names, f"{path}.{key}" if path else str(key))


def _is_timed(item: Any, field_names: Mapping[str, str]) -> bool:
    if not isinstance(item, dict):
        return isinstance(item, Step)
    return has_time_range(_rename_fields(item, field_names))


def _rename_fields(item: dict[Any, Any], field_names: Mapping[str, str]) -> dict[Any, Any]:
    """Renames the keys that `field_names` maps from step fields. A key that it displaces becomes an extra field."""
    if not field_names:
        return item
    renamed = {key: name for name, key in field_names.items() if key in item}
    return {renamed.get(key, f"{key}*" if key in renamed.values() else key): value for key, value in item.items()}


@lru_cache(maxsize=4096)
def _match_field(key: str) -> tuple[str, int, float] | None:
    """Returns the field that `key` names, the rank of that alias, and the seconds per unit of a time field."""
    key = normalize_column_name(key[:100])
    if key in _FIELDS_BY_ALIAS:
        return *_FIELDS_BY_ALIAS[key], 1.0
    if match := _UNIT_SUFFIX.fullmatch(key):
        alias, unit = filter(None, match.groups())
        name, rank = _FIELDS_BY_ALIAS.get(alias, ("", 0))
        if name in _TIME_FIELDS and (unit in _SECONDS_PER_UNIT or ":" in unit):
            return name, rank, _SECONDS_PER_UNIT.get(unit, 1.0)
    return None


def _is_metadata(key: str, value: Any) -> bool:
    key = normalize_column_name(key[:100])
    if key in _ORDINAL_KEYS:
        return as_text(value).strip().isdecimal()
    return key in _GENERATED_KEYS or bool(_NUMBERING_KEY.fullmatch(key))


def _split_range(value: Any) -> list[Any] | None:
    """Returns the start and the end of `0:01–0:05`, `[1, 5]` or `{"start": 1, "end": 5}`."""
    if isinstance(value, dict):
        value = [item for name in ("start", "end") for key, item in value.items() if get_field_name(str(key)) == name]
    parts = _RANGE_SEPARATOR.split(_normalize_text(value)) if isinstance(value, str) else value
    return parts if isinstance(parts, list) and len(parts) == 2 else None


def read_step(item: Any, location: str, field_names: Mapping[str, str] | None = None) -> Step:
    """Reads one object or table row. Keys that name no field of `Step` are kept in `Step.extra`."""
    provided = {
        str(key).strip(): value
        for key, value in _rename_fields(expect_type(item, dict, location), field_names or {}).items()
        if not (is_blank(value) or value in ([], {}) or _is_metadata(str(key), value))
    }
    matches = sorted((match[1], key, match[0], match[2]) for key in provided if (match := _match_field(key)))
    # With explicit times, a range or a duration is an extra field, such as a standard working time.
    superseded = {_SUPERSEDED_FIELDS.get(name) for _, _, name, _ in matches}
    matches = [candidate for candidate in matches if candidate[2] not in superseded]
    fields: dict[str, Any] = {}
    scales: dict[str, float] = {}
    extra = dict(provided)
    for _, key, name, scale in matches:
        if name not in fields and (name != "range" or _split_range(provided[key])):
            fields[name], scales[name] = extra.pop(key), scale
        elif name in fields and (name in _TIME_FIELDS or key in FIELD_NAMES):
            del extra[key]  # the same field in another unit or spelling
    if time_range := _split_range(fields.get("range")):
        fields["start"], fields["end"] = time_range
        scales["start"] = scales["end"] = scales["range"]
    if title := fields.get("title", fields.get("description", fields.get("action"))):
        fields["title"] = title
    end_name = "duration" if "duration" in fields and "end" not in fields else "end"
    for name in ("start", end_name, "title"):
        if name not in fields:
            raise InputError(
                Message(t"{location}: {name} is required. The step has: {', '.join(provided)[:120] or 'nothing'}.")
            )
    start, end = (_read_scaled_time(fields[name], scales[name], f"{location}: {name}") for name in ("start", end_name))
    if end_name == "duration":
        end = round(start + end, 6)
    if end < start:
        raise InputError(Message(t"{location}: ends at {end:g} s, before it starts at {start:g} s."))
    texts = {name: as_text(fields.get(name)).strip() for name in ("title", "description", "action", "object")}
    if _normalize_text(texts["object"]) in _UNKNOWN_ALIASES:
        texts["object"] = UNKNOWN
    return Step(start=start, end=end, hand=read_hand(fields.get("hand"), f"{location}: hand"), extra=extra, **texts)


def _read_scaled_time(value: Any, seconds_per_unit: float, location: str) -> float:
    """`seconds_per_unit` applies only to a plain number."""
    seconds = read_time(value, location)
    if seconds_per_unit == 1 or not re.fullmatch(_NUMBER, _normalize_text(as_text(value))):
        return seconds
    return round(seconds * seconds_per_unit, 6)


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()
