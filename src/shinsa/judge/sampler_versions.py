"""Tracks the server and model behind each judge's name, so that one run never mixes two models' votes."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from time import monotonic

from shinsa.core import Message, ModelSpec, RunStopped, to_json
from shinsa.core.run import JudgeVersion
from shinsa.models.pool import ModelPool
from shinsa.store.evaluation.judge_cache import LISTING_PREFIX, JudgeCache, ServedModels

LISTING_TTL_SECONDS = 10.0
"""How long a context without a plan, which may live as long as a server, reuses a model list."""


def compute_spec_key(spec: ModelSpec) -> str:
    """Returns the key of `spec` in `Plan.judges`."""
    return hashlib.sha256(to_json([spec.name, spec.base_url, sorted(spec.settings.items())]).encode()).hexdigest()[:16]


def resolve_judge_version(spec: ModelSpec, models: ModelPool) -> JudgeVersion:
    """Returns the version that `spec` names in the current environment."""
    model = models.get(spec)
    return JudgeVersion(spec.name, model.endpoint.address, model.identity)


def format_judge(version: JudgeVersion) -> str:
    return Message(t"{version.name} at {version.address}")


def get_stored_listing_key(version: JudgeVersion, served_models: Mapping[str, ServedModels]) -> str:
    """Returns the listing key of the model that the judge's server was last seen to list."""
    record = served_models.get(LISTING_PREFIX + format_judge(version))
    return record.listing_key if record else ""


def format_listing_change(version: JudgeVersion) -> str:
    return Message(t"{version.address} now lists another model under that name")


def format_judge_change(run_id: str, version: JudgeVersion, change: str) -> str:
    """Returns the error message for a judge that differs from `version`, as `change` describes."""
    return Message(
        t"The judge {version.name} changed during run {run_id}: {change}. A run never mixes two judges' verdicts. "
        t"Restore the judge and resume, or score every case with the new one: "
        t"shinsa resume {run_id} --judge {version.name}"
    )


class JudgeVersions:
    """The judge versions of one run. Until a judge replies, its model is assumed to be the latest one in the store."""

    def __init__(
        self, models: ModelPool, store: JudgeCache, run_id: str, pinned: dict[str, JudgeVersion] | None
    ) -> None:
        """`pinned` is the plan's `judges`, and is updated in place. Without it, any change of model is accepted."""
        self._models, self._store, self._run_id = models, store, run_id
        self._is_pinned = pinned is not None
        self._versions = {} if pinned is None else pinned
        self._confirmed_models = {format_judge(v): v.served_model for v in self._versions.values() if v.served_model}
        self.changes: list[str] = []
        """A sentence for each judge whose first reply came from another model than its cached votes."""
        self._listing_notes: list[str] = []
        self._listing_times: dict[str, float] = {}
        self._listing_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @cached_property
    def _served_models(self) -> dict[str, ServedModels]:
        return self._store.list_served_models()

    async def load(self) -> None:
        """Reads the store off the event loop. Otherwise the first cache key reads it."""
        self._served_models = await self._store.submit(self._store.list_served_models)

    def get_version(self, spec: ModelSpec) -> JudgeVersion:
        if (key := compute_spec_key(spec)) not in self._versions:
            self._versions[key] = resolve_judge_version(spec, self._models)
        return self._versions[key]

    def get_listing_key(self, spec: ModelSpec) -> str:
        """Returns the part of a cache key that changes when the server lists another model under the judge's name."""
        version = self.get_version(spec)
        if version.listing_key is None:
            return get_stored_listing_key(version, self._served_models)
        return version.listing_key

    async def check_listing(self, spec: ModelSpec) -> None:
        """Reads the server's model list, once for a run. If it is unavailable, the stored listing still applies.

        Raises RunStopped if the run started with another listing.
        """
        version = self.get_version(spec)
        judge = format_judge(version)
        async with self._listing_locks[judge]:
            checked_at = self._listing_times.get(judge)
            if checked_at is None or (not self._is_pinned and monotonic() - checked_at > LISTING_TTL_SECONDS):
                await self._update_listing(spec, judge)
                self._listing_times[judge] = monotonic()
        listing_key = get_stored_listing_key(version, self._served_models)
        if self._is_pinned and version.listing_key not in (None, listing_key):
            raise RunStopped(format_judge_change(self._run_id, version, format_listing_change(version)))
        version.listing_key = listing_key

    async def _update_listing(self, spec: ModelSpec, judge: str) -> None:
        if (digest := await self._models.get(spec).fetch_listing_digest()) is None:
            return
        name = LISTING_PREFIX + judge
        previous = self._served_models.get(name)
        self._served_models[name] = await self._store.submit(self._store.save_served_model, name, digest)
        if previous and previous.latest != digest:
            self._listing_notes.append(
                Message(t"{judge} now lists another model, so the previous model's votes and rubrics are not reused.")
            )

    def build_vote_key(self, spec: ModelSpec, request_key: str) -> str:
        judge = format_judge(self.get_version(spec))
        record = self._served_models.get(judge)
        if record is None:
            return request_key
        return record.build_vote_key(request_key, self._confirmed_models.get(judge, record.latest))

    def record_cache_hit(self, spec: ModelSpec) -> None:
        version = self.get_version(spec)
        if record := self._served_models.get(judge := format_judge(version)):
            version.served_model = self._confirmed_models.get(judge, record.latest)

    async def record_reply(self, spec: ModelSpec, served_model: str | None) -> None:
        """Raises RunStopped if the run already has a reply from another model."""
        version = self.get_version(spec)
        judge = format_judge(version)
        if served_model is None:
            return
        previous = self._served_models.get(judge)
        if previous is None or previous.latest != served_model:
            record = await self._store.submit(self._store.save_served_model, judge, served_model)
            self._served_models[judge] = record
        if not self._is_pinned:
            return
        if judge not in self._confirmed_models:
            self._confirmed_models[judge] = served_model
            self._record_change(judge, previous, served_model)
        if (expected_model := self._confirmed_models[judge]) != served_model:
            change = Message(t"{version.address} now replies as {served_model}, not {expected_model}")
            raise RunStopped(format_judge_change(self._run_id, version, change))
        version.served_model = served_model

    def list_notes(self) -> list[str]:
        """Returns the changes, and the model behind each alias whose votes all came from the cache."""
        changes = self._listing_notes + self.changes
        return changes + [
            Message(
                t"All votes of {judge} came from the cache, and were given by {version.served_model}. --no-cache asks "
                t"the model that it serves now."
            )
            for version in self._versions.values()
            if (judge := format_judge(version)) not in self._confirmed_models
            and version.served_model
            and not version.served_model.startswith(version.name.rpartition("/")[2])
        ]

    def _record_change(self, judge: str, previous: ServedModels | None, served_model: str) -> None:
        assumed_model = previous.latest if previous else self._served_models[judge].first
        if assumed_model != served_model:
            self.changes.append(
                Message(
                    t"{judge} now replies as {served_model}, so the cached votes of {assumed_model} no longer apply."
                )
            )
