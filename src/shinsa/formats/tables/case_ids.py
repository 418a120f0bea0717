"""Assigns case ids to rows, and decides which rows are repeats of one case."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from shinsa.core import Case, InputError, Message, Turn
from shinsa.formats.tables.cells import as_text, is_blank
from shinsa.formats.tables.spreadsheets import normalize_column_name

_REPEAT_COLUMNS = ("repeat", "trial", "試行")
_INTEGER = re.compile(r"\s*\d+(\.0)?\s*")


class CaseIdAssigner:
    """Collects the cases of one table. Rows are repeats only if they have the same id and describe the same case."""

    def __init__(self, column_names: Iterable[str], *, for_agent: bool) -> None:
        names = {normalize_column_name(name): name for name in column_names}
        self._repeat_column = next((names[key] for key in _REPEAT_COLUMNS if key in names), "repeat")
        self._for_agent = for_agent
        self._locations: dict[str | tuple[str, str], str] = {}
        self._first_indexes: dict[str, int] = {}
        self._indexes_by_shared_id: dict[str, list[int]] = {}
        self.cases: list[Case] = []

    def add_row(self, case: Case, location: str) -> None:
        """Adds the case of a row. Raises InputError if its id and repeat number are already used."""
        repeat = as_text(case.columns.get(self._repeat_column)).strip() if case.id else ""
        case.id = case.id or f"case-{len(self.cases) + 1}"
        first_location = self._locations.setdefault((case.id, repeat) if repeat else case.id, location)
        if first_location is not location:
            hint = "" if repeat else Message(" If they are repeats of one case, number them in a 'repeat' column.")
            duplicate = Message(t"the id {case.id!r}") + (Message(t" with the repeat {repeat}") if repeat else "")
            raise InputError(Message(t"{location}: {duplicate} is already used in {first_location}.{hint}"))
        self.add_case(case)

    def add_case(self, case: Case) -> None:
        index = len(self.cases)
        self.cases.append(case)
        if (first_index := self._first_indexes.setdefault(case.id, index)) != index:
            self._indexes_by_shared_id.setdefault(case.id, [first_index]).append(index)

    def resolve_shared_ids(self) -> int:
        """Gives the id `ID/REPEAT` to rows that share an id but differ. Returns the number of such rows."""
        renamed_count = 0
        for indexes in self._indexes_by_shared_id.values():
            cases = [self.cases[index] for index in indexes]
            is_same_case = self._are_repeats(cases)
            renamed_count += 0 if is_same_case else len(cases)
            for number, (index, case) in enumerate(zip(indexes, cases, strict=True), 1):
                if is_same_case:
                    columns = {"repeat" if key == self._repeat_column else key: v for key, v in case.columns.items()}
                    self.cases[index] = replace(case, columns=columns)
                    continue
                repeat = case.columns.get(self._repeat_column)
                case_id = f"{case.id}/{number if is_blank(repeat) else as_text(repeat).strip()}"
                while self._first_indexes.setdefault(case_id, index) != index:
                    case_id += f"/{number}"
                self.cases[index] = replace(case, id=case_id)
        return renamed_count

    def _are_repeats(self, cases: list[Case]) -> bool:
        """An agent runs only the first repeat, so then every input must be equal. Scoring uses every repeat."""
        is_numbered = all(_INTEGER.fullmatch(as_text(case.columns.get(self._repeat_column, 0))) for case in cases)
        is_strict = self._for_agent or not is_numbered
        first = max(cases, key=lambda case: len(case.turns))
        if not self._for_agent and len(first.turns) > 1 and is_numbered:
            return True  # recorded conversations diverge, and a simulated user rephrases even the first message
        shared_inputs = self._get_inputs(first, is_strict)
        return all(
            self._get_inputs(case, is_strict) == shared_inputs
            and (
                case.scenario or _has_same_turns(case, first, allow_prefix=not self._for_agent or case is not cases[0])
            )
            for case in cases
        )

    def _get_inputs(self, case: Case, is_strict: bool) -> tuple[Any, ...]:
        inputs = (case.history, case.scenario, case.session, case.stubs, case.expected_calls, case.expected_state)
        inputs_and_steps = (*inputs, case.columns.get("reference_steps"))
        if not is_strict:
            return inputs_and_steps  # retrieved context and other columns may be outputs of the repeat
        columns = {key: value for key, value in case.columns.items() if key not in (self._repeat_column, "error")}
        return *inputs_and_steps, case.context, case.rubrics, case.tags, columns


def _has_same_turns(case: Case, longest: Case, *, allow_prefix: bool) -> bool:
    """The turns of a repeat that failed end at the failure."""
    has_failed = case.error or case.fault or "error" in case.columns
    expected_turns = longest.turns[: len(case.turns)] if allow_prefix and has_failed else longest.turns
    return list(map(_get_turn_inputs, case.turns)) == list(map(_get_turn_inputs, expected_turns))


def _get_turn_inputs(turn: Turn) -> tuple[Any, ...]:
    return turn.prompt, turn.media, turn.parts, turn.references, turn.expected_calls
