"""Compares a new revision with the one that it replaces."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from msgspec.structs import asdict

from shinsa.core.hosting import ChangeKind, Revision, RevisionChanges
from shinsa.host.bundles import Bundle, Manifest

MAX_LISTED_FILES = 200


def compare_revisions(base: Revision, base_bundle: Bundle, revision: Revision, bundle: Bundle) -> RevisionChanges:
    base_manifest, manifest = base_bundle.read_manifest(), bundle.read_manifest()
    files = _compare_mappings(base_bundle.read_digests(), bundle.read_digests())
    old_settings, new_settings = _collect_settings(base, base_manifest), _collect_settings(revision, manifest)
    return RevisionChanges(
        base=base.number,
        files=dict(islice(files.items(), MAX_LISTED_FILES)),
        file_count=len(files),
        variables=_compare_mappings(base_manifest.env_vars, manifest.env_vars),
        settings={name: (old, new_settings[name]) for name, old in old_settings.items() if old != new_settings[name]},
    )


def _collect_settings(revision: Revision, manifest: Manifest) -> dict[str, Any]:
    return asdict(revision.settings) | {"entry": manifest.entry, "working_directory": manifest.working_directory}


def _compare_mappings(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, ChangeKind]:
    return {
        key: "added" if key not in old else "removed" if key not in new else "modified"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    }
