"""Installs an agent's requirements with uv, as a layer over the server's packages that is cached by content."""

import asyncio
import hashlib
import shutil
import sys
from collections import defaultdict, deque
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from shinsa.core import InputError, Message, to_json
from shinsa.core.hosting import DeployFailed
from shinsa.host.bundles import resolve_bundle_path
from shinsa.host.variables import get_inherited_variables
from shinsa.workers.processes import ChildProcess

INSTALL_TIMEOUT_SECONDS = 1800
_UV_VARIABLE_PREFIXES = ("UV_", "HOME", "XDG_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


class Environments:
    """The cache of package layers under one directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ensure_layer(self, requirements: Sequence[str], files: Path) -> Path | None:
        """Returns the directory to prepend to the instance's path, or None if the server meets all `requirements`."""
        if not requirements:
            return None
        missing, constraints, installed = await asyncio.to_thread(_plan_install, requirements, files)
        if not missing:
            return None
        layer = self._directory / await asyncio.to_thread(_compute_layer_key, missing, constraints, installed)
        async with self._locks[layer]:
            if not layer.is_dir():
                await _build_layer(layer, missing, constraints, installed)
        return layer


def _plan_install(lines: Sequence[str], files: Path) -> tuple[list[str | Path], list[str], set[str]]:
    """Returns the requirements to install, the constraints already satisfied, and the server's pinned packages."""
    missing: list[str | Path] = []
    constraints = []
    for line in filter(None, (line.partition(" #")[0].strip() for line in lines if not line.lstrip().startswith("#"))):
        if line.endswith(".whl") and "://" not in line:
            missing.append(resolve_bundle_path(files, line, "requirements"))
        elif _is_satisfied(requirement := _parse_requirement(line)):
            requirement.extras = set()
            constraints.append(str(requirement))
        else:
            missing.append(str(requirement))
    distributions = metadata.distributions() if missing else ()
    return (
        missing,
        constraints,
        {f"{canonicalize_name(package.name)}=={package.version}" for package in distributions if package.name},
    )


def _parse_requirement(line: str) -> Requirement:
    try:
        requirement = Requirement(line)
        if not requirement.url and not requirement.name.endswith((".zip", ".gz", ".tar", ".tgz")):
            return requirement
    except InvalidRequirement:
        pass
    # Omit the rest of a URL, which may contain a password.
    redacted = line.partition("://")[0][:80]
    raise InputError(
        Message(
            t"requirements: {redacted!r} is not a package's name with its versions. Options, paths and URLs are not "
            t"taken: deploy a wheel among the extra packages and name its file, or set UV_INDEX for the server."
        )
    )


def _is_satisfied(requirement: Requirement, extra: str = "") -> bool:
    if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
        return True
    try:
        distribution = metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    optional = [Requirement(line) for line in distribution.requires or () if requirement.extras and "extra" in line]
    return requirement.specifier.contains(distribution.version, prereleases=True) and all(
        _is_satisfied(dependency, name) for name in requirement.extras for dependency in optional
    )


def _compute_layer_key(missing: Sequence[str | Path], constraints: Sequence[str], installed: set[str]) -> str:
    identifiers = [item if isinstance(item, str) else hashlib.sha256(item.read_bytes()).hexdigest() for item in missing]
    parts = [sorted(identifiers), sorted(constraints), sorted(installed), sys.version, sys.executable]
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:20]


async def _build_layer(
    layer: Path, missing: Sequence[str | Path], constraints: Sequence[str], installed: set[str]
) -> None:
    staging = layer.with_suffix(".draft")
    shutil.rmtree(staging, ignore_errors=True)
    layer.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    (staging / "packages").mkdir(parents=True)
    try:
        specifiers = [item if isinstance(item, str) else item.as_uri() for item in missing]
        for name, lines in (
            ("requirements.in", specifiers),
            ("constraints.txt", constraints),
            ("pins.txt", sorted(installed)),
        ):
            (staging / name).write_text("\n".join(lines), encoding="utf-8")
        # uv prefers the versions already in the output file, so the layer overrides as few packages as possible.
        await _run_uv(
            staging,
            "compile",
            "requirements.in",
            "-c",
            "constraints.txt",
            "-o",
            "pins.txt",
            "--no-header",
            "--no-annotate",
        )
        pins = [pin for pin in (staging / "pins.txt").read_text(encoding="utf-8").splitlines() if pin not in installed]
        (staging / "pins.txt").write_text("\n".join(pins), encoding="utf-8")
        await _run_uv(staging, "install", "--no-deps", "--compile-bytecode", "--target", "packages", "-r", "pins.txt")
        (staging / "packages").rename(layer)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


async def _run_uv(directory: Path, *arguments: str) -> None:
    from uv import find_uv_bin

    output_lines: deque[str] = deque(maxlen=30)
    command = [find_uv_bin(), "pip", *arguments, "--quiet", "--color", "never", "--python", sys.executable]
    # Package build scripts run in this process, so it must not inherit the server's secrets.
    child = await ChildProcess.start(
        command, directory, get_inherited_variables(*_UV_VARIABLE_PREFIXES), output_lines.append
    )
    try:
        status = await asyncio.wait_for(child.wait(), INSTALL_TIMEOUT_SECONDS)
    except TimeoutError:
        raise DeployFailed(
            Message(t"Installing the requirements took more than {INSTALL_TIMEOUT_SECONDS} s.")
        ) from None
    if status:
        raise DeployFailed("\n".join([Message("The requirements could not be installed:"), *output_lines]))
