"""An LRU cache of loaded runs and the data that their pages derive from them."""

import gc
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from fastapi import Depends, Request

from shinsa.advice.suggestions import Advice, advise_by_rule
from shinsa.api.ground_truth.reviews import apply_labels, list_settling_labels, list_undecided_case_ids, load_labels
from shinsa.core import InputError, RunRecord
from shinsa.core.hosting import NotFound
from shinsa.core.messages import get_error_message
from shinsa.formats.data import pause_garbage_collection
from shinsa.report.html import load_translations
from shinsa.results.pages import html, overview
from shinsa.results.pages.case_list import iter_searchable_texts
from shinsa.results.slices.analysis import Slicing, slice_run
from shinsa.results.summary import summarise_run
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label

MAX_CHARACTERS = 100_000_000
"""Limit on the total stored JSON size of cached runs. The most recently loaded run is never evicted."""
GC_FREEZE_CHARACTERS = 5_000_000
FACETS = ("status", "metric", "set", "tag")


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


class CachedRun:
    """A loaded run with lazily computed page data. Cases are identified by index in `record.results`."""

    def __init__(self, record: RunRecord, size: int) -> None:
        self.record = record
        self.size = size
        self._labelled_cache: tuple[list[int], CachedRun] | None = None

    @cached_property
    def undecided_case_ids(self) -> set[str]:
        return set(list_undecided_case_ids(self.record))

    def apply_labels(self, newest: Mapping[str, Label]) -> CachedRun:
        """Returns this run with the labels in `newest` applied. The result is cached until one of them changes."""
        revisions = [
            label.revision for label in list_settling_labels(newest) if label.case_id in self.undecided_case_ids
        ]
        if not revisions:
            return self
        cached = self._labelled_cache
        if cached is None or cached[0] != revisions:
            cached = self._labelled_cache = revisions, CachedRun(apply_labels(self.record, newest), self.size)
        return cached[1]

    @cached_property
    def summary(self) -> dict[str, Any]:
        return html.build_summary_context(self.record, summarise_run(self.record))

    @cached_property
    def sorted_indices(self) -> list[int]:
        indices = {id(result): index for index, result in enumerate(self.record.results)}
        return [indices[id(result)] for result in overview.sort_failures_first(self.record.results)]

    @cached_property
    def facets(self) -> dict[str, dict[str, set[int]]]:
        """Case indices by facet name and value."""
        metrics = [metric.info.name for metric in self.summary["groups"].quality]
        index_sets: dict[str, dict[str, set[int]]] = {name: defaultdict(set) for name in FACETS}
        for index, result in enumerate(self.record.results):
            for name, value in html.iter_facets(result, metrics):
                index_sets[name][value].add(index)
        return {name: dict(values) for name, values in index_sets.items()}

    @cached_property
    def slicing(self) -> Slicing:
        return slice_run(self.record)

    @cached_property
    def advice(self) -> Advice:
        return advise_by_rule(self.record, self.record.results)

    @cached_property
    def indices_by_key(self) -> dict[tuple[str, str], int]:
        return {(result.suite, result.id): index for index, result in enumerate(self.record.results)}

    @cached_property
    def _search_texts(self) -> list[str]:
        gettext = load_translations("ja").gettext
        return [_normalize_text("\n".join(iter_searchable_texts(r.attempts, gettext))) for r in self.record.results]

    def filter_cases(self, filters: Mapping[str, str]) -> list[int]:
        """Returns the indices of matching cases, failures first. Every word of the `text` filter must match."""
        indices = self.sorted_indices
        for name in FACETS:
            if value := filters.get(name):
                indices = list(filter(self.facets[name].get(value, set()).__contains__, indices))
        for word in dict.fromkeys(_normalize_text(filters.get("text", "")).split()):
            texts = self._search_texts
            indices = [index for index in indices if word in texts[index]]
        return indices


def find_run(store: Store, reference: str) -> RunRecord:
    try:
        return store.runs.find(reference)
    except InputError as error:
        raise NotFound(get_error_message(error)) from None


def _get_version(run: RunRecord) -> tuple[Any, ...]:
    """Returns a value that changes whenever any process updates `run`."""
    return run.state, run.seconds, run.name, run.tally, run.spend


class RunCache:
    """An LRU cache of runs. Its methods are blocking and thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: dict[str, CachedRun] = {}
        self._entries_lock = threading.Lock()
        self._load_lock = threading.Lock()

    def load(self, reference: str) -> CachedRun:
        """Returns the run with the current labels applied to its undecided scores."""
        cached_run = self.load_stored(reference)
        return cached_run.apply_labels(load_labels(self._store)) if cached_run.undecided_case_ids else cached_run

    def load_stored(self, reference: str) -> CachedRun:
        """Returns the run with its scores as the metrics gave them."""
        header = find_run(self._store, reference)
        if cached_run := self._get_cached(header):
            return cached_run
        # The lock makes concurrent requests for one large run load it only once.
        with self._load_lock, pause_garbage_collection():
            return self._get_cached(header) or self._insert(self._store.runs.load(header.id))

    def preload_summary(self, run: RunRecord) -> None:
        """Precomputes the summary of `run`, which is likely to be requested next."""
        if run.state == "finished":
            self.load(run.id).summary  # noqa: B018

    def _get_cached(self, header: RunRecord) -> CachedRun | None:
        with self._entries_lock:
            cached_run = self._entries.pop(header.id, None)
            if cached_run and _get_version(cached_run.record) == _get_version(header):
                return self._entries.setdefault(header.id, cached_run)
            return None

    def _insert(self, record: RunRecord) -> CachedRun:
        cached_run = CachedRun(record, self._store.runs.get_size(record.id))
        if record.state != "running":
            with self._entries_lock:
                self._entries[record.id] = cached_run
                while len(self._entries) > 1 and sum(entry.size for entry in self._entries.values()) > MAX_CHARACTERS:
                    del self._entries[next(iter(self._entries))]
            if cached_run.size > GC_FREEZE_CHARACTERS:
                # A GC pass over these objects would stall every request. Reference counting still frees them.
                gc.freeze()
        return cached_run


def get_run_cache(request: Request) -> RunCache:
    state = request.app.state
    if not hasattr(state, "run_cache"):
        state.run_cache = RunCache(state.context.store)
    runs: RunCache = state.run_cache
    return runs


ServerRunCache = Annotated[RunCache, Depends(get_run_cache)]
