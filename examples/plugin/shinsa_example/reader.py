import re
from collections.abc import Iterator

from shinsa.extend import DataSource


class FaqReader:
    """Reads a .faq file, in which each `Q: question` line is followed by an `A: answer` line."""

    def can_read(self, source: DataSource) -> bool:
        return source.file_name.endswith(".faq")

    def read_cases(self, source: DataSource) -> Iterator[dict[str, str]]:
        for question, answer in re.findall(r"^Q:(.*)\nA:(.*)", source.read_text(), re.MULTILINE):
            yield {"prompt": question.strip(), "reference": answer.strip()}
