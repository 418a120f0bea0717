"""Alignment versions and their scopes, in the documents table."""

import hashlib

from shinsa.core import InputError, Message, suggest_name, to_json
from shinsa.core.alignment import AlignmentScope, AlignmentVersion
from shinsa.store.hosted.documents import DocumentStore

_SCOPE_KIND, _VERSION_KIND = "alignment_scope", "alignment_version"


class AlignmentStore:
    """Versions are append-only. Only a scope's active version changes."""

    def __init__(self, documents: DocumentStore) -> None:
        self._documents = documents

    def list_scopes(self) -> list[AlignmentScope]:
        scopes = [AlignmentScope.model_validate(body) for body in self._documents.list_bodies(_SCOPE_KIND)]
        return sorted(scopes, key=lambda scope: (scope.agent, scope.metric))

    def get_scope(self, agent: str, metric: str) -> AlignmentScope:
        """Returns the stored scope, or an empty one."""
        body = self._documents.find(_SCOPE_KIND, _build_key(agent, metric))
        return AlignmentScope.model_validate(body or {"agent": agent, "metric": metric})

    def save_scope(self, scope: AlignmentScope) -> None:
        self._documents.save(_SCOPE_KIND, _build_key(scope.agent, scope.metric), scope.model_dump())

    def list_versions(self, scope: AlignmentScope) -> list[AlignmentVersion]:
        """Returns the versions in ascending order."""
        bodies = self._documents.list_bodies(_VERSION_KIND, _build_key(scope.agent, scope.metric))
        return [AlignmentVersion.model_validate(body) for body in bodies]

    def get_version(self, scope: AlignmentScope, number: int) -> AlignmentVersion:
        if body := self._documents.find(_VERSION_KIND, _build_version_key(scope, number)):
            return AlignmentVersion.model_validate(body)
        raise InputError(
            Message(
                t"The guidelines for {scope.metric} of agent {scope.agent!r} have no version {number}. "
                t"The latest is {len(self.list_versions(scope))}."
            )
        )

    def get_active_version(self, scope: AlignmentScope) -> AlignmentVersion | None:
        return self.get_version(scope, scope.active_version) if scope.active_version else None

    def add_version(self, scope: AlignmentScope, version: AlignmentVersion) -> None:
        """Stores `version` under the next free number, which it sets in `version`, and activates it in `scope`."""
        alignment = version.alignment
        alignment.version = len(self.list_versions(scope)) + 1
        while not self._documents.create(
            _VERSION_KIND, _build_version_key(scope, alignment.version), version.model_dump()
        ):
            alignment.version += 1
        scope.active_version = alignment.version
        self.save_scope(scope)

    def find_scope(self, metric: str, agent: str | None) -> AlignmentScope:
        """Returns the only scope for `metric` and, if given, `agent`. Raises InputError for none or several."""
        scopes = self.list_scopes()
        candidates = [scope for scope in scopes if scope.metric == metric]
        if not candidates:
            hint = suggest_name(metric, [scope.metric for scope in scopes])
            raise InputError(
                Message(t"No guidelines are stored for the metric {metric!r}.{hint} See `shinsa guidelines list`.")
            )
        matches = [scope for scope in candidates if agent in (None, scope.agent)]
        if len(matches) != 1:
            names = ", ".join(repr(scope.agent) for scope in candidates)
            raise InputError(
                Message(t"Guidelines for {metric} are stored for these agents: {names}. Name one with --agent.")
            )
        return matches[0]


def _build_key(agent: str, metric: str) -> str:
    return hashlib.sha256(to_json([agent, metric]).encode()).hexdigest()[:32]


def _build_version_key(scope: AlignmentScope, number: int) -> str:
    return f"{_build_key(scope.agent, scope.metric)}/{number:09d}"
