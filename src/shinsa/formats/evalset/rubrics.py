"""Reads and writes rubrics in ADK's, Vertex's and Shinsa's formats."""

import hashlib
import math
from collections.abc import Iterable
from typing import Any, cast

from shinsa.core import Importance, InputError, Message, Rubric
from shinsa.core.options import parse_choice
from shinsa.formats.fields import Fields, ObjectSchema, expect_type, omit_none

_RUBRIC = ObjectSchema(
    "id text rubric_id rubric_content content description type importance weight must_pass levels check gap group"
)
_ADK_CONTENT = ObjectSchema("text_property")
_VERTEX_CONTENT = ObjectSchema("property")
_VERTEX_PROPERTY = ObjectSchema("description")


def read_rubric(data: Any, location: str = "rubric") -> Rubric:
    """Reads a rubric object or string. A missing id defaults to a hash of the text, so it survives reordering."""
    if isinstance(data, Rubric):
        return data
    rubric = _RUBRIC.read({"text": data} if isinstance(data, str) else data, location)
    text = _read_text(rubric)
    raw_id = rubric.values.get("rubric_id", rubric.values.get("id"))
    weight = rubric.get("weight", float)
    if weight is not None and not (weight > 0 and math.isfinite(weight)):
        raise InputError(Message(t"{rubric.locate('weight')}: must be above 0, not {weight:g}."))
    return Rubric(
        id=hashlib.sha256(text.encode()).hexdigest()[:8] if raw_id in (None, "") else str(raw_id),
        text=text,
        description=rubric.get("description", str) or "",
        type=rubric.get("type", str) or None,
        group=rubric.get("group", str) or None,
        importance=_read_importance(rubric),
        weight=weight or 1.0,
        must_pass=bool(rubric.get("must_pass", bool)),
        levels=_read_levels(rubric),
        check=rubric.get("check", dict),
        gap=rubric.get("gap", str) or None,
    )


def read_rubrics(items: Iterable[tuple[Any, str]]) -> list[Rubric]:
    """Reads (rubric, location) pairs. Raises InputError if two rubrics have the same id, type and group."""
    rubrics_by_key: dict[tuple[str | None, ...], Rubric] = {}
    for data, location in items:
        rubric = read_rubric(data, location)
        if rubrics_by_key.setdefault(get_rubric_key(rubric), rubric) is not rubric:
            raise InputError(Message(t"{location}: the rubric id {rubric.id!r} is used twice."))
    return list(rubrics_by_key.values())


def get_rubric_key(rubric: Rubric) -> tuple[str | None, ...]:
    return rubric.id, rubric.type, rubric.group


def write_rubric(rubric: Rubric) -> dict[str, Any]:
    """Returns ADK's format, plus Shinsa's keys that have non-default values."""
    return write_adk_rubric(rubric) | omit_none(
        group=rubric.group,
        importance=rubric.importance,
        weight=None if rubric.weight == 1 else rubric.weight,
        must_pass=rubric.must_pass or None,
        levels={str(grade): meaning for grade, meaning in rubric.levels.items()} or None,
        check=rubric.check,
        gap=rubric.gap,
    )


def write_adk_rubric(rubric: Rubric) -> dict[str, Any]:
    """Returns only the keys that ADK accepts."""
    return omit_none(
        rubric_id=rubric.id,
        rubric_content={"text_property": rubric.text},
        description=rubric.description or None,
        type=rubric.type,
    )


def _read_text(rubric: Fields) -> str:
    content = rubric.values.get("rubric_content", rubric.values.get("content"))
    if content is None or isinstance(content, str):
        text = content or rubric.get("text", str)
    elif "rubric_content" in rubric:
        text = _ADK_CONTENT.read(content, rubric.locate("rubric_content")).get("text_property", str)
    else:
        wrapper = _VERTEX_CONTENT.read(content, rubric.locate("content"))
        text = _VERTEX_PROPERTY.read(wrapper.require("property", dict), wrapper.locate("property")).get(
            "description", str
        )
    if not text or not text.strip():
        raise InputError(
            Message(t"{rubric.location}: the rubric has no text. Give rubric_content.text_property, or text.")
        )
    return text


def _read_importance(rubric: Fields) -> Importance | None:
    value = rubric.get("importance", str)
    if not value or value.upper() == "IMPORTANCE_UNSPECIFIED":
        return None
    try:
        return cast(Importance, parse_choice(value, Importance))
    except ValueError as error:
        raise InputError(Message(t"{rubric.locate('importance')}: {error}")) from None


def _read_levels(rubric: Fields) -> dict[int, str]:
    levels = rubric.values.get("levels") or {}
    location = rubric.locate("levels")
    pairs = list(enumerate(levels, 1) if isinstance(levels, list) else expect_type(levels, dict, location).items())
    if len(pairs) == 1 or not all(str(grade).removeprefix("-").isdecimal() for grade, _ in pairs):
        raise InputError(
            Message(t'{location}: must describe two grades or more, as in {{"1": "rude", "5": "courteous"}}.')
        )
    return dict(sorted((int(grade), expect_type(meaning, str, f"{location}: {grade}")) for grade, meaning in pairs))
