"""Displays a result as HTML in a notebook, and as text elsewhere."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rich.console import Console

from shinsa.core import InputError, Message
from shinsa.report.notebook import wrap_in_iframe

if TYPE_CHECKING:
    import pandas as pd

type DataFrame = pd.DataFrame


def display_result(render_html: Callable[[], str], print_text: Callable[[Console], None]) -> None:
    console = Console()
    if console.is_jupyter:
        from IPython.display import display

        display({"text/html": wrap_in_iframe(render_html())}, raw=True)  # type: ignore[no-untyped-call]
    else:
        print_text(console)


def build_data_frame(rows: list[dict[str, Any]]) -> DataFrame:
    try:
        import pandas as pd
    except ImportError:
        raise InputError(
            Message("to_pandas() needs pandas. Install Shinsa's `data` extra, or pandas itself.")
        ) from None
    return pd.DataFrame(rows)
