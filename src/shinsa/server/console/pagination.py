"""Pagination of list pages."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

PAGE_SIZE = 50

PageNumber = Annotated[int, Query(ge=1, le=10**7)]


@dataclass
class Pagination:
    """The position in a paginated list. `page` starts at 1."""

    page: int
    page_count: int | None = None
    has_next: bool = False

    @property
    def limit_and_offset(self) -> tuple[int, int]:
        """The query's limit and offset. The limit includes one extra item, to detect a next page."""
        return PAGE_SIZE + 1, (self.page - 1) * PAGE_SIZE

    def trim_items[T](self, items: list[T]) -> list[T]:
        """Sets `has_next`, and returns `items` without the extra item."""
        self.has_next = len(items) > PAGE_SIZE
        return items[:PAGE_SIZE]
