"""Saves a run's case or a deployed agent's session to a set, after the user has corrected what is expected."""

import asyncio
import secrets
from typing import Annotated, NamedTuple

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from msgspec.structs import replace

from shinsa.api.ground_truth.reviews import Corrections, load_labels
from shinsa.core import Case, Media, Message, Record, ToolCall, Turn
from shinsa.core.hosting import NotFound
from shinsa.core.messages import extend_enc_hook
from shinsa.server.bodies import read_body
from shinsa.server.console.editing.changes import Items, compute_changes
from shinsa.server.console.editing.service import apply_operation
from shinsa.server.console.renderer import build_url, get_visitor, render
from shinsa.server.console.run_cache import ServerRunCache
from shinsa.server.console.sets.case_document import CaseDocument, create_case_key
from shinsa.server.context import Server
from shinsa.server.jobs.routes import ServerJobs
from shinsa.server.replies import Json
from shinsa.server.sets.case_items import build_items
from shinsa.server.sets.content import CaseEdit, CaseEntry
from shinsa.server.sets.library import Sets
from shinsa.server.sets.uploads import is_file_name
from shinsa.store import Store
from shinsa.store.evaluation.operations import Operation

router = APIRouter(prefix="/console/case-drafts")


class CaseDraft(NamedTuple):
    """A case as it is proposed to the user."""

    case: Case
    observed_call_turns: list[int]
    """The indexes of the turns whose expected calls are copies of the agent's calls."""
    set_name: str


class SaveDraftRequest(Record, forbid_unknown_fields=True):
    """Request body that saves a draft. `key` identifies the case, so a repeated request adds nothing."""

    set: str
    key: str
    items: Items


def _build_run_draft(case: Case, set_name: str) -> CaseDraft:
    """Keeps what `case` expects. Where it expects nothing, proposes the agent's answer and calls."""
    has_failed = bool(case.error or case.fault)
    columns = dict(case.columns)
    columns.pop("repeat", None)
    if "reference_steps" in columns:
        columns.pop("steps", None)  # They would be scored instead of a new response.
    draft = replace(case, turns=[], columns=columns, stopped_by_user=None, error=None, traceback=None, fault=None)
    observed_call_turns = []
    for index, turn in enumerate(() if case.scenario else case.turns):
        draft.turns.append(turn := replace(turn))
        if has_failed or not turn.response or "reference_steps" in columns:
            continue
        turn.references = turn.references or [turn.response]
        if turn.expected_calls is None and case.expected_calls is None and turn.calls:
            turn.expected_calls = [
                ToolCall(call.name, call.args, id=call.id, confirmation_id=call.confirmation_id) for call in turn.calls
            ]
            observed_call_turns.append(index)
    if not (draft.turns or draft.scenario):
        draft.turns.append(Turn())
    return CaseDraft(draft, observed_call_turns, set_name)


def _load_run_draft(store: Store, runs: ServerRunCache, run_id: str, number: int) -> CaseDraft:
    run = runs.load(run_id).record
    if not 1 <= number <= len(run.results):
        raise NotFound(Message(t"Run {run.id} has no case number {number}."))
    result = run.results[number - 1]
    case = max((attempt.case for attempt in result.attempts), key=lambda case: len(case.turns))
    corrections = Corrections(load_labels(store, corrections_only=True).values(), run.plan)
    return _build_run_draft(corrections.apply(case, result.suite), "")


async def _load_draft(
    server: Server,
    runs: ServerRunCache,
    run: str = "",
    number: int = 0,
    agent: str = "",
    user: str = "",
    session: str = "",
) -> CaseDraft:
    """The source is either `run` and `number`, or `agent`, `user` and `session`."""
    if run:
        return await asyncio.to_thread(_load_run_draft, server.store, runs, run, number)
    case = await server.host.sessions.export_case(agent, user, session)
    return CaseDraft(case, list(range(len(case.turns))), f"{server.host.get(agent).name}.evalset.json")


_RequestedDraft = Annotated[CaseDraft, Depends(_load_draft)]


@router.get("")
def render_draft(request: Request, jobs: ServerJobs, draft: _RequestedDraft) -> Response:
    sets = jobs.sets.list_sets()
    items = build_items(draft.case)
    return render(request, "sets/draft.html", draft=draft, items=items, key=create_case_key(), sets=sets)


@router.post("")
async def save_draft(request: Request, server: Server, jobs: ServerJobs, draft: _RequestedDraft) -> Response:
    """Returns the saved case's `url`, or a `refusal` code that the dialog explains."""
    body = await read_body(request, SaveDraftRequest)
    reviewer_name = get_visitor(request).name
    return Json(await asyncio.to_thread(_add_case, server.store, jobs.sets, draft.case, body, reviewer_name))


def _add_case(store: Store, sets: Sets, case: Case, body: SaveDraftRequest, reviewer_name: str) -> dict[str, str]:
    entry = CaseEntry(body.key, [case], edit=CaseEdit(body.key, body.items))
    if entry.problems or not entry.case.id:
        return {"refusal": next(iter(entry.problems), "no_id")}
    if not is_file_name(f"{body.set.strip()}.evalset.json"):
        return {"refusal": "invalid_set_name"}
    media: list[Media] = []
    msgspec.to_builtins(entry.case, enc_hook=extend_enc_hook(media.append))
    if not all(item.digest for item in media):  # An agent or a model server would fetch the link.
        return {"refusal": "linked_media"}
    metadata = sets.get_or_create(body.set.strip())
    if sets.load_content(metadata).is_id_used(entry):
        return {"refusal": "duplicate_id"}
    document = CaseDocument(sets, metadata["id"], body.key, case)
    url = build_url("sets", metadata["name"], "cases", body.key, set_id=metadata["id"])
    changes = compute_changes(document.load_items(), body.items)
    operation = Operation(secrets.token_hex(12), document.id, 0, changes, "add", {"url": url}, reviewer_name)
    if apply_operation(store, operation, lambda: document) != "applied":
        store.operations.close(operation.key)  # The dialog still has the edit.
        return {"refusal": "concurrent_edit"}
    return {"url": url}
