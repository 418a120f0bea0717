"""Cases as `infer`, `generate_rubrics` and `generate_cases` return them."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from shinsa.api.display import DataFrame, build_data_frame, display_result
from shinsa.core import Case, InputError, Message, Suite, to_json
from shinsa.core.output_guard import check_input, declare_outputs
from shinsa.formats.evalset.sets import SUFFIXES, write_eval_set
from shinsa.formats.tables.rows import write_row
from shinsa.report.files import write_file
from shinsa.report.notebook import wrap_in_iframe
from shinsa.report.terminal import wrap_text


class Cases(Sequence[Case]):
    """A list of cases, with their suites and configs. Its cases can be edited in place."""

    def __init__(self, suites: list[Suite], title: str) -> None:
        self.suites = suites
        self._title = title
        self._cases = [case for suite in suites for case in suite.cases]

    def __len__(self) -> int:
        return len(self._cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases)

    def __getitem__(self, index: Any) -> Any:
        return self._cases[index]

    def __repr__(self) -> str:
        return f"<{self._title}: {len(self)} case(s)>"

    def show(self) -> None:
        display_result(self._render_html, self.print)

    def to_pandas(self) -> DataFrame:
        """One row per case. The frame can be edited and passed back in."""
        return build_data_frame(list(self._iter_rows()))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes an eval set (`*.evalset.json`, `*.test.json`) or rows (`*.jsonl`). Only rows keep the answers.

        Raises InputError if `path` is the file that the cases were read from, unless `overwrite` is set.
        """
        name = Path(path).name
        check_cases_path(path)
        with declare_outputs(None if overwrite else path):
            for suite in self.suites:
                check_input(suite.source)
        if name.endswith(".jsonl"):
            write_file(path, (f"{to_json(row)}\n".encode() for row in self._iter_rows()))
        else:
            merged = Suite(name.partition(".")[0], list({case.id: case for case in self}.values()))
            if len(merged.cases) < sum(len({case.id for case in suite.cases}) for suite in self.suites):
                raise InputError(
                    Message(t"{path}: cases of different sets share an id, so they cannot go in one eval set.")
                )
            write_file(path, [json.dumps(write_eval_set(merged), ensure_ascii=False, indent=2).encode(), b"\n"])

    def print(self, console: Console) -> None:
        for case in self:
            lines = wrap_text(console, case.id, style="bold")
            for line in _describe_case(case):
                lines += wrap_text(console, line, indent=2)
            console.print(*lines, sep="\n")

    def _iter_rows(self) -> Iterator[dict[str, Any]]:
        """Yields rows that load as these cases. Repeats are numbered, and an id in two suites gets a suite prefix."""
        suite_counts = Counter(case_id for suite in self.suites for case_id in {case.id for case in suite.cases})
        for suite in self.suites:
            repeat_counts = Counter(case.id for case in suite.cases)
            repeat_numbers = Counter[str]()
            for case in suite.cases:
                repeat_numbers[case.id] += 1
                row = write_row(case) | ({"repeat": repeat_numbers[case.id]} if repeat_counts[case.id] > 1 else {})
                yield row | {"id": f"{suite.id}/{case.id}"} if suite_counts[case.id] > 1 else row

    def _render_html(self) -> str:
        from shinsa.results.pages.html import render_cases_html

        return render_cases_html(self._cases, self._title)

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self._render_html())


def check_cases_path(path: str | os.PathLike[str]) -> None:
    if not Path(path).name.endswith((*SUFFIXES, ".jsonl")):
        raise InputError(Message(t"{path}: the name must end in {', '.join(SUFFIXES)} or .jsonl."))


def _describe_case(case: Case) -> Iterator[str]:
    if case.scenario and not case.turns:
        yield f"User: {case.prompt}"
        yield f"Plan: {case.scenario.plan}"
    for turn in case.turns:
        yield f"User: {turn.prompt}"
        yield from (f"Call: {call.name} {to_json(call.args)}" for call in turn.all_calls)
        if turn.response is not None:
            yield f"Agent: {turn.response}"
    if case.error or case.fault:
        yield f"Error: {case.error or case.fault}"
    for rubric in (*case.rubrics, *(rubric for turn in case.turns for rubric in turn.rubrics)):
        annotations = [
            rubric.group,
            rubric.importance,
            rubric.check and "checked by code",
            rubric.gap and f"gap: {rubric.gap}",
        ]
        yield f"- {rubric.text} ({', '.join(map(str, filter(None, annotations)))})".removesuffix(" ()")
