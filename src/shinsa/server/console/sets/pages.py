"""The list of sets, the cases of one set, and the editor of one case."""

import asyncio
from collections import Counter

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shinsa.core import InputError, Record, to_json
from shinsa.core.messages import get_error_message
from shinsa.server.bodies import read_body
from shinsa.server.console.editing.service import get_snapshot
from shinsa.server.console.media_links import build_conversation_context
from shinsa.server.console.pagination import PAGE_SIZE, PageNumber, Pagination
from shinsa.server.console.renderer import build_url, render
from shinsa.server.console.sets.case_document import CaseDocument, create_case_key
from shinsa.server.context import Server
from shinsa.server.jobs.routes import ServerJobs, build_set_response
from shinsa.server.replies import Json
from shinsa.server.sets.content import CaseEntry, SetContent, normalize_search_text

MAX_TAG_OPTIONS = 1000

router = APIRouter(prefix="/console")


class NewSetRequest(Record, forbid_unknown_fields=True):
    """Request body that creates an empty set."""

    name: str


def _read_filters(request: Request) -> dict[str, str]:
    return {name: value for name in ("text", "tag", "state") if (value := request.query_params.get(name))}


def _filter_entries(content: SetContent, filters: dict[str, str]) -> list[CaseEntry]:
    entries = content.live_entries
    if filters.get("state") == "deleted":
        entries = [entry for entry in content.entries.values() if entry.is_deleted]
    elif filters.get("state") == "incomplete":
        entries = [entry for entry in entries if entry.problems]
    if "tag" in filters:
        entries = [entry for entry in entries if filters["tag"] in entry.case.tags]
    for word in normalize_search_text(filters.get("text", "")).split():
        entries = [entry for entry in entries if word in entry.search_text]
    return entries


@router.get("/sets")
def list_sets(request: Request, jobs: ServerJobs, text: str = "") -> Response:
    sets, query = jobs.sets.list_sets(), normalize_search_text(text.strip())
    matching_sets = [metadata for metadata in sets if query in normalize_search_text(metadata["name"])]
    archived_sets = jobs.sets.list_archived()
    return render(
        request, "sets/list.html", sets=sets, matching_sets=matching_sets, archived_sets=archived_sets, text=text
    )


@router.post("/sets")
async def create_set(request: Request, jobs: ServerJobs) -> Response:
    """Returns the existing set if the name is in use, so that a repeated request is harmless."""
    body = await read_body(request, NewSetRequest)
    return Json(await asyncio.to_thread(jobs.sets.get_or_create, body.name.strip()))


@router.get("/sets/{name}")
def list_cases(request: Request, jobs: ServerJobs, name: str, page: PageNumber = 1) -> Response:
    metadata = jobs.sets.get(name)
    try:
        content = jobs.sets.load_content(metadata)
    except InputError as error:  # A reader plugin that accepted the file may have been removed.
        return render(request, "sets/unreadable.html", metadata=metadata, error=get_error_message(error))
    filters = _read_filters(request)
    entries = _filter_entries(content, filters)
    page_count = max(1, -(-len(entries) // PAGE_SIZE))
    pagination = Pagination(min(page, page_count), page_count)
    limit, offset = pagination.limit_and_offset
    tag_counts = Counter(tag for entry in content.live_entries for tag in entry.case.tags)
    return render(
        request,
        "sets/cases.html",
        metadata=metadata | content.build_summary(),
        entries=pagination.trim_items(entries[offset : offset + limit]),
        match_count=len(entries),
        deleted_count=len(content.entries) - len(content.live_entries),
        incomplete_count=sum(bool(entry.problems) for entry in content.live_entries),
        tag_counts=dict(sorted(tag_counts.most_common(MAX_TAG_OPTIONS))),
        filters=filters,
        pagination=pagination,
    )


@router.get("/sets/{name}/new-case")
def redirect_to_new_case(jobs: ServerJobs, name: str) -> Response:
    return RedirectResponse(build_url("sets", jobs.sets.get(name)["name"], "cases", create_case_key()), 303)


@router.get("/sets/{name}/cases/{key}")
def show_case(request: Request, server: Server, jobs: ServerJobs, name: str, key: str, set_id: str = "") -> Response:
    """With `set_id`, shows the case in that version of the set, because a replacement gives `key` to another case."""
    metadata = jobs.sets.get_by_id(set_id) if set_id else jobs.sets.get(name)
    document, filters = CaseDocument(jobs.sets, metadata["id"], key), _read_filters(request)
    keys = [entry.key for entry in _filter_entries(jobs.sets.load_content(metadata), filters)]
    return render(
        request,
        "sets/case.html",
        metadata=metadata,
        entry=document.load_entry(),
        snapshot_json=to_json(get_snapshot(server.store, document.id, document)),
        keys=keys,
        index=keys.index(key) if key in keys else None,
        filters=filters,
        **build_conversation_context(stored=False),
    )


@router.get("/set-files/{set_id}")
def download_set(jobs: ServerJobs, set_id: str, original: bool = False) -> Response:
    """Downloads a current or archived set. With `original`, returns the uploaded file without the edits."""
    return build_set_response(jobs.sets, jobs.sets.get_by_id(set_id), original=original)


@router.post("/set-files/{set_id}/restore", status_code=204)
def restore_set(jobs: ServerJobs, set_id: str) -> None:
    jobs.sets.restore(set_id)


@router.delete("/set-files/{set_id}", status_code=204)
def purge_set(jobs: ServerJobs, set_id: str) -> None:
    jobs.sets.purge(set_id)
