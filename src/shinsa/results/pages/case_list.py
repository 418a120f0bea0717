"""The case list of an HTML report. The first cases are plain HTML; the others are compressed until displayed."""

import base64
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from markupsafe import Markup

from shinsa.core import Attempt, Score, Status, walk_events
from shinsa.core.messages import localize, to_plain_text
from shinsa.results.pages.explanations import format_call, is_finding

MAX_INLINE_CASES = 250
MAX_INLINE_CHARACTERS = 2_000_000
CHUNK_SIZE = 25
PAGE_SIZE = 50


def compress_json(value: Any) -> Markup:
    """Returns `value` as JSON, deflated and Base64-encoded."""
    return Markup(base64.b64encode(zlib.compress(msgspec.json.encode(value, enc_hook=to_plain_text), 3)).decode())


def _iter_score_texts(scores: Mapping[str, Score]) -> Iterator[str]:
    for score in scores.values():
        if score.status in (Status.FAILED, Status.ERROR, Status.UNDECIDED):
            yield score.reason
        yield from score.remarks
        for verdict in filter(is_finding, score.verdicts):
            yield from (verdict.text, verdict.reason)


def iter_searchable_texts(attempts: Iterable[Attempt], gettext: Callable[[str], str] = str) -> Iterator[str]:
    """Yields the texts that the search filter matches: messages, tool calls, rubrics and failure reasons.

    A reason is matched both in English and as `gettext` translates it.
    """
    for attempt in attempts:
        case = attempt.case
        yield from (case.id, *case.tags, case.prompt, case.error or "", case.fault or "")
        yield from (rubric.text for rubric in case.rubrics)
        for turn in (*case.history, *case.turns):
            yield from (turn.prompt, turn.response or "", *turn.references, *(rubric.text for rubric in turn.rubrics))
            for event in walk_events(turn.events):
                yield event.text
                for call in event.calls:
                    yield from (format_call(call), call.error or "")
        for text in _iter_score_texts(attempt.scores):
            yield from dict.fromkeys((text, localize(text, gettext)))


class CaseList:
    """Collects rendered cases, with the index that listing.js uses to filter and paginate them."""

    def __init__(self, total: int) -> None:
        # A longer list requires JavaScript, so inline only its first page, which is faster to parse.
        self._max_inline_cases = MAX_INLINE_CASES if total <= MAX_INLINE_CASES else PAGE_SIZE
        self.keys: dict[str, None] = {}
        self.facets: dict[str, dict[str, list[int]]] = {"status": {}, "metric": {}, "set": {}, "tag": {}}
        """Case indices by filter name and value."""
        self.inline_cases: list[Markup] = []
        self._chunks: list[Markup] = []
        self._pending_cases: list[str] = []
        self._texts: list[str] = []
        self._inline_characters = 0

    def create_anchor(self, key: str) -> str:
        """Registers the next case under a unique form of `key`, and returns its URL fragment."""
        while key in self.keys:
            key = f"{key}~{len(self.keys)}"
        self.keys[key] = None
        return f"case={quote(key, errors='replace')}"

    def add_case(self, html: Markup, facets: Iterable[tuple[str, str]], texts: Iterable[str]) -> None:
        for name, value in dict.fromkeys(facets):
            self.facets[name].setdefault(value, []).append(len(self._texts))
        self._texts.append(unicodedata.normalize("NFKC", "\n".join(dict.fromkeys(texts))).lower())
        if len(self.inline_cases) < self._max_inline_cases and self._inline_characters < MAX_INLINE_CHARACTERS:
            self.inline_cases.append(html)
            self._inline_characters += len(html)
            return
        self._pending_cases.append(str(html))
        if len(self._pending_cases) == CHUNK_SIZE:
            self._chunks.append(compress_json(self._pending_cases))
            self._pending_cases = []

    @property
    def chunks(self) -> list[Markup]:
        return [*self._chunks, compress_json(self._pending_cases)] if self._pending_cases else self._chunks

    @property
    def texts(self) -> Markup:
        return compress_json(self._texts)

    @property
    def index(self) -> dict[str, Any]:
        facets = {name: list(values.items()) for name, values in self.facets.items()}
        return {"keys": list(self.keys), "facets": facets, "chunkSize": CHUNK_SIZE, "pageSize": PAGE_SIZE}
