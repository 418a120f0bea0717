"""Lists, exports, imports and activates the versions of the guidelines that `align_judge` stores."""

import time
from pathlib import Path

import msgspec

from shinsa.api.ground_truth.labels import resolve_reviewer
from shinsa.api.inputs import PathLike
from shinsa.api.resources import open_store
from shinsa.core import InputError
from shinsa.core.alignment import Alignment, AlignmentVersion
from shinsa.report.files import write_file
from shinsa.store.evaluation.alignments import AlignmentStore


def list_guidelines() -> list[tuple[AlignmentVersion, bool]]:
    """Returns every stored version, each with whether it is active."""
    with open_store() as store:
        alignments = AlignmentStore(store.documents)
        return [
            (version, version.alignment.version == scope.active_version)
            for scope in alignments.list_scopes()
            for version in alignments.list_versions(scope)
        ]


def load_guidelines(
    metric: str, version: int | None = None, *, agent: str | None = None
) -> tuple[AlignmentVersion, bool]:
    """Returns `version`, by default the active or else the latest one, and whether it is active."""
    with open_store() as store:
        alignments = AlignmentStore(store.documents)
        scope = alignments.find_scope(metric, agent)
        if version is None:
            version = scope.active_version or len(alignments.list_versions(scope))
        return alignments.get_version(scope, version), version == scope.active_version


def export_guidelines(metric: str, path: PathLike, version: int | None = None, *, agent: str | None = None) -> None:
    """Writes a version of a metric's guidelines as a JSON file to edit and import.

    Args:
        metric: The metric's name.
        path: The file to create.
        version: The version number. The default is the active version, or else the latest.
        agent: The agent's name. It is required if several agents have guidelines for `metric`.

    Raises:
        InputError: `path` exists, or there is no such version.
    """
    if Path(path).expanduser().is_file() and str(path) != "/dev/stdout":
        raise InputError(f"{path} exists, and may contain manual edits. Choose another path, or delete it.")
    stored, _ = load_guidelines(metric, version, agent=agent)
    write_file(path, [msgspec.json.format(msgspec.json.encode(stored.alignment.model_dump())), b"\n"])


def import_guidelines(path: PathLike) -> AlignmentVersion:
    """Stores the file as a new version and activates it, without validating it against labels.

    Raises InputError if `path` is not a file as `export_guidelines` writes it.
    """
    try:
        content = msgspec.json.decode(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: is not UTF-8 JSON: {error}.") from None
    alignment = Alignment.parse(content, str(path))
    with open_store() as store:
        alignments = AlignmentStore(store.documents)
        scope = alignments.get_scope(alignment.agent, alignment.metric)
        parents = [
            parent for parent in alignments.list_versions(scope) if parent.alignment.version == alignment.version
        ]
        version = AlignmentVersion(
            alignment=alignment,
            origin="imported",
            source=str(path),
            author=resolve_reviewer(),
            created=time.time(),
            training_keys=parents[0].training_keys if parents else [],
        )
        alignments.add_version(scope, version)
    return version


def activate_guidelines(metric: str, version: int | None, *, agent: str | None = None) -> None:
    """Makes later runs use `version`, or no guidelines if it is None. No version is deleted.

    `agent` is needed if several agents have guidelines for `metric`. Raises InputError if there is no such version.
    """
    with open_store() as store:
        alignments = AlignmentStore(store.documents)
        scope = alignments.find_scope(metric, agent)
        scope.active_version = None if version is None else alignments.get_version(scope, version).alignment.version
        alignments.save_scope(scope)
