"""Column types that make Postgres store and sort the same values as SQLite."""

import hashlib
import re

import sqlalchemy
from sqlalchemy import Dialect, TypeDecorator

_ESCAPE_SEQUENCE = re.compile("\1([\1\2])")
_DIGEST_SUFFIX = re.compile(rb"[0-9a-f]{64}\Z")
_MAX_KEY_BYTES = 1200
"""A Postgres index entry holds about 2,700 bytes."""


def _escape_text(text: str) -> str:
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


def _unescape_text(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub(lambda pair: chr(ord(pair[1]) - 1), text) if "\1" in text else text


def _truncate_escaped_key(key: str) -> str:
    """Returns a long key's prefix and hash. It is idempotent, so that a key which was read can be written again."""
    if len(data := _escape_text(key).encode()) <= _MAX_KEY_BYTES:
        return data.decode()
    # The cut may drop three bytes of a character, or split an escape sequence, which escaping again completes.
    suffix = _DIGEST_SUFFIX.search(data) if -3 <= len(data) - _MAX_KEY_BYTES - 64 <= 1 else None
    if suffix:
        return data[: min(suffix.start(), _MAX_KEY_BYTES)].decode(errors="ignore") + suffix[0].decode()
    return data[:_MAX_KEY_BYTES].decode(errors="ignore") + hashlib.sha256(data).hexdigest()


def truncate_key(key: str) -> str:
    """Returns the value that a `Key` column gives back for `key`."""
    return _unescape_text(_truncate_escaped_key(key))


class _EscapedText(TypeDecorator[str]):
    """Text with NUL escaped, since Postgres rejects it. The escaping preserves uniqueness and order."""

    impl = sqlalchemy.Text(collation="C")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _escape_text(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _unescape_text(value)


class _PostgresKey(_EscapedText):
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _truncate_escaped_key(value)


class _SqliteKey(TypeDecorator[str]):
    impl = sqlalchemy.String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and truncate_key(value)


Integer = sqlalchemy.Integer().with_variant(sqlalchemy.BigInteger(), "postgresql")
String = sqlalchemy.String().with_variant(_EscapedText(), "postgresql")
Text = sqlalchemy.Text().with_variant(_EscapedText(), "postgresql")
Key = sqlalchemy.String().with_variant(_PostgresKey(), "postgresql").with_variant(_SqliteKey(), "sqlite")
"""Indexed text of any length. Use it only for lookups: a long value is truncated and suffixed with its hash."""
