"""The interface of an editable document, and the registry of its kinds."""

from collections.abc import Callable, Mapping
from typing import Protocol

from fastapi import Request

from shinsa.core import Message
from shinsa.core.hosting import NotFound
from shinsa.plugins import PluginSpec, Registry
from shinsa.server.console.editing.changes import Items
from shinsa.store.evaluation.operations import Operation


class EditableDocument(Protocol):
    """A view of stored records as items with fields. Both methods run inside the operation's transaction."""

    def load_items(self) -> Items:
        """Reads the current content from the store, which may have changed since the document was opened.

        After `save_items`, it returns exactly what was saved, whitespace included.
        """

    def save_items(self, old_items: Items, new_items: Items, operation: Operation) -> None:
        """Validates and stores `new_items`. An InputError rejects the operation, and its message is shown."""


type DocumentOpener = Callable[[Request, str, Mapping[str, str]], EditableDocument]
"""Takes the request, the document's id and the operation's context. Raises NotFound if they do not agree."""

_PACKAGE = "shinsa.server.console"
DOCUMENT_KINDS = Registry[DocumentOpener](
    None,
    {
        "labels": PluginSpec(f"{_PACKAGE}.review.label_document:open_label_document"),
        "rubrics": PluginSpec(f"{_PACKAGE}.review.rubric_document:open_rubric_document"),
        "steps": PluginSpec(f"{_PACKAGE}.review.step_document:open_step_document"),
        "cases": PluginSpec(f"{_PACKAGE}.sets.case_document:open_case_document"),
    },
)


def open_document(request: Request, document: str, context: Mapping[str, str]) -> EditableDocument:
    kind, _, identifier = document.partition("/")
    if kind not in DOCUMENT_KINDS:
        raise NotFound(Message(t"There is no kind of document named {kind!r}."))
    return DOCUMENT_KINDS.get_plugin(kind)(request, identifier, context)
