"""Extracts catalog ids from the Python source, and finds untranslated parts of a message."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import shinsa
from shinsa.core.messages import build_message_id

SOURCE_ROOT = Path(shinsa.__file__).parent
PLACEHOLDER = re.compile(r"%\((\w+)\)s")


def has_words(message_id):
    """Returns False for an id that only arranges its values, such as `%(path)s: %(cause)s`."""
    return bool(re.search("[A-Za-z]", PLACEHOLDER.sub("", message_id)))


def iter_message_ids(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Message", "gettext_noop"):
            match node.args[0]:
                case ast.Constant(value=str(message_id)):
                    yield message_id
                case ast.TemplateStr(values=parts):
                    yield _build_template_id(parts)


def _build_template_id(parts):
    strings, expressions = [""], []
    for part in parts:
        if isinstance(part, ast.Interpolation):
            expressions.append(part.str)
            strings.append("")
        else:
            strings[-1] += part.value
    return build_message_id(tuple(strings), tuple(expressions))[0]
