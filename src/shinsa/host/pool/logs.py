"""The output of an agent's instances, in two rotating files."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

MAX_BYTES = 2 * 1024 * 1024
TAIL_LINES = 1000


class Log:
    """One agent's size-limited log."""

    def __init__(self, file: Path) -> None:
        self._files = (file.with_name(f"{file.name}.1"), file)
        self._handler = RotatingFileHandler(file, maxBytes=MAX_BYTES, backupCount=1, encoding="utf-8", delay=True)
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))

    def write(self, line: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": line}))

    def read_tail(self) -> str:
        text = "".join(file.read_text(encoding="utf-8") for file in self._files if file.exists())
        return "".join(text.splitlines(keepends=True)[-TAIL_LINES:])

    def close(self) -> None:
        self._handler.close()
