"""Gets a request's samples from the cache, from the model, or through a batch file."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from shinsa.core import Media, Message, ModelError, ModelSpec, RunStopped, ShinsaError, to_json
from shinsa.core.run import JudgeVersion
from shinsa.judge import video_input
from shinsa.judge.sampler_versions import JudgeVersions, format_judge
from shinsa.models.batch import build_batch_line
from shinsa.models.pool import Model, ModelPool
from shinsa.models.prompt import Prompt
from shinsa.store.evaluation.judge_cache import REQUEST_HASH_LENGTH, BatchLine, JudgeCache, StoredRequest

MAX_ATTEMPTS = 3
"""The maximum number of attempts to get a parsable reply for one sample."""


class BatchPendingError(ShinsaError):
    """The request was added to a batch file, and its results have not arrived."""

    def __init__(self) -> None:
        super().__init__(Message("Waiting for the judge's batch results."))


@dataclass(frozen=True)
class JudgeRequest:
    """A prompt for a judge model."""

    spec: ModelSpec
    prompt: Prompt
    cost_weights: Mapping[str, float]
    """The weights by which the cost is divided among metrics or other purposes."""
    salt: str = ""
    """Part of the cache key, so samples cached with another salt are not reused."""


class Sampler:
    """Returns a request's samples from the judge cache, and requests those that are missing."""

    def __init__(
        self,
        models: ModelPool,
        store: JudgeCache,
        *,
        batch: bool = False,
        salt: str = "",
        run_id: str = "",
        judges: dict[str, JudgeVersion] | None = None,
        video_preprocessor: video_input.VideoPreprocessor | None = None,
    ) -> None:
        """`salt` is part of every cache key. With `batch`, missing samples are added to `pending`, not requested.

        `judges` is the plan's, for a run that must not mix judges.
        """
        self._preprocessor = video_preprocessor or video_input.VideoPreprocessor(None)
        self.models = models
        self._store = store
        self._batch = batch
        self._salt = salt
        self._run_id = run_id
        self.versions = JudgeVersions(models, store, run_id, judges)
        self._requested_keys: set[str] = set()
        self._uncounted_keys: set[str] = set()
        self.cached_votes = 0
        self.stop_error: RunStopped | None = None
        """The error that stopped further requests. Cached samples are still returned."""
        self.pending: dict[str, tuple[BatchLine, dict[str, Any]]] = {}
        """In batch mode, the requests without results, each with its batch file line, by `custom_id`."""
        self._batch_lines: dict[str, BatchLine] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def load(self) -> None:
        """Reads the served models and the run's batch lines off the event loop."""
        await self.versions.load()
        if self._batch:
            self._batch_lines = await self._store.submit(self._store.get_batch_lines, self._run_id)

    async def check_judge(self, spec: ModelSpec) -> None:
        """Updates the judge's part of the cache keys. Raises RunStopped if its model changed during the run."""
        if self._batch:  # No server is called, and every round must use the keys of the first.
            self.versions.get_version(spec).listing_key = self.versions.get_listing_key(spec)
            return
        try:
            await self.versions.check_listing(spec)
        except RunStopped as error:
            self.stop_error = self.stop_error or error
            raise

    def resolve_cache_key(self, request: JudgeRequest) -> str:
        """Returns the key of the request's votes. Batch runs and live runs of one judge reuse each other's."""
        prompt, spec = request.prompt, request.spec
        parts = [part.identity if isinstance(part, Media) else part for part in prompt.parts]
        model_identity = self.versions.get_version(spec).identity
        identity: list[object] = [self._salt + request.salt, model_identity, prompt.system, parts, prompt.schema]
        if video_input.has_video(prompt):
            identity += [video_input.VERSION, self._supports_video(request)]
        if listing_key := self.versions.get_listing_key(spec):
            identity.append(listing_key)
        request_hash = hashlib.sha256(to_json(identity).encode()).hexdigest()[:REQUEST_HASH_LENGTH]
        return self.versions.build_vote_key(spec, request_hash)

    def reset_cache_count(self) -> None:
        """Restarts `cached_votes` for a second scoring pass, in which the first pass's votes are not counted."""
        self.cached_votes, self._uncounted_keys = 0, set(self._requested_keys)

    async def is_cached(self, request: JudgeRequest) -> bool:
        return bool(await self._store.submit(self._store.get_votes, self.resolve_cache_key(request)))

    async def preprocess_request(self, request: JudgeRequest) -> JudgeRequest:
        """Returns `request` with its videos in a format that the model accepts. Raises ModelError if that fails."""
        if not video_input.has_video(request.prompt):
            return request
        is_native = self._supports_video(request)
        return replace(request, prompt=await self._preprocessor.convert_videos(request.prompt, native=is_native))

    def _supports_video(self, request: JudgeRequest) -> bool:
        """Batch files use OpenAI's format, which does not support video."""
        return not self._batch and video_input.supports_video(self.models.get(request.spec).endpoint)

    async def get_samples[T](
        self, request: JudgeRequest, indices: Sequence[int], parse: Callable[[str], T | None], key: str | None = None
    ) -> list[T]:
        """Returns the parsable samples among `indices`, in order. Raises ModelError if there is none.

        Pass `key` if it was resolved after `check_judge`, because computing it hashes the evidence.
        """
        if key is None:
            await self.check_judge(request.spec)
            key = self.resolve_cache_key(request)
        # Identical requests are serialized, so that the second reads the first one's votes from the cache.
        async with self._locks.setdefault(key, asyncio.Lock()):
            stored = await self._store.submit(self._store.get_votes, key)
            parsed = {
                index: value for index in indices if index in stored and (value := parse(stored[index])) is not None
            }
            if parsed:
                self.versions.record_cache_hit(request.spec)
            if not (self._batch or key in self._uncounted_keys):  # Batch results are in the cache, but were billed.
                self.cached_votes += len(parsed)
            if missing := [index for index in indices if index not in parsed]:
                request = await self.preprocess_request(request)
                await self._save_request(key, request)
                if not self._batch:
                    await self._request_samples(key, request, missing, parse, parsed)
                elif not (error := self._add_to_batch(key, request, missing)):
                    raise BatchPendingError
                elif not parsed:
                    raise ModelError(Message(t"The batch request to {request.spec.name} failed: {error}."))
        return [parsed[index] for index in sorted(parsed)]

    async def _request_samples[T](
        self,
        key: str,
        request: JudgeRequest,
        missing: list[int],
        parse: Callable[[str], T | None],
        parsed: dict[int, T],
    ) -> None:
        model = self.models.get(request.spec)
        invalid_replies: dict[int, list[str]] = {index: [] for index in missing}

        async def request_chunk(indices: Sequence[int]) -> None:
            reply = await model.generate(request.prompt, len(indices), purposes=dict(request.cost_weights))
            await self.versions.record_reply(request.spec, reply.served_model)
            if (vote_key := self.versions.build_vote_key(request.spec, key)) != key:
                await self._save_request(vote_key, request)
            self._requested_keys.add(vote_key)
            valid_replies = {}
            for index, text in zip(indices, reply.samples, strict=False):
                if (value := parse(text)) is None:
                    invalid_replies[index].append(text)
                else:
                    parsed[index] = value
                    valid_replies[index] = text
            await self._store.submit(self._store.save_votes, vote_key, valid_replies)

        while remaining := [
            index for index in missing if index not in parsed and len(invalid_replies[index]) < MAX_ATTEMPTS
        ]:
            outcomes = await asyncio.gather(
                *map(request_chunk, _split_indices(remaining, model)), return_exceptions=True
            )
            if failure := next((outcome for outcome in outcomes if outcome), None):
                if isinstance(failure, RunStopped):
                    self.stop_error = self.stop_error or failure
                elif parsed and isinstance(failure, ModelError):
                    return
                raise failure
        if not parsed:
            last_reply = " ".join(invalid_replies[missing[-1]][-1].split())
            raise ModelError(
                Message(
                    t"{request.spec.name} gave no readable reply in {MAX_ATTEMPTS} tries. The last: "
                    t"{last_reply[:200]!r}"
                )
            )

    async def _save_request(self, key: str, request: JudgeRequest) -> None:
        prompt = request.prompt
        texts = [part for part in prompt.parts if isinstance(part, str)]
        media = [part for part in prompt.parts if isinstance(part, Media)]
        stored = StoredRequest(request.spec.name, prompt.system, texts, media, prompt.schema)
        await self._store.submit(self._store.save_request, key, stored)

    def _add_to_batch(self, key: str, request: JudgeRequest, indices: list[int]) -> str | None:
        """Adds one line for each sample. Returns an error if every one of these lines has failed permanently."""
        spec, errors = request.spec, []
        judge = format_judge(self.versions.get_version(spec))
        for index in indices:
            custom_id = f"{key}-{1 << index:x}"
            line = self._batch_lines.get(custom_id)
            line = line or BatchLine(custom_id, key, [index], dict(request.cost_weights), spec, judge=judge)
            if line.answered:  # The reply was JSON, but not a valid vote.
                line.answered, line.failure_count = False, line.failure_count + 1
                if line.failure_count >= MAX_ATTEMPTS:
                    line.error = Message(t"{MAX_ATTEMPTS} batch replies did not match the schema")
            if line.error:
                errors.append(line.error)
            else:
                body = build_batch_line(custom_id, spec, request.prompt, 1, line.max_output_tokens)
                self.pending[custom_id] = line, body
        return errors[0] if len(errors) == len(indices) else None


def _split_indices(indices: Sequence[int], model: Model) -> list[Sequence[int]]:
    return [indices[start : start + model.max_samples] for start in range(0, len(indices), model.max_samples)]
