"""Deploys and rolls back the revisions of one agent."""

import asyncio
import time
from collections.abc import Mapping
from copy import deepcopy

import msgspec
from msgspec.structs import replace

from shinsa.core import AgentInfo, InputError, Message, describe_error
from shinsa.core.hosting import Conflict, DeployFailed, Deployment, DeploySettings, NotFound, Revision, Source
from shinsa.host.limits import validate_settings
from shinsa.host.methods import BUILT_IN_METHODS
from shinsa.host.pool.instances import InstanceConfig
from shinsa.host.pool.logs import Log
from shinsa.host.pool.pool import InstancePool
from shinsa.host.revision_changes import compare_revisions
from shinsa.host.state.store_thread import StoreThread
from shinsa.host.variables import check_variables

MAX_RETAINED_REVISIONS = 20
"""Applies separately to ready revisions and to failed ones."""


def _build_eval_revision(revision: Revision | None) -> Revision | None:
    """Returns `revision` with at most one instance, which runs one request at a time."""
    if revision is None:
        return None
    return replace(revision, settings=replace(revision.settings, min_instances=0, max_instances=1, concurrency=1))


class DeploymentController:
    """Owns one deployment's record, instance pool and log, and serializes changes to them."""

    def __init__(self, deployment: Deployment, config: InstanceConfig, log: Log, store_thread: StoreThread) -> None:
        self.deployment, self.log = deployment, log
        self._config, self._store_thread = config, store_thread
        for revision in deployment.revisions:
            if revision.state == "deploying":
                self._mark_failed(revision, "The server stopped during the deploy.")
            elif revision.state == "ready" and not config.get_bundle(revision.number).directory.is_dir():
                self._mark_failed(revision, "Its files are not in this server's SHINSA_HOME. Deploy the agent again.")
                if deployment.serving == revision.number:
                    deployment.serving = None
        self.pool = InstancePool(config, deployment.current)
        self.eval_pool = InstancePool(config, _build_eval_revision(deployment.current))
        """Runs the eval cases that must not share an instance: those with `reset_data`, and reruns after a crash."""
        self.change_lock = asyncio.Lock()

    async def update(
        self, source: Source | None, settings: DeploySettings | None, env_vars: Mapping[str, str] | None
    ) -> None:
        async with self.change_lock:
            revision = await self._add_revision(source, settings, env_vars)
            try:
                await self.save()
                await self._activate_revision(revision)
            except BaseException as error:
                self._mark_failed(revision, describe_error(error))
                await self.save()
                if not isinstance(error, DeployFailed):
                    raise
                serving_note = (
                    f" Revision {self.deployment.serving} is still serving." if self.deployment.serving else ""
                )
                summary = f"Revision {revision.number} of {self.deployment.name} did not start.{serving_note}"
                raise DeployFailed(Message(t"{summary}\n{error}")) from None

    async def rollback(self, number: int | None) -> None:
        async with self.change_lock:
            ready = {revision.number: revision for revision in self.deployment.revisions if revision.state == "ready"}
            if number is None:
                number = max((older for older in ready if older < (self.deployment.serving or 0)), default=None)
                if number is None:
                    raise Conflict(Message(t"{self.deployment.name} has no earlier revision to go back to."))
            if number not in ready:
                available = ", ".join(map(str, ready)) or "none"
                raise NotFound(
                    Message(t"{self.deployment.name} has no revision {number} that can serve. It has: {available}.")
                )
            await self._activate_revision(ready[number])

    async def save(self) -> None:
        self.deployment.updated = time.time()
        await self._store_thread.submit(self._store_thread.store.deployments.save, deepcopy(self.deployment))

    async def close(self, reason: str) -> None:
        await asyncio.gather(self.pool.close(reason), self.eval_pool.close(reason))
        async with self.change_lock:
            self.log.close()

    async def _add_revision(
        self, source: Source | None, settings: DeploySettings | None, env_vars: Mapping[str, str] | None
    ) -> Revision:
        current, revisions = self.deployment.current, self.deployment.revisions
        current_bundle = self._config.get_bundle(current.number) if current else None
        if not (code := source or current_bundle):
            raise InputError(Message(t"{self.deployment.name} has no code yet. Give a source."))
        settings = validate_settings(settings or (current.settings if current else DeploySettings()))
        if env_vars is None:
            env_vars = current_bundle.read_manifest().env_vars if current_bundle else {}
        check_variables(env_vars)
        revision = Revision(revisions[-1].number + 1 if revisions else 1, time.time(), settings)
        revision.env_names = sorted(env_vars)
        bundle = self._config.get_bundle(revision.number)
        try:
            await asyncio.to_thread(bundle.write, code, env_vars)
            if current and current_bundle:
                revision.changes = await asyncio.to_thread(compare_revisions, current, current_bundle, revision, bundle)
        except BaseException:
            bundle.remove()
            raise
        revisions.append(revision)
        for state in ("ready", "failed"):
            for expired in [
                candidate for candidate in revisions if candidate.state == state and candidate is not current
            ][:-MAX_RETAINED_REVISIONS]:
                revisions.remove(expired)
                self._config.get_bundle(expired.number).remove()
        return revision

    async def _activate_revision(self, revision: Revision) -> None:
        async with self.pool.switch_revision(revision) as instance:
            assert instance.description
            revision.kind = instance.description["kind"]
            agent_methods = instance.description["methods"]
            revision.methods = agent_methods if revision.kind == "object" else BUILT_IN_METHODS | agent_methods
            revision.own_methods = list(agent_methods)
            revision.has_reset_data = instance.description["has_reset_data"]
            revision.is_reset_allowed = instance.description["is_reset_allowed"]
            revision.agents = msgspec.convert(instance.description["agents"], list[AgentInfo])
            revision.state = "ready"
            previous_number, self.deployment.serving = self.deployment.serving, revision.number
            try:
                await self.save()
            except BaseException:
                self.deployment.serving = previous_number
                raise
        self.eval_pool.revision = _build_eval_revision(revision)
        for instance in self.eval_pool.instances:
            instance.is_draining = True

    def _mark_failed(self, revision: Revision, error: str) -> None:
        revision.state, revision.error = "failed", error
        self._config.get_bundle(revision.number).remove()
