"""A progress bar for terminals and notebooks. It prints nothing to a pipe or log."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

from rich.console import Console
from rich.text import Text

from shinsa.core import Outcome, Status
from shinsa.report import numbers
from shinsa.report.terminal import STYLES, escape_text

BAR_CELLS = 24
REFRESH_SECONDS = 0.2

ProgressCallback = Callable[[str | None], None]


class _ProgressBar:
    """`advance` only increments a counter; the line is built when it is rendered."""

    def __init__(self, total: int, label: str) -> None:
        self.total = total
        self.label = label
        self.start_time = monotonic()
        self.counts = Counter[str | None](dict.fromkeys([None, *Outcome, Status.UNDECIDED], 0))

    def advance(self, outcome: str | None = None) -> None:
        self.counts[outcome] += 1

    def __rich__(self) -> Text:
        finished_count = self.counts.total()
        elapsed = monotonic() - self.start_time
        filled = BAR_CELLS * finished_count // max(self.total, finished_count, 1)
        line = Text.assemble(escape_text(self.label), " ", ("━" * filled, "blue"), ("─" * (BAR_CELLS - filled), "dim"))
        line.append(f" {finished_count:,}/{self.total:,}")
        for outcome in (Outcome.FAILED, Status.UNDECIDED, Outcome.INCONCLUSIVE):
            if self.counts[outcome]:
                line.append(f"  {self.counts[outcome]:,} {outcome}", STYLES[outcome])
        line.append(f"  {numbers.format_duration(elapsed)}", "dim")
        if 0 < finished_count < self.total and elapsed > 2:
            line.append(
                f", {numbers.format_duration(elapsed * (self.total - finished_count) / finished_count)} left", "dim"
            )
        return line


@contextmanager
def _display_in_notebook(bar: _ProgressBar) -> Iterator[None]:
    """Updates one plain output in place, which needs no widget extension."""
    from IPython.display import display

    handle = display({"text/plain": bar.__rich__().plain}, raw=True, display_id=True)  # type: ignore[no-untyped-call]
    finished = Event()

    def redraw() -> None:
        while not finished.wait(REFRESH_SECONDS):
            handle.update({"text/plain": bar.__rich__().plain}, raw=True)

    thread = Thread(target=redraw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        handle.update({"text/plain": bar.__rich__().plain}, raw=True)


@contextmanager
def track_progress(console: Console, total: int, label: str) -> Iterator[ProgressCallback]:
    """Yields a function to call once for each finished case, with its `display_status` if it has one."""
    bar = _ProgressBar(total, label)
    if console.is_jupyter:
        with _display_in_notebook(bar):
            yield bar.advance
    elif console.is_interactive:
        from rich.live import Live

        # Redirecting stdout would move an agent's prints to the bar's stream, out of the user's pipe.
        with Live(bar, console=console, transient=True, refresh_per_second=1 / REFRESH_SECONDS, redirect_stdout=False):
            yield bar.advance
    else:
        yield bar.advance
