"""Converts between a case and its editable fields. The fields that are not editable stay in the original case."""

from collections import defaultdict
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from shinsa.core import Case, Importance, InputError, Message, Record, Rubric, ToolCall, Turn
from shinsa.core.values import to_json_value

type CaseItems = dict[str, dict[str, Any]]
"""The item `case`, and an item `KIND-KEY` for each tag, turn, accepted answer, expected call and rubric.

Each list element is an item, so that concurrent edits of one list do not conflict.
"""
type Problem = Literal["no_prompt", "no_tool_name", "invalid_arguments"]
"""Why an edited case cannot be evaluated yet. Such an edit is still stored, because it is usually unfinished."""


class _CaseFields(Record, omit_defaults=False, forbid_unknown_fields=True):
    case_id: str
    deleted: bool
    checks_calls: bool
    starting_prompt: str
    plan: str


class _ChildFields(Record, omit_defaults=False, forbid_unknown_fields=True):
    parent: str
    """The item id of its turn, or `case`."""
    position: float


class _TextFields(_ChildFields):
    text: str


class _TurnFields(_ChildFields):
    prompt: str
    checks_calls: bool


class _CallFields(_ChildFields):
    tool: str
    arguments: str
    """A JSON object as typed. Blank text matches any arguments."""


class _RubricFields(_TextFields):
    importance: Importance | Literal[""]
    must_pass: bool


_FIELDS_BY_KIND: dict[str, type[_ChildFields]] = {
    "tag": _TextFields,
    "turn": _TurnFields,
    "answer": _TextFields,
    "call": _CallFields,
    "rubric": _RubricFields,
}


class _ItemTree:
    """Validated items. `children` has the ordered items of each parent and kind."""

    def __init__(self, items: CaseItems) -> None:
        self.children: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        try:
            self.root = msgspec.convert(items.get("case"), _CaseFields)
            converted = {
                item_id: msgspec.convert(item, _FIELDS_BY_KIND[item_id.partition("-")[0]])
                for item_id, item in items.items()
                if item_id != "case"
            }
        except (msgspec.ValidationError, KeyError) as error:
            raise InputError(Message(t"An item of the case is invalid: {error}")) from None
        for item_id, fields in sorted(converted.items(), key=lambda pair: (pair[1].position, pair[0])):
            if fields.parent not in items:
                raise InputError(Message("Someone else changed or deleted this turn. Check it and edit it again."))
            self.children[fields.parent, item_id.partition("-")[0]][item_id] = fields


def build_items(case: Case) -> CaseItems:
    scenario = case.scenario
    scenario_texts = (scenario.starting_prompt, scenario.plan) if scenario else ("", "")
    items: dict[str, Record] = {"case": _CaseFields(case.id, False, case.expected_calls is not None, *scenario_texts)}
    items |= {f"tag-{index}": _TextFields("case", index, tag) for index, tag in enumerate(case.tags)}
    owners: dict[str, Case | Turn] = {"case": case}
    for position, turn in enumerate(case.turns):
        owners[parent := f"turn-{position}"] = turn
        items[parent] = _TurnFields("case", position, turn.prompt, turn.expected_calls is not None)
        items |= {f"answer-{parent}-{i}": _TextFields(parent, i, text) for i, text in enumerate(turn.references)}
    for parent, owner in owners.items():
        for index, call in enumerate(owner.expected_calls or ()):
            arguments = "" if call.any_args else msgspec.json.format(msgspec.json.encode(call.args), indent=0).decode()
            items[f"call-{parent}-{index}"] = _CallFields(parent, index, call.name, arguments)
        for index, rubric in enumerate(owner.rubrics):
            fields = _RubricFields(parent, index, rubric.text, rubric.importance or "", rubric.must_pass)
            items[f"rubric-{parent}-{index}"] = fields
    builtins: CaseItems = msgspec.to_builtins(items)
    return builtins


class CasePatch:
    """The differences between `original` and its edited `items`. Raises InputError if `items` is malformed."""

    def __init__(self, original: Case, items: CaseItems) -> None:
        self._old, self._new = _ItemTree(build_items(original)), _ItemTree(items)
        self._turn_count = len(original.turns)
        self.turn_ids = list(self._new.children["case", "turn"])

    def apply(self, target: Case) -> tuple[Case, list[Problem]]:
        """Returns an edited copy of `target`, and its problems.

        `target` is `original`, a recorded repeat of it, or the same row as it is read for another kind of job.
        """
        problems: list[Problem] = []
        old, new = self._old.root, self._new.root
        case = replace(target, tags=list(dict.fromkeys(map(str.strip, self._apply_texts("case", "tag", target.tags)))))
        if new.case_id != old.case_id:
            case.id = new.case_id.strip()
        if case.scenario:
            case.scenario = replace(case.scenario, starting_prompt=new.starting_prompt, plan=new.plan)
            if not (new.starting_prompt.strip() and new.plan.strip()):
                problems.append("no_prompt")
        self._apply_checks("case", case, old.checks_calls, new.checks_calls, problems)

        # A chat that ends with a user's message has more turns when it is scored than when an agent continues it.
        offset = max(0, len(target.turns) - self._turn_count)
        target_turns = {f"turn-{index}": turn for index, turn in enumerate(target.turns[offset:])}
        case.turns = target.turns[:offset] + [
            self._apply_turn(turn_id, target_turns.get(turn_id, Turn()), problems)
            for turn_id in self.turn_ids
            # A repeat that failed lacks its later turns.
            if turn_id in target_turns or turn_id not in self._old.children["case", "turn"]
        ]
        if not (case.turns or case.scenario or case.error or case.fault):
            problems.append("no_prompt")
        return case, list(dict.fromkeys(problems))

    def _is_changed(self, parent: str, kind: str) -> bool:
        return self._old.children[parent, kind] != self._new.children[parent, kind]

    def _apply_texts(self, parent: str, kind: str, texts: list[str]) -> list[str]:
        if not self._is_changed(parent, kind):
            return texts
        return [fields.text for fields in self._new.children[parent, kind].values() if fields.text.strip()]

    def _apply_turn(self, turn_id: str, target: Turn, problems: list[Problem]) -> Turn:
        old = self._old.children["case", "turn"].get(turn_id, _TurnFields("case", 0, "", False))
        new = self._new.children["case", "turn"][turn_id]
        turn = replace(target, references=self._apply_texts(turn_id, "answer", target.references))
        self._apply_checks(turn_id, turn, old.checks_calls, new.checks_calls, problems)
        if old.checks_calls and not new.checks_calls:
            turn.calls_implied = False  # Otherwise ADK's criteria would expect that no call is made.
        if new.prompt != old.prompt and target.prompt == old.prompt:
            turn.prompt, turn.parts = new.prompt, target.parts and _replace_text_parts(target.parts, new.prompt)
        if not (turn.prompt.strip() or turn.media or turn.parts or turn.response is not None):
            problems.append("no_prompt")
        return turn

    def _apply_checks(
        self, parent: str, owner: Case | Turn, checked_calls: bool, checks_calls: bool, problems: list[Problem]
    ) -> None:
        """Sets the expected calls and the rubrics of `owner`."""
        if checks_calls != checked_calls or self._is_changed(parent, "call"):
            calls = dict(zip(self._old.children[parent, "call"], owner.expected_calls or (), strict=False))
            call_items = self._new.children[parent, "call"].items() if checks_calls else ()
            edited_calls = [_build_call(fields, calls.get(item_id), problems) for item_id, fields in call_items]
            owner.expected_calls = [call for call in edited_calls if call.name] if checks_calls else None
        if self._is_changed(parent, "rubric"):
            rubrics = dict(zip(self._old.children[parent, "rubric"], owner.rubrics, strict=False))
            owner.rubrics = [
                replace(
                    rubrics.get(item_id) or Rubric(item_id.removeprefix("rubric-"), ""),
                    text=fields.text,
                    importance=fields.importance or None,
                    must_pass=fields.must_pass,
                )
                for item_id, fields in self._new.children[parent, "rubric"].items()
                if fields.text.strip()
            ]


def _build_call(fields: _CallFields, original: ToolCall | None, problems: list[Problem]) -> ToolCall:
    name, text = fields.tool.strip(), fields.arguments.strip()
    call = replace(original, name=name) if original else ToolCall(name)
    if text and not name:
        problems.append("no_tool_name")
    try:
        return replace(call, args=to_json_value(msgspec.json.decode(text or "{}", type=dict)), any_args=not text)
    except ValueError, RecursionError:
        problems.append("invalid_arguments")
        return call


def _replace_text_parts(parts: list[dict[str, Any]], prompt: str) -> list[dict[str, Any]]:
    """Returns parts whose texts, joined by newlines, are `prompt`. Unchanged texts keep their index among the media."""
    indexes = [index for index, part in enumerate(parts) if part.get("text") and not part.get("thought")]
    if not indexes:
        return [{"text": prompt}, *parts]
    while len(indexes) > 1 and prompt.startswith(prefix := parts[indexes[0]]["text"] + "\n"):
        prompt, indexes = prompt.removeprefix(prefix), indexes[1:]
    while len(indexes) > 1 and prompt.endswith(suffix := "\n" + parts[indexes[-1]]["text"]):
        prompt, indexes = prompt.removesuffix(suffix), indexes[:-1]
    texts = dict.fromkeys(indexes, "") | {indexes[0]: prompt}
    replaced = (part | {"text": texts[index]} if index in texts else part for index, part in enumerate(parts))
    return [part for part in replaced if part != {"text": ""}]
