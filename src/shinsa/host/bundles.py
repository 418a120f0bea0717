"""A revision's files, pickle and environment variables on disk, readable only by the server's user."""

import hashlib
import io
import shutil
import sys
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from shinsa.core import InputError, Message, Record, clean_text
from shinsa.core.hosting import Source

MAX_UNPACKED_BYTES = 2 * 1024**3
MAX_FILES = 50_000
_DIGESTS_NAME = "digests.json"


class Manifest(Record):
    """A revision's entry point, environment variables and working directory. Paths are relative to its files."""

    entry: str | None
    env_vars: dict[str, str]
    working_directory: str = "."


@dataclass(frozen=True)
class Bundle:
    """The directory that holds one revision."""

    directory: Path

    @property
    def files(self) -> Path:
        return self.directory / "files"

    @property
    def pickle(self) -> Path:
        return self.directory / "agent.pickle"

    def read_manifest(self) -> Manifest:
        return msgspec.json.decode((self.directory / "manifest.json").read_bytes(), type=Manifest)

    def read_digests(self) -> dict[str, str]:
        """Returns the digest of each file as it was deployed, by path. The agent may have written files since."""
        path = self.directory / _DIGESTS_NAME
        return msgspec.json.decode(path.read_bytes(), type=dict[str, str]) if path.exists() else self._compute_digests()

    def write(self, code: Source | Bundle, env_vars: Mapping[str, str]) -> None:
        self.remove()
        if isinstance(code, Bundle):
            shutil.copytree(code.directory, self.directory, symlinks=True)
            previous = code.read_manifest()
            entry, working_directory = previous.entry, previous.working_directory
        else:
            _validate_source(code)
            self.directory.mkdir(mode=0o700, parents=True)
            self.files.mkdir()
            if code.archive:
                _unpack_archive(code.archive, self.files)
            if code.pickle:
                self.pickle.write_bytes(code.pickle)
            entry = code.entry and _resolve_entry(self.files, code.entry)
            working_directory = code.working_directory
            if not resolve_bundle_path(self.files, working_directory, "working_directory").is_dir():
                raise InputError(Message(t"working_directory: {working_directory[:200]!r} is not a directory."))
            (self.directory / _DIGESTS_NAME).write_bytes(msgspec.json.encode(self._compute_digests()))
        manifest = self.directory / "manifest.json"
        manifest.touch(mode=0o600)
        manifest.write_bytes(msgspec.json.encode(Manifest(entry, dict(env_vars), working_directory)))

    def remove(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def _compute_digests(self) -> dict[str, str]:
        paths = {clean_text(path.relative_to(self.files).as_posix()): path for path in self.files.rglob("*")}
        digests = {}
        for name, path in ({self.pickle.name: self.pickle} | paths).items():
            if path.is_file() and path.parent.name != "__pycache__":
                with path.open("rb") as file:
                    digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return digests


def resolve_bundle_path(files: Path, name: str, location: str) -> Path:
    """Returns the path of `name` under `files`. Raises InputError, citing `location`, if it is missing or outside."""
    try:
        if not _is_outside_root(name) and (files / name).exists():
            return files / name
    except OSError:
        pass
    raise InputError(Message(t"{location}: {name[:200]!r} is not among the deployed files."))


def _is_outside_root(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts


def _validate_source(source: Source) -> None:
    if bool(source.pickle) == bool(source.entry):
        raise InputError(Message("source must have either a pickle or an archive with an entry."))
    server_version = "{}.{}".format(*sys.version_info)
    if source.pickle and source.python not in (None, server_version):
        raise InputError(
            Message(
                t"The agent was pickled by Python {source.python}, and the server runs {server_version}. "
                t"Use the same version on both sides, or deploy the agent's directory."
            )
        )


def _resolve_entry(files: Path, entry: str) -> str:
    """Returns `entry` as a relative path, so that it is never parsed as a URL, a model or a server module."""
    name, colon, attribute = entry.partition(":")
    module = name.replace(".", "/")
    if name.replace(".", "_").isidentifier() and len(name) < 200:
        name = next((path for path in (name, f"{module}.py", module) if (files / path).exists()), name)
    return f"./{resolve_bundle_path(files, name, 'entry').relative_to(files)}{colon}{attribute}"


def _unpack_archive(archive: bytes, directory: Path) -> None:
    size = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for count, member in enumerate(tar, 1):
                size += member.size
                if count > MAX_FILES or size > MAX_UNPACKED_BYTES:
                    raise InputError(
                        Message(t"The archive has more than {MAX_FILES:,} files or {MAX_UNPACKED_BYTES:,} bytes.")
                    )
                if _is_outside_root(member.name) or not (member.isfile() or member.isdir()):
                    raise InputError(
                        Message(t"The archive's {member.name[:200]!r} is a link, a device or outside its directory.")
                    )
                tar.extract(member, directory, filter="data")
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(Message(t"The archive cannot be unpacked as a tar file: {error}")) from None
