"""Current counts for lists of runs. A run's results are loaded only after a label on its undecided cases changes."""

from collections.abc import Sequence

import msgspec

from shinsa.core import Outcome, RunRecord
from shinsa.core.messages import decode_message, to_plain_text
from shinsa.engine.fingerprints import fingerprint
from shinsa.engine.settlement import UNDECIDED_INDEX, list_settling_labels, load_settled_run
from shinsa.results.summary import Summary, count_cases, summarise_run
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label
from shinsa.store.messages import encode_text_fields

_SUMMARY_CACHE = "settledSummaries"


class TallyReader:
    """Reads current case counts and summaries. It caches the labels, so use one instance per listing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._labels: Sequence[Label] | None = None

    def count_cases(self, run: RunRecord) -> dict[str, int]:
        """Returns the case counts of `run`, which needs no results, in the form of `summary.count_cases`."""
        index = self._store.documents.find(UNDECIDED_INDEX, run.id) if run.tally[Outcome.INCONCLUSIVE] else None
        if index is None or run.state == "running":
            return count_cases(run.tally, 0)
        if revisions := self._list_revisions(index["case_ids"]):
            return self._load_summary(run, revisions).case_counts
        return count_cases(run.tally, index["undecided_count"])

    def find_summary(self, run_id: str) -> Summary | None:
        """Returns the current summary of a run that has undecided scores. No label can change any other run's."""
        index = self._store.documents.find(UNDECIDED_INDEX, run_id)
        if index is None:
            return None
        return self._load_summary(self._store.runs.find(run_id), self._list_revisions(index["case_ids"]))

    def _list_revisions(self, case_ids: Sequence[str]) -> list[int]:
        if self._labels is None:
            self._labels = list_settling_labels(self._store.labels.get_latest())
        undecided_ids = set(case_ids)
        return [label.revision for label in self._labels if label.case_id in undecided_ids]

    def _load_summary(self, run: RunRecord, revisions: Sequence[int]) -> Summary:
        cache_key = fingerprint([run.state, run.seconds, revisions])
        cached = self._store.documents.find(_SUMMARY_CACHE, run.id)
        if cached and cached["key"] == cache_key:
            return msgspec.convert(cached["summary"], Summary, dec_hook=lambda _, text: decode_message(text))
        summary = summarise_run(load_settled_run(self._store, run.id))
        body = {"key": cache_key, "summary": msgspec.to_builtins(encode_text_fields(summary), enc_hook=to_plain_text)}
        self._store.documents.attach(run.id, {(_SUMMARY_CACHE, run.id): body})
        return summary
