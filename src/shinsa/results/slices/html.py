"""Slices and the quality statement as HTML pages."""

from shinsa.core import RunRecord
from shinsa.report.html import render_template
from shinsa.results.pages import overview
from shinsa.results.slices import terminal as slices_text
from shinsa.results.slices.analysis import Slicing
from shinsa.results.slices.statement import Statement
from shinsa.results.slices.statement_report import format_condition_name


def render_slices_html(run: RunRecord, slicing: Slicing, *, language: str | None = None) -> str:
    return render_template("slices.html", language, run=run, slicing=slicing, slices_text=slices_text)


def render_statement_html(statement: Statement, *, language: str | None = None) -> str:
    return render_template(
        "statement.html",
        language,
        statement=statement,
        slicing=statement.slicing,
        slices_text=slices_text,
        condition_name=format_condition_name,
        started=overview.get_start_time(statement.run),
    )
