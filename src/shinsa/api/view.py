"""The base class of analysis results."""

from abc import ABC, abstractmethod
from typing import Any

import msgspec
from rich.console import Console

from shinsa.api.display import display_result
from shinsa.core.messages import to_plain_text
from shinsa.report.files import OutputPath, write_file
from shinsa.report.notebook import wrap_in_iframe


class View(ABC):
    """A result that can be displayed, and saved as JSON or HTML."""

    @abstractmethod
    def print(self, console: Console) -> None: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""

    @abstractmethod
    def to_html(self, language: str | None = None) -> str: ...

    def show(self) -> None:
        """Displays the result as HTML in a notebook, and as text elsewhere."""
        display_result(self.to_html, self.print)

    def save(
        self, *, json: OutputPath | None = None, html: OutputPath | None = None, language: str | None = None
    ) -> None:
        if json is not None:
            write_file(json, [msgspec.json.format(msgspec.json.encode(self.to_dict(), enc_hook=to_plain_text)), b"\n"])
        if html is not None:
            write_file(html, [self.to_html(language).encode(errors="replace")])

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())
