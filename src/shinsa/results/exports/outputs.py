"""Writes reports to the files that the user named."""

from collections.abc import Iterator

from shinsa.core import InputError, RunRecord
from shinsa.report.files import OutputPath, write_file
from shinsa.results.exports.json_report import iter_json_chunks
from shinsa.results.exports.junit import iter_junit_chunks
from shinsa.results.exports.rows import iter_csv_chunks
from shinsa.results.summary import Summary


def _iter_html_chunks(run: RunRecord, summary: Summary, language: str | None) -> Iterator[bytes]:
    from shinsa.results.pages.html import render_run_html  # Jinja takes a while to import

    yield render_run_html(run, summary, language=language).encode(errors="replace")


def write_outputs(
    run: RunRecord,
    summary: Summary,
    *,
    json: OutputPath | None = None,
    html: OutputPath | None = None,
    junit: OutputPath | None = None,
    csv: OutputPath | None = None,
    language: str | None = None,
) -> None:
    """Writes each report that has a path. If some cannot be written, it writes the others and then raises."""
    failures = []
    for target, chunks in (
        (json, iter_json_chunks(run, summary)),
        (junit, iter_junit_chunks(run, summary)),
        (csv, iter_csv_chunks(run)),
        (html, _iter_html_chunks(run, summary, language)),
    ):
        if target is not None:
            try:
                write_file(target, chunks)
            except InputError as error:
                failures.append(str(error))
    if failures:
        raise InputError("\n".join(failures))
