"""Displays an HTML report in a notebook."""

from html import escape

FRAME_HEIGHT_PIXELS = 720


def wrap_in_iframe(html: str) -> str:
    """Wraps `html` in a resizable iframe, which isolates its styles and scripts from the notebook's."""
    return (
        f'<div style="height:{FRAME_HEIGHT_PIXELS}px;resize:vertical;overflow:hidden;padding-bottom:12px">'
        '<iframe title="Shinsa report" sandbox="allow-scripts" referrerpolicy="no-referrer" '
        'style="box-sizing:border-box;width:100%;height:100%;border:1px solid #8884;border-radius:6px" '
        f'srcdoc="{escape(html)}"></iframe></div>'
    )
