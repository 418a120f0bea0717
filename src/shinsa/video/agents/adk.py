"""`direct` and `staged` as ADK agents, for `shinsa eval`, `adk web` or any runner."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event, EventActions
from google.genai import types
from pydantic import InstanceOf

from shinsa.agents.base import HarnessError
from shinsa.agents.shared_resources import CURRENT_RESOURCES, SharedResourcesMixin
from shinsa.core import InputError, Media, ModelSpec, Step, Usage, to_json
from shinsa.formats.steps import read_steps, write_steps
from shinsa.models.pool import ModelPool
from shinsa.store.database import get_media_cache_directory
from shinsa.video.agents.defaults import choose_language, choose_model
from shinsa.video.agents.session import UsageTrackingModel, VideoSession
from shinsa.video.agents.stages import Stage, get_stages

STATE_KEY = "steps"
"""The session state key under which each stage passes its steps to the next."""


class _VideoAgent(BaseAgent, SharedResourcesMixin):
    vision_model: str | InstanceOf[ModelSpec] | None = None
    language: str | None = None

    def validate_model(self) -> None:
        choose_model(self.vision_model, ModelPool())

    def get_max_concurrency(self) -> int | None:
        """Returns 1 for a local model, because time in its queue would count toward a case's timeout."""
        try:
            return 1 if choose_model(self.vision_model, ModelPool()).endpoint.protocol == "local" else None
        except InputError:
            return None


class StageAgent(_VideoAgent):
    """Runs one `Stage` on the video in the user's message."""

    stage: InstanceOf[Stage]

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event]:
        video, request = _read_message(ctx.user_content)
        previous_steps = read_steps(ctx.session.state.get(STATE_KEY, []), f"the session's {STATE_KEY}")
        if resources := CURRENT_RESOURCES.get():
            coroutine = self._run_stage(resources.models, video, request, previous_steps)
            steps, model = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, resources.loop))
        else:
            models = ModelPool()
            try:
                steps, model = await self._run_stage(models, video, request, previous_steps)
            finally:
                await models.close()
        for usage in model.usages:
            yield self._build_event(ctx, model_version=model.spec.name, usage_metadata=_build_usage_metadata(usage))
        answer = {STATE_KEY: write_steps(steps)}
        content = types.Content(role="model", parts=[types.Part(text=to_json(answer))])
        yield self._build_event(ctx, content=content, actions=EventActions(state_delta=answer))

    async def _run_stage(
        self, models: ModelPool, video: Media, request: str, previous_steps: list[Step]
    ) -> tuple[list[Step], UsageTrackingModel]:
        model = UsageTrackingModel(choose_model(self.vision_model, models))
        session = VideoSession(
            video=video,
            model=model,
            language=choose_language(self.language, request),
            request=request,
            cache_directory=get_media_cache_directory(),
        )
        try:
            return await self.stage.run(session, previous_steps), model
        except InputError as error:
            raise HarnessError(str(error)) from None

    def _build_event(self, ctx: InvocationContext, **fields: Any) -> Event:
        return Event(invocation_id=ctx.invocation_id, author=self.name, branch=ctx.branch, **fields)


class StagedAgent(_VideoAgent):
    """Runs its sub-agents in order. ADK's SequentialAgent is deprecated, and a Workflow cannot be a sub-agent."""

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event]:
        for agent in self.sub_agents:
            async with aclosing(agent.run_async(ctx)) as events:
                async for event in events:
                    yield event


def make_agent(kind: str, model: str | ModelSpec | None = None, language: str | None = None) -> BaseAgent:
    """Returns a new `direct` or `staged` agent. Its answer is JSON: `{"steps": [...]}`.

    The model defaults to SHINSA_VIDEO_MODEL and then to the local one, and the language to the message's.
    """
    choose_language(language, "")
    agents: list[BaseAgent] = [
        StageAgent(name=stage.name, description=stage.description, stage=stage, vision_model=model, language=language)
        for stage in get_stages(kind)
    ]
    if len(agents) == 1:
        return agents[0]
    description = "Writes the work in a video as timed steps, in three stages."
    return StagedAgent(name=kind, description=description, sub_agents=agents, vision_model=model, language=language)


def _read_message(message: types.Content | None) -> tuple[Media, str]:
    """Returns the video and the text of `message`. Raises HarnessError unless it has exactly one video."""
    parts = (message.parts if message else None) or []
    shared_videos = resources.videos if (resources := CURRENT_RESOURCES.get()) else {}
    files = []
    for part in parts:
        if (blob := part.inline_data) and blob.data:
            files.append(Media.from_bytes(blob.data, blob.mime_type or "", blob.display_name))
        elif (file := part.file_data) and file.file_uri:
            files.append(shared_videos.get(file.file_uri) or Media(file.mime_type or "", uri=file.file_uri))
    if len(videos := [media for media in files if media.is_video]) != 1:
        attachment_types = f" It has: {', '.join(media.mime_type for media in files)}." if files else ""
        raise HarnessError(f"The message must have exactly one video.{attachment_types}")
    return videos[0], "\n".join(part.text for part in parts if part.text)


def _build_usage_metadata(usage: Usage | None) -> types.GenerateContentResponseUsageMetadata | None:
    if usage is None:
        return None
    return types.GenerateContentResponseUsageMetadata(
        prompt_token_count=usage.input,
        cached_content_token_count=usage.cached,
        candidates_token_count=usage.output - usage.thoughts,
        thoughts_token_count=usage.thoughts,
        total_token_count=usage.total,
    )


direct = make_agent("direct")
staged = make_agent("staged")
