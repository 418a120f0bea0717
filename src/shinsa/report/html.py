"""The Jinja environment of the HTML reports, with their translations and static assets."""

import base64
import gettext
import hashlib
import io
import os
import re
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shinsa.core import InputError, Message, suggest_name
from shinsa.core.messages import localize
from shinsa.report import numbers

LANGUAGES = ("en", "ja")


class Asset(NamedTuple):
    """CSS or JavaScript to inline in a page."""

    text: Markup
    source: Markup
    """The hash source that allows `text` in a content security policy."""


def choose_language(language: str | None = None) -> str:
    """Returns the code of `language`, or else of SHINSA_LANG, or else `en`. `ja_JP.UTF-8` gives `ja`."""
    requested = language or os.environ.get("SHINSA_LANG") or "en"
    code = re.split(r"[-_.]", requested.strip().lower())[0]
    if code not in LANGUAGES:
        origin = "" if language else "SHINSA_LANG: "
        raise InputError(Message(t"{origin}There are no reports in {requested!r}.{suggest_name(code, LANGUAGES)}"))
    return code


@cache
def load_translations(language: str, *packages: str) -> gettext.NullTranslations:
    """Merges the .po files in locale/LANGUAGE/ of `shinsa`, of this package and then of `packages`."""
    catalog = gettext.NullTranslations()
    if language != "en":
        import polib

        directories = (files(package) / "locale" / language for package in ("shinsa", __package__, *packages))
        for path in (path for directory in directories for path in sorted(directory.iterdir(), key=str)):
            compiled = polib.pofile(path.read_text(encoding="utf-8")).to_binary()
            catalog.add_fallback(gettext.GNUTranslations(io.BytesIO(compiled)))
    return catalog


@cache
def load_asset(*names: str) -> Asset:
    """Concatenates the files `names` of static/."""
    text = "".join((files(__package__) / "static" / name).read_text(encoding="utf-8") for name in names)
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return Asset(Markup(text), Markup(f"'sha256-{digest}'"))


@cache
def get_environment(language: str, *packages: str) -> Environment:
    """Returns the Jinja environment. `packages` add catalogs and templates, and override templates by name.

    A template translates each `Message` that it outputs. The filter `localize` translates one inside an expression.
    """
    translations = load_translations(language, *packages)
    localize_value = partial(localize, gettext=translations.gettext)
    jinja = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=localize_value,
        extensions=["jinja2.ext.i18n"],
    )
    jinja.install_gettext_translations(translations, newstyle=True)  # type: ignore[attr-defined]
    jinja.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    jinja.globals.update(language=language, asset=load_asset, numbers=numbers)
    # Jinja's own `_` needs the template context, so it cannot be passed to a Python function.
    jinja.globals["translate"] = translations.gettext
    jinja.filters["localize"] = localize_value
    return jinja


def render_template(template: str, language: str | None = None, /, **context: Any) -> str:
    return get_environment(choose_language(language)).get_template(template).render(context)
