"""Locates `SHINSA_HOME`, and hides the store's files from other accounts and from git.

The directory may be the user's own, as with `SHINSA_HOME=.`. So only a directory that Shinsa creates is hidden as a
whole. In any other, only the paths that match `_STORE_PATTERNS` are.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from shinsa.core.output_guard import protect_store_files

_HEX_DIGIT = "[0-9a-f]"
_STORE_PATTERNS = (
    "shinsa.db",
    "shinsa.db-*",
    "shinsa-backups",
    "shinsa-locks",
    "server.json",
    "server.lock",
    "server-start.lock",
    "server.log",
    "token",
    f"agents/{'[0-9]' * 18}",
    f"blobs/{_HEX_DIGIT * 2}",
    f"environments/{_HEX_DIGIT * 20}*",
    f"frames/{_HEX_DIGIT * 20}*",
)
"""Glob patterns, which are also valid in .gitignore. A project may have its own `agents` or `frames` directory."""
_GITIGNORE_HEADER = "# Shinsa's store (SHINSA_HOME)"
_SHARED_ACCESS = stat.S_IRWXG | stat.S_IRWXO


def get_home_directory() -> Path:
    return Path(os.environ.get("SHINSA_HOME") or ".shinsa").expanduser().resolve()


def prepare_home_directory(directory: Path) -> None:
    """Creates `directory` if necessary, and makes the store's files private, git-ignored and invalid as outputs."""
    protect_store_files(directory, _STORE_PATTERNS)
    if not directory.exists():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / ".gitignore").write_text("*\n")
        return
    with suppress(PermissionError):  # Only the owner can change a file's mode or a read-only .gitignore.
        _update_gitignore(directory / ".gitignore")
    if directory.stat().st_mode & _SHARED_ACCESS:
        for path in (path for pattern in _STORE_PATTERNS for path in directory.glob(pattern)):
            with suppress(PermissionError, FileNotFoundError):
                if (mode := path.stat().st_mode) & _SHARED_ACCESS:
                    path.chmod(stat.S_IMODE(mode) & ~_SHARED_ACCESS)


def _update_gitignore(path: Path) -> None:
    """Appends the missing patterns. A file that Shinsa creates also ignores itself."""
    exists = path.exists()
    content = path.read_bytes() if exists else b""
    lines = content.decode(errors="replace").splitlines()
    patterns = _STORE_PATTERNS if exists else (".gitignore", *_STORE_PATTERNS)
    if lines != ["*"] and (missing_lines := [f"/{pattern}" for pattern in patterns if f"/{pattern}" not in lines]):
        with path.open("a", encoding="utf-8") as file:
            file.write(("\n" if content else "") + "\n".join([_GITIGNORE_HEADER, *missing_lines, ""]))
