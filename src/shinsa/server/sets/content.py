"""The cases of a set: those of its file with their edits applied, and those that were added."""

import dataclasses
import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from shinsa.core import Case, InputError, Message, Record, Suite, Turn, to_json
from shinsa.core.messages import extend_enc_hook
from shinsa.server.sets.case_items import CaseItems, CasePatch, Problem, build_items
from shinsa.server.sets.uploads import read_upload

_PROBLEM_DESCRIPTIONS: dict[Problem, str] = {
    "no_prompt": Message("a prompt is empty"),
    "no_tool_name": Message("an expected call has no tool name"),
    "invalid_arguments": Message("the arguments of an expected call are not a JSON object"),
}
_DIGEST_ENCODER = msgspec.json.Encoder(enc_hook=extend_enc_hook(lambda media: media.identity), order="deterministic")


class CaseEdit(Record):
    """The stored state of a case that was edited or added."""

    key: str
    items: CaseItems
    original: Case | None = None
    """The case as it was added. None for a case of the file."""
    created: float = 0


@dataclass
class CaseEntry:
    """One case of a set, with its recorded repeats. It is never mutated."""

    key: str
    """The index of its first row in the file, or a random key for an added case. Unlike the id, it never changes."""
    originals: list[Case]
    row_indexes: list[int] = field(default_factory=list)
    edit: CaseEdit | None = None
    has_recorded_response: bool = False
    """Whether its rows have a response when they are read for scoring."""

    def __post_init__(self) -> None:
        self.original = max(self.originals, key=lambda case: len(case.turns))
        self.patch = self.edit and CasePatch(self.original, self.edit.items)
        self.case, self.problems = self.patch.apply(self.original) if self.patch else (self.original, [])
        self.is_deleted = bool(self.edit and self.edit.items["case"]["deleted"])
        self.is_answered = self.has_recorded_response or _is_answered(self.case)

    def get_items(self) -> CaseItems:
        return self.edit.items if self.edit else build_items(self.original)

    def list_tag_items(self) -> list[tuple[str, dict[str, Any]]]:
        return [pair for pair in self.get_items().items() if pair[0].startswith("tag-")]

    def apply_edit(self, cases: list[Case]) -> list[Case]:
        return [self.patch.apply(case)[0] for case in cases] if self.patch else cases

    @cached_property
    def digest(self) -> int:
        """Excludes tags, which change no score."""
        encoded = _DIGEST_ENCODER.encode([replace(case, tags=[]) for case in self.apply_edit(self.originals)])
        return int.from_bytes(hashlib.sha256(encoded).digest()[:8])

    @cached_property
    def search_text(self) -> str:
        case = self.case
        texts = [case.id, *case.tags, *case.context, *(str(value) for value in case.columns.values())]
        texts += [case.scenario.starting_prompt, case.scenario.plan] if case.scenario else []
        for turn in (*case.history, *case.turns):
            texts += [turn.prompt, turn.response or "", *turn.references]
        owners: list[Case | Turn] = [case, *case.turns]
        for owner in owners:
            texts += [rubric.text for rubric in owner.rubrics]
            texts += [f"{call.name} {to_json(call.args)}" for call in owner.expected_calls or ()]
        return normalize_search_text("\n".join(texts))


def _is_answered(case: Case) -> bool:
    return any(turn.response is not None for turn in case.turns)


def normalize_search_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@dataclass(frozen=True)
class SetContent:
    """A set at one revision."""

    name: str
    file_content: bytes
    """Empty for a set that was created in the console."""
    entries: dict[str, CaseEntry]
    """By key, including deleted cases."""
    revision: str = ""
    """A random token that changes with each edit. It is empty before the first one."""

    @cached_property
    def live_entries(self) -> list[CaseEntry]:
        return [entry for entry in self.entries.values() if not entry.is_deleted]

    @cached_property
    def version(self) -> str:
        """A hash of the cases, independent of their order and tags. Undoing an edit restores it."""
        return f"{sum(entry.digest for entry in self.live_entries) % 16**12:012x}"

    def build_summary(self) -> dict[str, Any]:
        answered_count = sum(entry.is_answered for entry in self.live_entries)
        return {"cases": len(self.live_entries), "answered": answered_count, "version": self.version}

    def build_entry(self, edit: CaseEdit) -> CaseEntry:
        if edit.original:
            return CaseEntry(edit.key, [edit.original], edit=edit)
        return dataclasses.replace(self.entries[edit.key], edit=edit)

    def replace_edits(self, edits: list[CaseEdit], revision: str) -> SetContent:
        entries = {
            key: dataclasses.replace(entry, edit=None) if entry.edit else entry
            for key, entry in self.entries.items()
            if entry.row_indexes
        }
        entries |= {edit.key: self.build_entry(edit) for edit in sorted(edits, key=lambda edit: edit.created)}
        return SetContent(self.name, self.file_content, entries, revision)

    def is_id_used(self, entry: CaseEntry) -> bool:
        """Returns whether a case other than `entry` has its id."""
        return any(other.case.id == entry.case.id and other.key != entry.key for other in self.live_entries)

    def iter_complete_entries(self) -> Iterator[CaseEntry]:
        """Yields `live_entries`. Raises InputError at one that has a problem."""
        for entry in self.live_entries:
            for description in map(_PROBLEM_DESCRIPTIONS.get, entry.problems):
                raise InputError(
                    Message(
                        t"{self.name}: case {entry.case.id!r} is incomplete: {description}. "
                        t"Complete or delete it under Sets in the console."
                    )
                )
            yield entry

    def build_suite(self, *, recorded: bool) -> Suite:
        """Returns new Case objects for a job. `recorded` means that no agent will run."""
        suite = Suite(self.name.removesuffix(".json").removesuffix(".evalset"), source=self.name)
        if self.file_content:
            suite = read_upload(self.name, self.file_content, recorded=None if recorded else False)
        rows, suite.cases = suite.cases, []
        for entry in self.iter_complete_entries():
            suite.cases += entry.apply_edit([rows[index] for index in entry.row_indexes] or deepcopy(entry.originals))
        for case in suite.cases if recorded else ():
            if not (case.error or case.fault or _is_answered(case)):
                raise InputError(Message(t"{self.name}: case {case.id!r} has no response to score. Choose an agent."))
        if not suite.cases:
            raise InputError(Message(t"{self.name} has no cases, so there is nothing to evaluate."))
        return suite


def read_entries(name: str, file_content: bytes, rows: list[Case]) -> dict[str, CaseEntry]:
    """Groups `rows`, the cases of the file, by id."""
    indexes_by_id = defaultdict(list)
    for index, case in enumerate(rows):
        indexes_by_id[case.id].append(index)
    answered_ids = {case.id for case in rows if _is_answered(case)}
    if any("closing_message" in case.columns for case in rows):
        # The last message of such a chat is the prompt that an agent gets, so it must be the editable one.
        with suppress(InputError):  # No agent can run this file.
            pairs = zip(rows, read_upload(name, file_content, recorded=False).cases, strict=True)
            rows = [replace(other, id=case.id) if "closing_message" in case.columns else case for case, other in pairs]
    entries = (
        CaseEntry(str(indexes[0]), [rows[i] for i in indexes], indexes, has_recorded_response=case_id in answered_ids)
        for case_id, indexes in indexes_by_id.items()
    )
    return {entry.key: entry for entry in entries}
