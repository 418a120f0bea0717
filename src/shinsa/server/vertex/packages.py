"""Converts an engine specification to the host's source, settings and environment variables."""

import base64
import io
import posixpath
import re
import tarfile
import zlib
from dataclasses import dataclass
from typing import Any

import msgspec

from shinsa.core import InputError
from shinsa.core.hosting import DeploySettings
from shinsa.formats.fields import Fields, omit_none
from shinsa.host.host import Source
from shinsa.server.vertex.storage import read_object
from shinsa.server.vertex.wire import get_object, get_objects, reject_fields
from shinsa.store import Store

_MAX_REQUIREMENTS_BYTES = 2**20
_COMMENT = re.compile(r"(?:^|\s)#.*")
_SDK_DEFAULT_ENV = {"GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY": "unspecified"}


@dataclass
class Package:
    """The inputs of a deployment. A field that is None keeps its current value."""

    source: Source | None
    settings: DeploySettings
    env_vars: dict[str, str] | None


def read_package(spec: Fields, store: Store, current_settings: DeploySettings) -> Package:
    """Reads the staged objects immediately, because the SDK reuses their names for every deployment."""
    reject_fields(spec, "container_spec")
    deployment, limits = get_object(spec, "deployment_spec"), get_object(spec, "deployment_spec", "resource_limits")
    reject_fields(deployment, "secret_env", "psc_interface_config", "agent_gateway_config")
    source, requirements = None, None
    if "package_spec" in spec:
        source, requirements = _read_staged_source(get_object(spec, "package_spec"), store)
    elif "source_code_spec" in spec:
        source, requirements = _read_inline_source(get_object(spec, "source_code_spec"))
    min_instances = deployment.get("min_instances", int)
    changes: dict[str, Any] = omit_none(
        requirements=None if requirements is None else _parse_requirements(requirements),
        min_instances=min_instances,
        max_instances=deployment.get("max_instances", int) or max(current_settings.max_instances, min_instances or 0),
        concurrency=deployment.get("container_concurrency", int),
        cpu=limits.get("cpu", str),
        memory=limits.get("memory", str),
    )
    try:
        settings = msgspec.convert(msgspec.structs.asdict(current_settings) | changes, DeploySettings)
    except msgspec.ValidationError as error:
        raise InputError(f"{deployment.location}: {error}.") from None
    env_vars = {
        variable.require("name", str): variable.get("value", str) or "" for variable in get_objects(deployment, "env")
    }
    # The SDK adds its variable to an update without env_vars. User variables always come with `secret_env`.
    is_env_unchanged = "env" not in deployment or (env_vars == _SDK_DEFAULT_ENV and "secret_env" not in deployment)
    return Package(source, settings, None if is_env_unchanged else env_vars)


def _read_staged_source(package: Fields, store: Store) -> tuple[Source, bytes | None]:
    pickle = read_object(store, package.require("pickle_object_gcs_uri", str))
    uris = (package.get(key, str) for key in ("dependency_files_gcs_uri", "requirements_gcs_uri"))
    archive, requirements = (read_object(store, uri) if uri else None for uri in uris)
    return Source(pickle, archive), requirements


def _read_inline_source(code: Fields) -> tuple[Source, bytes | None]:
    reject_fields(code, "git_source", "developer_connect_source", "image_spec", "agent_config_source")
    python, inline = get_object(code, "python_spec"), get_object(code, "inline_source")
    entry = f"{python.require('entrypoint_module', str)}:{python.require('entrypoint_object', str)}"
    requirements_file, encoded = python.get("requirements_file", str), inline.require("source_archive", str)
    requirements_path = posixpath.normpath(requirements_file or "requirements.txt")
    try:
        archive = base64.b64decode(encoded.replace("-", "+").replace("_", "/"))
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            files = (
                tar.extractfile(member)
                for member in tar
                if member.isfile() and posixpath.normpath(member.name) == requirements_path
            )
            requirements = file.read(_MAX_REQUIREMENTS_BYTES) if (file := next(files, None)) else None
    except ValueError, EOFError, OSError, tarfile.TarError, zlib.error:
        raise InputError(f"{inline.locate('source_archive')}: is not a tar file in base64.") from None
    if requirements_file and requirements is None:
        raise InputError(
            f"{python.locate('requirements_file')}: {requirements_file!r} is not among the source packages."
        )
    return Source(archive=archive, entry=entry), requirements or b""


def _parse_requirements(requirements: bytes) -> list[str]:
    lines = (_COMMENT.sub("", line).strip() for line in requirements.decode("utf-8-sig", "replace").splitlines())
    return [line for line in lines if line]
