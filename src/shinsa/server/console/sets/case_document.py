"""One case of a saved set as an editable document, so that an edit costs the same in a set of any size."""

import re
import secrets
import time
from collections.abc import Mapping

from fastapi import Request
from msgspec.structs import replace

from shinsa.core import Case, InputError, Message, Turn
from shinsa.core.hosting import NotFound
from shinsa.server.console.editing.changes import Items
from shinsa.server.sets.case_items import build_items
from shinsa.server.sets.content import CaseEdit, CaseEntry, SetContent
from shinsa.server.sets.library import Sets
from shinsa.store.evaluation.operations import Operation

_ADDED_KEY = re.compile(r"new-[0-9a-f]{16}")


def create_case_key() -> str:
    return f"new-{secrets.token_hex(8)}"


class CaseDocument:
    """The case `key` of the set `set_id`. A key from `create_case_key` is not in the set until its first edit.

    Args:
        draft: The original of such a case. It starts as deleted, so that adding it is an operation with an inverse.
            Without it, the case is blank.
    """

    def __init__(self, sets: Sets, set_id: str, key: str, draft: Case | None = None) -> None:
        self.id = f"cases/{set_id}/{key}"
        self._sets, self._set_id, self._key, self._draft = sets, set_id, key, draft
        self._metadata = sets.get_by_id(set_id)
        self.load_entry()

    def load_entry(self) -> CaseEntry:
        return self._get_entry(self._sets.load_content(self._metadata))

    def load_items(self) -> Items:
        return self.load_entry().get_items()

    def save_items(self, old_items: Items, new_items: Items, operation: Operation) -> None:
        if "archived" in self._sets.get_by_id(self._set_id):
            raise InputError(Message("The set was replaced or deleted. To edit this version, restore it under Sets."))
        content = self._sets.load_content(self._metadata)
        old_entry = self._get_entry(content)
        old_edit = old_entry.edit or CaseEdit(self._key, {})
        entry = content.build_entry(replace(old_edit, items=new_items))
        if not entry.is_deleted:
            if not entry.case.id:
                raise InputError(Message("Enter a case id."))
            if content.is_id_used(entry):
                raise InputError(Message("Another case in this set has this id. Choose a different id."))
        self._sets.save_entry(self._set_id, content, entry)

    def _get_entry(self, content: SetContent) -> CaseEntry:
        if entry := content.entries.get(self._key):
            return entry
        if not _ADDED_KEY.fullmatch(self._key):
            raise NotFound(Message(t"Set {content.name!r} has no case with key {self._key!r}."))
        original = self._draft or Case(f"case-{self._key[-8:]}", [Turn()])
        items = build_items(original)
        items["case"]["deleted"] = bool(self._draft)
        return content.build_entry(CaseEdit(self._key, items, original, time.time()))


def open_case_document(request: Request, identifier: str, _context: Mapping[str, str]) -> CaseDocument:
    set_id, _, key = identifier.partition("/")
    return CaseDocument(request.app.state.jobs.sets, set_id, key)
