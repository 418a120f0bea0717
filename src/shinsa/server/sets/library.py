"""Stores sets, the edits of their cases, and the sets that were replaced or deleted."""

import dataclasses
import hashlib
import secrets
import threading
import time
from typing import Any

from shinsa.core import InputError, Message, suggest_name
from shinsa.core.hosting import Conflict, NotFound
from shinsa.server.sets.content import CaseEdit, CaseEntry, SetContent, read_entries
from shinsa.server.sets.uploads import is_file_name, read_upload
from shinsa.store import Store

type Metadata = dict[str, Any]

_CURRENT = "set"
"""The metadata and file of each set, by name."""
_ARCHIVED = "archived_set"
"""The metadata and file of each replaced or deleted set, by id."""
_SUMMARY = "set_summary"
"""The metadata that edits change, by set id."""
_EDIT = "case_edit"
"""Each CaseEdit, by `SET_ID/KEY`."""
_CACHE_SIZE = 4


class Sets:
    """Saved sets. A set's `name` is its file name, and its `id` changes when it is replaced. All methods block."""

    def __init__(self, store: Store) -> None:
        self._store, self._documents = store, store.documents
        self._name_lock = threading.Lock()
        self._cache_lock = threading.Lock()
        self._contents_by_id: dict[str, SetContent] = {}

    def save(self, name: str, file_content: bytes, *, replace: bool = False) -> Metadata:
        """Saves an uploaded file. With `replace`, a different set of that name is archived."""
        suite = read_upload(name, file_content)
        content = SetContent(name, file_content, read_entries(name, file_content, suite.cases))
        with self._name_lock, self._store.atomic():
            if current := self.find(name):
                if "revision" not in current and self._documents.get_content(_CURRENT, name) == file_content:
                    return current
                if not replace:
                    raise Conflict(
                        Message(
                            t"Another set is named {name!r}. Rename the file, or replace that set with ?replace=true."
                        )
                    )
                self._archive(name, "replaced")
            return self._insert(content, suite.notes)

    def get_or_create(self, name: str) -> Metadata:
        """Returns the set `name` or `name.evalset.json`. If neither exists, creates an empty one."""
        with self._name_lock:
            file_name = name if name.endswith((".json", ".jsonl")) else f"{name}.evalset.json"
            if metadata := self.find(name) or self.find(file_name):
                return metadata
            if not is_file_name(file_name):
                raise InputError(Message("Enter a shorter set name that has no slash and does not start with a dot."))
            return self._insert(SetContent(file_name, b"", {}), [])

    def list_sets(self) -> list[Metadata]:
        return [self._complete_metadata(body) for body in self._documents.list_bodies(_CURRENT)]

    def list_archived(self) -> list[Metadata]:
        """Returns the replaced and deleted sets, newest first."""
        archived = map(self._complete_metadata, self._documents.list_bodies(_ARCHIVED))
        return sorted(archived, key=lambda metadata: -metadata["archived"])

    def find(self, name: str) -> Metadata | None:
        body = self._documents.find(_CURRENT, name)
        return body and self._complete_metadata(body)

    def get(self, name: str) -> Metadata:
        if metadata := self.find(name):
            return metadata
        raise NotFound(Message(t"No set {name!r}.") + suggest_name(name, [other["name"] for other in self.list_sets()]))

    def get_by_id(self, set_id: str) -> Metadata:
        """Returns a current or archived set. An archived one has the key `archived`."""
        current = (body for body in self._documents.list_bodies(_CURRENT) if _get_set_id(body) == set_id)
        if body := next(current, None) or self._documents.find(_ARCHIVED, set_id):
            return self._complete_metadata(body)
        raise NotFound(Message(t"No set has id {set_id!r}."))

    def read_file(self, metadata: Metadata) -> bytes:
        """Returns the file as it was uploaded."""
        file_content = self._documents.get_content(_CURRENT, metadata["name"])
        if (current := self.find(metadata["name"])) and current["id"] == metadata["id"]:
            return file_content or b""
        return self._documents.get_content(_ARCHIVED, metadata["id"]) or b""

    def load_content(self, metadata: Metadata) -> SetContent:
        """Returns the set's current cases. The file is parsed only if the set is not in the cache."""
        set_id, name = metadata["id"], metadata["name"]
        revision = (self._documents.find(_SUMMARY, set_id) or {}).get("revision", "")
        content = self._contents_by_id.get(set_id)
        if content is None:
            file_content = self.read_file(metadata)
            rows = read_upload(name, file_content).cases if file_content else []
            content = SetContent(name, file_content, read_entries(name, file_content, rows))
        if content.revision != revision:
            content = content.replace_edits(self._documents.list_records(_EDIT, f"{set_id}/", CaseEdit), revision)
        self._cache_content(set_id, content)
        return content

    def save_entry(self, set_id: str, content: SetContent, entry: CaseEntry) -> None:
        """Stores `entry.edit`. Call it inside an operation, with the `content` that was loaded in that operation."""
        entries = content.entries | {entry.key: entry}
        content = dataclasses.replace(content, entries=entries, revision=secrets.token_hex(8))
        self._documents.save(_EDIT, f"{set_id}/{entry.key}", entry.edit)
        summary = content.build_summary() | {"saved": time.time(), "revision": content.revision}
        self._documents.save(_SUMMARY, set_id, summary)
        self._cache_content(set_id, content)  # After a rollback, its revision does not match, so it is not used.

    def delete(self, name: str) -> None:
        """Archives the set."""
        with self._name_lock, self._store.atomic():
            self._archive(self.get(name)["name"], "deleted")

    def restore(self, set_id: str) -> None:
        """Makes an archived set current, and archives the set that has its name. Does nothing to a current set."""
        with self._name_lock, self._store.atomic():
            if "archived" in self.get_by_id(set_id) and (body := self._documents.find(_ARCHIVED, set_id)):
                del body["archived"], body["reason"]
                if self.find(body["name"]):
                    self._archive(body["name"], "replaced")
                self._documents.save(_CURRENT, body["name"], body, self._documents.get_content(_ARCHIVED, set_id))
                self._documents.delete(_ARCHIVED, set_id)

    def purge(self, set_id: str) -> None:
        """Deletes the file and the edited cases of an archived set. Does nothing to a current set."""
        with self._name_lock, self._store.atomic():
            if self._documents.delete(_ARCHIVED, set_id):
                self._documents.delete(_SUMMARY, set_id)
                for body in self._documents.list_bodies(_EDIT, f"{set_id}/"):
                    self._documents.delete(_EDIT, f"{set_id}/{body['key']}")

    def _insert(self, content: SetContent, notes: list[str]) -> Metadata:
        metadata = {"name": content.name, "id": secrets.token_hex(8), **content.build_summary()}
        metadata |= {"bytes": len(content.file_content), "saved": time.time(), "notes": notes}
        self._documents.save(_CURRENT, content.name, metadata, content.file_content)
        self._cache_content(metadata["id"], content)
        return metadata

    def _archive(self, name: str, reason: str) -> None:
        body = self._documents.find(_CURRENT, name) or {}
        body |= {"id": _get_set_id(body), "archived": time.time(), "reason": reason}
        self._documents.save(_ARCHIVED, body["id"], body, self._documents.get_content(_CURRENT, name))
        self._documents.delete(_CURRENT, name)

    def _complete_metadata(self, body: Metadata) -> Metadata:
        set_id = _get_set_id(body)
        return body | {"id": set_id} | (self._documents.find(_SUMMARY, set_id) or {})

    def _cache_content(self, set_id: str, content: SetContent) -> None:
        with self._cache_lock:
            others = [pair for pair in self._contents_by_id.items() if pair[0] != set_id]
            self._contents_by_id = dict([*others, (set_id, content)][-_CACHE_SIZE:])


def _get_set_id(body: Metadata) -> str:
    """A set that release 0.1.0 saved has no stored id."""
    return body.get("id") or hashlib.sha256(f"{body['name']} {body['saved']}".encode()).hexdigest()[:16]
